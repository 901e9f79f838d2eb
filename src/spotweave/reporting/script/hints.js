// Which hints a drawing amounts to.
//
// The drawn spots are hints. A domain that is kept also gets its typical spots (see _hints.py) as hints under its
// present name, so that the next run finds it again. A domain is kept unless a new class has taken its place.

const SHARE_THAT_REPLACES = 0.25; // Less is taken for a stroke that has slipped over a border
const CLEARANCE = STEPS_ACROSS / 8;

class Hints {
  constructor(data, drawing) {
    this.data = data;
    this.drawing = drawing;
    this.count();
    this.nEarlier = this.nDrawn;
    drawing.addEventListener("change", () => this.count());
  }

  // Counts the drawn spots of each class, in all and in each domain.
  count() {
    const { hint, domain } = this.data.spots;
    this.nDrawn = new Uint32Array(this.drawing.lastId + 1);
    this.nInDomain = [];
    for (let spot = 0; spot < hint.length; spot++) {
      const id = hint[spot];
      if (id === 0) continue;
      this.nDrawn[id]++;
      this.nInDomain[id] ??= new Uint32Array(this.data.n_domains + 1);
      this.nInDomain[id][domain[spot]]++;
    }
  }

  // The new class that was drawn on a domain, if there is one.
  successorOf(domain) {
    for (const [id, other] of this.drawing.classes) {
      const isNew = other.domains.length === 0;
      if (isNew && this.nInDomain[id]?.[domain] >= SHARE_THAT_REPLACES * this.nDrawn[id]) return other;
    }
  }

  // Whether a class goes into the next run. Only a domain that nobody has named or drawn with gives way by itself.
  isKept(id) {
    const { name, domains, isKept } = this.drawing.classes.get(id);
    if (domains.length === 0) return true;
    if (isKept !== undefined) return isKept;
    const isNumbered = /^[\d,.-]+$/.test(name);
    // After a guided run, a numbered domain has the hints that kept it. Any more than those were drawn by someone.
    const wasDrawn = this.nEarlier[id] > this.data.sample_size;
    return !isNumbered || wasDrawn || !this.successorOf(domains[0]);
  }

  // The classes that the next run will find.
  keptIds() {
    const isUsed = (id) => this.nDrawn[id] > 0 || this.drawing.classes.get(id).domains.length > 0;
    return [...this.drawing.classes.keys()].filter((id) => isUsed(id) && this.isKept(id));
  }

  // Calls `visit` with each hinted spot, its map and its class.
  forEach(visit) {
    const { hint, domain, isTypical } = this.data.spots;
    const kept = new Set(this.keptIds());
    const classOfDomain = this.drawing.classOfDomains();
    for (const map of this.data.maps) {
      for (let spot = map.start; spot < map.stop; spot++) {
        let id = hint[spot];
        if (id === 0 && isTypical[spot] && this.needsTypicalSpots(domain[spot])) {
          id = classOfDomain[domain[spot]];
          if (this.isContradicted(spot, map, id)) continue;
        }
        if (id !== 0 && kept.has(id)) visit(spot, map, this.drawing.classes.get(id));
      }
    }
  }

  // A domain that came from hints has those, unless they were erased. More would pile up with every run.
  needsTypicalSpots(domain) {
    const id = this.drawing.classOfDomains()[domain];
    return !(this.nEarlier[domain] > 0 && this.nInDomain[id]?.[domain] > 0);
  }

  // Whether another class was drawn on this spot's domain nearby. The expert then knows better than the model did.
  isContradicted(spot, map, id) {
    const { spots } = this.data;
    const place = { x: spots.x[spot], y: spots.y[spot] };
    return spotsNear(spots, map, place, CLEARANCE).some(
      (other) => spots.hint[other] !== 0 && spots.hint[other] !== id && spots.domain[other] === spots.domain[spot],
    );
  }
}
