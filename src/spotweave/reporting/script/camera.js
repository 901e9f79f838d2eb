// Which part of a map is in view. A point is in the pixels of the stage, and a place is in the steps of the map.

const ZOOM_STEP = 1.6;
const WIDEST_SPACING = 120; // In pixels, when zoomed in all the way

class Camera {
  constructor(map) {
    this.map = map;
    this.width = 1;
    this.height = 1;
    this.fit();
  }

  // Pixels for each step.
  get scale() {
    const [left, top, right, bottom] = this.map.frame;
    return this.zoom * Math.min(this.width / (right - left), this.height / (bottom - top));
  }

  get middle() {
    return { x: this.width / 2, y: this.height / 2 };
  }

  toPlace(point) {
    return {
      x: this.centre.x + (point.x - this.middle.x) / this.scale,
      y: this.centre.y + (point.y - this.middle.y) / this.scale,
    };
  }

  toPoint(place) {
    return {
      x: this.middle.x + (place.x - this.centre.x) * this.scale,
      y: this.middle.y + (place.y - this.centre.y) * this.scale,
    };
  }

  fit() {
    const [left, top, right, bottom] = this.map.frame;
    this.zoom = 1;
    this.centre = { x: (left + right) / 2, y: (top + bottom) / 2 };
  }

  // The middle of the stage stays on the map, so that the tissue cannot be lost.
  lookAt(place) {
    const [left, top, right, bottom] = this.map.frame;
    this.centre = { x: clamp(place.x, left, right), y: clamp(place.y, top, bottom) };
  }

  pan(dx, dy) {
    this.lookAt({ x: this.centre.x - dx / this.scale, y: this.centre.y - dy / this.scale });
  }

  // The place under `point` stays there. Zooming out beyond the whole map centres it.
  zoomBy(factor, point = this.middle) {
    if (this.zoom * factor < 1) return this.fit();
    const place = this.toPlace(point);
    const closest = (this.zoom * WIDEST_SPACING) / (this.map.spacing * this.scale);
    this.zoom = Math.min(this.zoom * factor, Math.max(closest, 2));
    const moved = this.toPoint(place);
    this.pan(point.x - moved.x, point.y - moved.y);
  }
}
