// Finds the spots in a part of a map without looking at the others.

const STEPS_ACROSS = 2 ** 16;
const SPOTS_PER_TILE = 128;

// Square tiles over one map. Making them reorders the map's spots in place: by tile, and at random within a tile, so
// that the first few spots of a tile are a fair sample of it.
class Tiles {
  constructor(spots, map) {
    this.across = Math.ceil(Math.sqrt((map.n_held + 1) / SPOTS_PER_TILE));
    this.side = STEPS_ACROSS / this.across;
    const tileOf = new Uint32Array(map.n_held);
    const ends = new Uint32Array(this.across ** 2);
    for (let i = 0; i < map.n_held; i++) {
      tileOf[i] = this.index(spots.y[map.start + i]) * this.across + this.index(spots.x[map.start + i]);
      ends[tileOf[i]]++;
    }
    for (let tile = 1; tile < ends.length; tile++) ends[tile] += ends[tile - 1];
    this.starts = Uint32Array.from([0, ...ends], (end) => map.start + end);

    const places = new Uint32Array(map.n_held);
    for (const i of shuffled(map.n_held)) places[i] = map.start + --ends[tileOf[i]];
    for (const column of Object.values(spots)) {
      const values = column.slice(map.start, map.stop);
      for (let i = 0; i < values.length; i++) column[places[i]] = values[i];
    }
  }

  index(position) {
    return clamp(Math.floor(position / this.side), 0, this.across - 1);
  }

  // Calls `visit` with the first spot and the end of each tile that touches a box.
  forEach([left, top, right, bottom], visit) {
    for (let row = this.index(top); row <= this.index(bottom); row++) {
      for (let column = this.index(left); column <= this.index(right); column++) {
        const tile = row * this.across + column;
        visit(this.starts[tile], this.starts[tile + 1]);
      }
    }
  }
}

// The numbers below n in a random order, which is the same each time that the page is opened.
function shuffled(n) {
  const order = new Uint32Array(n);
  let state = 1;
  for (let i = 0; i < n; i++) {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    const other = Math.floor((state / 2 ** 32) * (i + 1));
    order[i] = order[other];
    order[other] = i;
  }
  return order;
}
