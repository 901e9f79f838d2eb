// Turns the mouse, fingers, a pen, the wheel and the keys into moves of the view and into strokes.

const PAN_PIXELS = 60;
const PIXELS_PER_LINE = 33;
const SCROLL_MILLISECONDS = 300;
const TOOL_OF_KEY = { m: "move", b: "brush", l: "lasso", e: "eraser" };
const DIRECTION_OF_KEY = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

class Gestures {
  constructor(stage, toolbar, classList) {
    Object.assign(this, { stage, toolbar, classList });
    this.pointers = new Map();
    this.scrolledAt = -Infinity;
    this.zoomedAt = -Infinity;
    const { element } = stage;
    element.addEventListener("pointerdown", (event) => this.press(event));
    element.addEventListener("pointermove", (event) => this.move(event));
    element.addEventListener("pointerup", (event) => this.release(event));
    element.addEventListener("pointercancel", (event) => this.release(event));
    element.addEventListener("pointerleave", () => toolbar.hover(null));
    element.addEventListener("contextmenu", (event) => event.preventDefault());
    element.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    element.addEventListener("keydown", (event) => this.steer(event) && event.preventDefault());
    element.addEventListener("keyup", (event) => (this.holdsSpace &&= event.key !== " "));
    element.addEventListener("blur", () => (this.holdsSpace = false));
    addEventListener("keydown", (event) => this.shortcut(event) && event.preventDefault());
    addEventListener("scroll", (event) => (this.scrolledAt = event.timeStamp));
  }

  pointOf(event) {
    const { left, top } = this.stage.element.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  press(event) {
    // This first ends the typing of a name, which is an edit of its own.
    this.stage.element.focus({ preventScroll: true });
    this.stage.element.setPointerCapture(event.pointerId);
    const point = this.pointOf(event);
    this.pointers.set(event.pointerId, point);
    // A second finger shows that the first was not meant to draw.
    this.cancel();
    if (this.pointers.size === 1) this.drag = this.dragFor(event, point);
  }

  dragFor(event, point) {
    const { stage, toolbar, classList } = this;
    if (event.button !== 0 || this.holdsSpace) return new Pan(stage, point);
    if (toolbar.tool === "move") return new Pan(stage, point, (clicked) => this.pick(clicked));
    toolbar.showHints(true);
    const id = toolbar.tool === "eraser" || event.shiftKey ? 0 : classList.chosenId;
    if (toolbar.tool === "lasso") return new LassoStroke(stage, point, id);
    return new BrushStroke(stage, point, id, toolbar.brushRadius);
  }

  pick(point) {
    const { spots } = this.stage.data;
    const spot = this.stage.spotAt(point);
    const id = spots.hint[spot] || this.stage.drawing.classOfDomains()[spots.domain[spot]];
    if (id) this.classList.choose(id);
    this.toolbar.hover(point);
  }

  move(event) {
    const point = this.pointOf(event);
    if (this.pointers.has(event.pointerId)) {
      const before = [...this.pointers.values()];
      this.pointers.set(event.pointerId, point);
      if (this.pointers.size === 2) this.pinch(before, [...this.pointers.values()]);
      this.drag?.move(point);
    }
    this.toolbar.hover(point);
  }

  pinch(before, after) {
    const halfway = ([a, b]) => ({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
    const from = halfway(before);
    const to = halfway(after);
    this.stage.camera.pan(to.x - from.x, to.y - from.y);
    this.toolbar.zoom((distanceBetween(...after) + 1) / (distanceBetween(...before) + 1), to);
  }

  release(event) {
    this.pointers.delete(event.pointerId);
    if (event.type === "pointercancel") return this.cancel();
    this.drag?.finish();
    this.drag = null;
  }

  cancel() {
    this.drag?.cancel();
    this.drag = null;
  }

  wheel(event) {
    // Someone who scrolls down the page must not get stuck on the map. A pinch on a trackpad comes with Ctrl.
    const isScrolling = event.timeStamp - this.scrolledAt < SCROLL_MILLISECONDS;
    const isZooming = event.timeStamp - this.zoomedAt < SCROLL_MILLISECONDS;
    const cannotZoom = this.stage.camera.zoom === 1 && event.deltaY > 0;
    if (!event.ctrlKey && !isZooming && (isScrolling || cannotZoom)) return;
    event.preventDefault();
    this.zoomedAt = event.timeStamp;
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * PIXELS_PER_LINE;
    const steps = clamp(-pixels / (event.ctrlKey ? 50 : 200), -1, 1);
    this.toolbar.zoom(ZOOM_STEP ** steps, this.pointOf(event));
  }

  // The keys of the map itself. Returns whether the key was one.
  steer(event) {
    const { camera } = this.stage;
    if (event.ctrlKey || event.metaKey || event.altKey) return false;
    if (event.key === " ") {
      this.holdsSpace = true;
    } else if (event.key === "Escape") {
      this.cancel();
    } else if (event.key in DIRECTION_OF_KEY) {
      const [dx, dy] = DIRECTION_OF_KEY[event.key];
      camera.pan(dx * PAN_PIXELS, dy * PAN_PIXELS);
      this.stage.moved();
      this.toolbar.hover(camera.middle);
    } else if (event.key === "Enter" && !this.drag) {
      this.dragFor({ button: 0, shiftKey: event.shiftKey }, camera.middle).finish();
    } else {
      return false;
    }
    return true;
  }

  // The keys that work wherever the focus is, unless text is being typed. Returns whether the key was one.
  shortcut(event) {
    const { stage, toolbar } = this;
    const key = event.key.toLowerCase();
    if (event.target.matches("input[type=text], select") || event.altKey) return false;
    if (event.ctrlKey || event.metaKey) {
      if (key === "z" && !event.shiftKey) stage.drawing.undo();
      else if (key === "z" || key === "y") stage.drawing.redo();
      else return false;
    } else if (key in TOOL_OF_KEY) toolbar.chooseTool(TOOL_OF_KEY[key]);
    else if (key === "+" || key === "=") toolbar.zoom(ZOOM_STEP);
    else if (key === "-") toolbar.zoom(1 / ZOOM_STEP);
    else if (key === "0") toolbar.zoom(0);
    else return false;
    return true;
  }
}
