// The classes, the spots that were drawn with each, and the history of both.
//
// Every domain is a class from the start, under the domain's own number. So renaming a domain is renaming its class,
// and a border is moved by drawing with a domain. A class has:
//   name, color
//   domains   the domains that it stands for: none if it is new, and several after a merge
//   isKept    whether those go into the next run, or undefined as long as hints.js decides that

const MOST_UNDOS = 200;

class Drawing extends EventTarget {
  constructor(data) {
    super();
    this.hints = data.spots.hint;
    this.spareColors = data.spare_colors;
    this.classes = new Map();
    for (const [index, { name, color }] of data.classes.entries()) {
      this.classes.set(index + 1, { name, color, domains: index < data.n_domains ? [index + 1] : [] });
    }
    this.lastId = data.classes.length;
    this.done = [];
    this.undone = [];
    // A state that was downloaded is known by its version.
    this.version = 0;
    this.lastVersion = 0;
    this.savedVersion = 0;
  }

  get isSaved() {
    return this.version === this.savedVersion;
  }

  markSaved() {
    this.savedVersion = this.version;
    this.dispatchEvent(new Event("change"));
  }

  idOfName(name) {
    return [...this.classes].find(([, other]) => other.name === name)?.[0];
  }

  // The id of the class of each domain.
  classOfDomains() {
    const ids = [0];
    for (const [id, { domains }] of this.classes) {
      for (const domain of domains) ids[domain] = id;
    }
    return ids;
  }

  // An edit runs from begin() to commit() or cancel(), and is undone as a whole. It records what it has replaced.
  begin() {
    this.edit = { version: this.version, classes: this.classes, spots: [], hints: [] };
  }

  commit() {
    const { version, classes, spots, hints } = this.edit;
    this.edit = null;
    if (classes === this.classes && spots.length === 0) return;
    this.done.push({ version, classes, spots: Uint32Array.from(spots), hints: Uint16Array.from(hints) });
    if (this.done.length > MOST_UNDOS) this.done.shift();
    this.undone = [];
    this.version = ++this.lastVersion;
    this.dispatchEvent(new Event("change"));
  }

  cancel() {
    this.swap(this.edit);
    this.edit = null;
  }

  inOneStep(action) {
    this.begin();
    action();
    this.commit();
  }

  undo() {
    this.travel(this.done, this.undone);
  }

  redo() {
    this.travel(this.undone, this.done);
  }

  travel(from, to) {
    if (this.edit || from.length === 0) return;
    to.push(from.pop());
    this.swap(to.at(-1));
    this.dispatchEvent(new Event("change"));
  }

  // Exchanges the present state with the one that an edit records, so that the same call undoes and redoes it.
  swap(edit) {
    [this.version, edit.version] = [edit.version, this.version];
    [this.classes, edit.classes] = [edit.classes, this.classes];
    for (let i = 0; i < edit.spots.length; i++) {
      const hint = this.hints[edit.spots[i]];
      this.hints[edit.spots[i]] = edit.hints[i];
      edit.hints[i] = hint;
    }
  }

  // The methods below are parts of an edit.

  // Gives spots a class, or erases their hints if `id` is 0.
  paint(spots, id) {
    for (const spot of spots) {
      if (this.hints[spot] === id) continue;
      this.edit.spots.push(spot);
      this.edit.hints.push(this.hints[spot]);
      this.hints[spot] = id;
    }
  }

  repaint(oldId, id) {
    const spots = [];
    for (let spot = 0; spot < this.hints.length; spot++) {
      if (this.hints[spot] === oldId) spots.push(spot);
    }
    this.paint(spots, id);
  }

  // The classes are replaced and never changed, since the history holds the earlier ones.
  update(id, changes) {
    this.classes = new Map(this.classes).set(id, { ...this.classes.get(id), ...changes });
  }

  remove(id) {
    this.classes = new Map([...this.classes].filter(([other]) => other !== id));
  }

  // Returns the id of the new class.
  add() {
    let number = 1;
    while (this.idOfName(`Class ${number}`)) number++;
    const used = new Set([...this.classes.values()].map((other) => other.color));
    const id = ++this.lastId;
    const color = this.spareColors.find((spare) => !used.has(spare)) ?? this.spareColors[id % this.spareColors.length];
    this.update(id, { name: `Class ${number}`, color, domains: [] });
    return id;
  }

  // Taking the name of another class joins that class. Returns the id of the class that has the name now.
  rename(id, name) {
    const namesake = this.idOfName(name);
    if (namesake === id) return id;
    if (namesake === undefined) {
      this.update(id, { name, isKept: true });
      return id;
    }
    const domains = [...this.classes.get(namesake).domains, ...this.classes.get(id).domains];
    this.update(namesake, { domains, isKept: true });
    this.repaint(id, namesake);
    this.remove(id);
    return namesake;
  }
}
