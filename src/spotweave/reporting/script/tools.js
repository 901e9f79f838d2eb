// What a drag on the map does. Each kind of drag starts at a point, and has move(point), finish() and cancel().

const CLICK_PIXELS = 4;
const LASSO_STEP_PIXELS = 3;

const distanceBetween = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

// Moves the view. If the pointer stays where it is, that is a click.
class Pan {
  constructor(stage, point, onClick) {
    Object.assign(this, { stage, onClick, last: point, travelled: 0 });
  }

  move(point) {
    this.travelled += distanceBetween(point, this.last);
    this.stage.camera.pan(point.x - this.last.x, point.y - this.last.y);
    this.stage.moved();
    this.last = point;
  }

  finish() {
    if (this.travelled < CLICK_PIXELS) this.onClick?.(this.last);
  }

  cancel() {}
}

// Gives spots the class `id`, or erases their hints if that is 0.
class Stroke {
  constructor(stage, id) {
    Object.assign(this, { stage, id, drawing: stage.drawing });
    this.drawing.begin();
  }

  paint(spots) {
    this.drawing.paint(spots, this.id);
    this.stage.refresh([this.stage.hintLayer]);
  }

  finish() {
    // Whoever draws with a domain wants it in the next run.
    if (this.id !== 0 && this.drawing.edit.spots.length > 0) this.drawing.update(this.id, { isKept: true });
    this.drawing.commit();
  }

  cancel() {
    this.drawing.cancel();
    this.stage.refresh();
  }
}

class BrushStroke extends Stroke {
  constructor(stage, point, id, radius) {
    super(stage, id);
    this.radius = radius;
    this.last = stage.camera.toPlace(point);
    this.move(point);
  }

  move(point) {
    const { camera, data, map, dotRadius } = this.stage;
    const place = camera.toPlace(point);
    // A brush that is smaller than the dots still takes the one that it is on.
    const reach = Math.max(this.radius, dotRadius) / camera.scale;
    this.paint(spotsAlong(data.spots, map, this.last, place, reach));
    this.last = place;
  }
}

class LassoStroke extends Stroke {
  constructor(stage, point, id) {
    super(stage, id);
    this.corners = [stage.camera.toPlace(point)];
  }

  move(point) {
    const { camera } = this.stage;
    if (distanceBetween(point, camera.toPoint(this.corners.at(-1))) < LASSO_STEP_PIXELS) return;
    this.corners.push(camera.toPlace(point));
    this.outline(this.corners.map((corner) => camera.toPoint(corner)));
  }

  outline(points) {
    byId("lasso").setAttribute("points", points.map(({ x, y }) => `${x},${y}`).join(" "));
  }

  finish() {
    this.outline([]);
    this.paint(spotsInside(this.stage.data.spots, this.stage.map, this.corners));
    super.finish();
  }

  cancel() {
    this.outline([]);
    super.cancel();
  }
}
