// Unpacks what _viewer.py has packed.

const NO_CONFIDENCE = 255;

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

async function inflated(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

// A spot is an index into the arrays of `spots`. The spots of a map run from its `start` to before its `stop`.
// Domains and classes are numbered from 1, and 0 means none.
async function readData() {
  const data = JSON.parse(byId("viewer-data").textContent);
  const packed = data.spots;
  data.spots = {
    row: new Int32Array(await inflated(packed.row_step)),
    x: new Uint16Array(await inflated(packed.x)),
    y: new Uint16Array(await inflated(packed.y)),
    domain: new Uint16Array(await inflated(packed.domain)),
    hint: new Uint16Array(await inflated(packed.hint)),
    confidence: new Uint8Array(await inflated(packed.confidence)),
    isTypical: new Uint8Array(await inflated(packed.is_typical)),
  };
  const { row } = data.spots;
  for (let spot = 1; spot < row.length; spot++) row[spot] += row[spot - 1];

  if (data.names) data.names = JSON.parse(new TextDecoder().decode(await inflated(data.names)));
  let start = 0;
  for (const map of data.maps) {
    map.start = start;
    map.stop = start + map.n_held;
    start = map.stop;
  }
  return data;
}
