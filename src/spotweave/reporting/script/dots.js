// Paints spots as discs, straight into pixels. That needs no GPU, and its time depends on the size of the screen and
// not on the number of spots: a crowded tile shows only as many of its spots as it takes to cover it.

const LARGEST_RADIUS = 24; // In CSS pixels
const SMOOTH_FROM = 2.5; // The rim of a smaller disc is not worth blending
const PHASES = 4; // A disc is placed to a quarter of a pixel, or else a regular grid would show stripes

// "#rrggbb" as the four bytes of an opaque pixel.
function pixelOf(color) {
  const bytes = [1, 3, 5].map((start) => parseInt(color.slice(start, start + 2), 16));
  return new Int32Array(Uint8Array.of(...bytes, 255).buffer)[0];
}

function blended(color, alpha, under) {
  const underAlpha = under >>> 24;
  if (underAlpha === 0) return (color & 0xffffff) | (alpha << 24);
  const rest = 256 - alpha;
  const redAndBlue = (Math.imul(color & 0xff00ff, alpha) + Math.imul(under & 0xff00ff, rest)) >>> 8;
  const green = ((color & 0xff00) * alpha + (under & 0xff00) * rest) >>> 8;
  return (redAndBlue & 0xff00ff) | (green & 0xff00) | ((alpha + ((underAlpha * rest) >> 8)) << 24);
}

// The pixels of a disc as offsets from the one that holds its centre: the solid core, and the rim with its alphas.
function discAt(centreX, centreY, radius, stride) {
  const core = [];
  const rim = [];
  const alphas = [];
  const reach = Math.ceil(radius) + 1;
  for (let y = -reach; y <= reach; y++) {
    for (let x = -reach; x <= reach; x++) {
      const covered = radius + 0.5 - Math.sqrt((x + 0.5 - centreX) ** 2 + (y + 0.5 - centreY) ** 2);
      if (covered >= (radius < SMOOTH_FROM ? 0.5 : 0.95)) {
        core.push(y * stride + x);
      } else if (radius >= SMOOTH_FROM && covered > 0.05) {
        rim.push(y * stride + x);
        alphas.push(255 * covered);
      }
    }
  }
  return { core: Int32Array.from(core), rim: Int32Array.from(rim), alphas: Uint8Array.from(alphas) };
}

function discsOf(radius, stride) {
  return Array.from({ length: PHASES ** 2 }, (_, phase) => {
    const centreX = ((phase % PHASES) + 0.5) / PHASES;
    const centreY = (Math.floor(phase / PHASES) + 0.5) / PHASES;
    return discAt(centreX, centreY, radius, stride);
  });
}

class DotLayer {
  constructor(canvas, spots) {
    this.canvas = canvas;
    this.spots = spots;
    // This keeps the canvas in main memory, where its pixels come from.
    this.context = canvas.getContext("2d", { willReadFrequently: true });
  }

  // Starts an empty picture with `density` pixels for each CSS pixel, whose tiles are covered up to `coverings` times.
  clear(camera, { density, coverings }) {
    Object.assign(this, { camera, density, coverings });
    // A margin takes the discs that the edge cuts, so that no pixel needs a check.
    this.margin = 2 * Math.ceil(LARGEST_RADIUS * density + 2);
    const width = Math.ceil(camera.width * density);
    const height = Math.ceil(camera.height * density);
    if (this.image?.width !== width + 2 * this.margin || this.image.height !== height + 2 * this.margin) {
      Object.assign(this.canvas, { width, height });
      this.image = new ImageData(width + 2 * this.margin, height + 2 * this.margin);
      this.pixels = new Int32Array(this.image.data.buffer);
    }
    this.pixels.fill(0);
  }

  // Gives each spot the colour `palette[values[spot]]`, or leaves it out where that is 0.
  paint(values, palette, cssRadius) {
    const { camera, margin, pixels } = this;
    const { x, y } = this.spots;
    const { tiles } = camera.map;
    const stride = this.image.width;
    const radius = Math.min(cssRadius, LARGEST_RADIUS) * this.density;
    const discs = discsOf(radius, stride);
    const scale = camera.scale * this.density;
    const mostInTile = Math.ceil((this.coverings * (tiles.side * scale) ** 2) / (Math.PI * radius ** 2));

    const corner = camera.toPlace({ x: 0, y: 0 });
    const shiftX = margin - corner.x * scale;
    const shiftY = margin - corner.y * scale;
    const reach = radius / scale;
    const left = corner.x - reach;
    const top = corner.y - reach;
    const right = corner.x + this.canvas.width / scale + reach;
    const bottom = corner.y + this.canvas.height / scale + reach;

    tiles.forEach([left, top, right, bottom], (start, stop) => {
      let room = mostInTile;
      for (let spot = start; spot < stop && room > 0; spot++) {
        const color = palette[values[spot]];
        if (color === 0) continue;
        room--;
        if (x[spot] < left || x[spot] > right || y[spot] < top || y[spot] > bottom) continue;
        const fineX = ((x[spot] * scale + shiftX) * PHASES) | 0;
        const fineY = ((y[spot] * scale + shiftY) * PHASES) | 0;
        const centre = ((fineY / PHASES) | 0) * stride + ((fineX / PHASES) | 0);
        const { core, rim, alphas } = discs[(fineY % PHASES) * PHASES + (fineX % PHASES)];
        for (let i = 0; i < core.length; i++) pixels[centre + core[i]] = color;
        for (let i = 0; i < rim.length; i++) {
          pixels[centre + rim[i]] = blended(color, alphas[i], pixels[centre + rim[i]]);
        }
      }
    });
  }

  show() {
    this.context.putImageData(this.image, -this.margin, -this.margin);
  }
}
