// Shows one map: the tissue image, the spots over it, and the hints over those.

const GREY = "#d3d3d3";
const FADED = "#e9ecef";
const OUTLINE = "#10171d";
const SMALLEST_RADIUS = 1.4;
const PIXELS_WHILE_MOVING = 700_000;
const REST_MILLISECONDS = 150;

// Sends "map" when it turns to another map, and "view" when it has painted.
class Stage extends EventTarget {
  constructor(data, drawing) {
    super();
    this.data = data;
    this.drawing = drawing;
    this.element = byId("stage");
    this.spotLayer = new DotLayer(byId("spot-layer"), data.spots);
    this.hintLayer = new DotLayer(byId("hint-layer"), data.spots);
    // Each map remembers where it was left.
    this.cameras = data.maps.map((map) => new Camera(map));
    this.colorBy = "domain";
    this.aloneId = 0;
    this.stale = new Set();
    this.open(0);
    new ResizeObserver(() => this.moved()).observe(this.element);
    drawing.addEventListener("change", () => this.refresh());
  }

  get map() {
    return this.camera.map;
  }

  open(index) {
    this.index = index;
    this.camera = this.cameras[index];
    const tissue = byId("tissue");
    tissue.hidden = !this.map.image;
    if (this.map.image) tissue.src = this.map.image;
    this.measure();
    this.refresh();
    this.dispatchEvent(new Event("map"));
  }

  measure() {
    // The stage has no size while the page is printed.
    this.camera.width = this.element.clientWidth || this.camera.width;
    this.camera.height = this.element.clientHeight || this.camera.height;
  }

  // From afar, discs touch and read as areas. Close up, they stand apart as single cells.
  get dotRadius() {
    const spacing = this.map.spacing * this.camera.scale;
    const touching = this.map.image ? 0.4 * spacing : 0.5 * spacing + 0.5;
    return clamp(Math.min(touching, 3.2 + 0.2 * spacing), SMALLEST_RADIUS, LARGEST_RADIUS - 2);
  }

  // The map is painted coarsely while the view moves, and in full once it rests.
  moved() {
    this.isMoving = true;
    clearTimeout(this.restTimer);
    this.restTimer = setTimeout(() => {
      this.isMoving = false;
      this.refresh();
    }, REST_MILLISECONDS);
    this.refresh();
  }

  // Discs that fall at random leave 8% of a tile bare if they could cover it 2.5 times, and under 1% at 5 times.
  get quality() {
    if (!this.isMoving) return { density: Math.min(devicePixelRatio, 2), coverings: 5 };
    const affordable = Math.sqrt(PIXELS_WHILE_MOVING / (this.camera.width * this.camera.height));
    return { density: Math.min(1, affordable), coverings: 2.5 };
  }

  // Paints at the next frame, once however often it is asked.
  refresh(layers = [this.spotLayer, this.hintLayer]) {
    if (this.stale.size === 0) requestAnimationFrame(() => this.paint());
    for (const layer of layers) this.stale.add(layer);
  }

  paint() {
    this.measure();
    if (this.stale.has(this.spotLayer)) this.paintSpots();
    if (this.stale.has(this.hintLayer)) this.paintHints();
    this.stale.clear();
    this.placeImage();
    this.dispatchEvent(new Event("view"));
  }

  paintSpots() {
    const colors = this.colorBy === "domain" ? this.domainColors() : this.confidenceColors();
    this.spotLayer.clear(this.camera, this.quality);
    this.spotLayer.paint(this.data.spots[this.colorBy], Int32Array.from(colors, pixelOf), this.dotRadius);
    this.spotLayer.show();
  }

  domainColors() {
    const { classes } = this.drawing;
    const isFaded = (id) => classes.has(this.aloneId) && id !== this.aloneId;
    return this.drawing.classOfDomains().map((id) => (isFaded(id) ? FADED : (classes.get(id)?.color ?? GREY)));
  }

  confidenceColors() {
    const { shades } = this.data;
    const shadeOf = (percent) => shades[Math.min(Math.floor((percent / 100) * shades.length), shades.length - 1)];
    return Array.from({ length: 256 }, (_, percent) => (percent === NO_CONFIDENCE ? GREY : shadeOf(percent)));
  }

  // A dark outline sets a hint off from a domain of its own colour.
  paintHints() {
    const { hint } = this.data.spots;
    const colors = new Int32Array(this.drawing.lastId + 1);
    for (const [id, { color }] of this.drawing.classes) colors[id] = pixelOf(color);
    const outlines = colors.map((color) => color && pixelOf(OUTLINE));
    const radius = Math.max(this.dotRadius - 0.5, 2.2);
    this.hintLayer.clear(this.camera, this.quality);
    this.hintLayer.paint(hint, outlines, radius + clamp(radius / 5, 1.2, 2.5));
    this.hintLayer.paint(hint, colors, radius);
    this.hintLayer.show();
  }

  placeImage() {
    if (!this.map.image) return;
    const [left, top, right, bottom] = this.map.frame;
    const { scale, width, height } = this.camera;
    const { x, y } = this.camera.toPoint({ x: left, y: top });
    const stretch = [((right - left) * scale) / width, ((bottom - top) * scale) / height];
    byId("tissue").style.transform = `translate(${x}px, ${y}px) scale(${stretch})`;
  }

  // The spot under a point, if there is one.
  spotAt(point) {
    const reach = Math.max(this.dotRadius + 2, 5) / this.camera.scale;
    return nearestSpot(this.data.spots, this.map, this.camera.toPlace(point), reach);
  }
}
