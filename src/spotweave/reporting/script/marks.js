// The places where a hint would help most (see _unsure.py): a ring on the map for each, and a button that goes there.

const SMALLEST_RING = 12; // In pixels
const RINGS_ACROSS = 3;
const LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"; // Numbers would be taken for domains

function svgElement(tag, attributes, text = "") {
  const made = document.createElementNS(byId("rings").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

class Marks {
  constructor(stage) {
    this.stage = stage;
    this.marks = stage.data.marks.map((mark, index) => ({ ...mark, letter: LETTERS[index] }));
    for (const mark of this.marks) {
      mark.nEarlier = this.countHints(mark);
      mark.button = element("button", { type: "button", onclick: () => this.goTo(mark) });
      byId("marks").append(mark.button);
    }
    this.showButtons();
    stage.drawing.addEventListener("change", () => this.showButtons());
    stage.addEventListener("view", () => this.showRings());
    byId("show-marks").addEventListener("change", () => this.showRings());
  }

  countHints(mark) {
    const { spots, maps } = this.stage.data;
    return spotsNear(spots, maps[mark.map], mark, mark.radius).filter((spot) => spots.hint[spot] !== 0).length;
  }

  goTo(mark) {
    this.stage.open(mark.map);
    const { camera } = this.stage;
    const wanted = Math.min(camera.width, camera.height) / (2 * RINGS_ACROSS * mark.radius);
    camera.zoomBy(wanted / camera.scale);
    camera.lookAt(mark);
    byId("show-marks").checked = true;
    this.stage.element.scrollIntoView({ block: "nearest" });
  }

  showButtons() {
    const { drawing, data } = this.stage;
    for (const mark of this.marks) {
      mark.isAnswered = this.countHints(mark) > mark.nEarlier;
      const domain = drawing.classes.get(drawing.classOfDomains()[mark.domain]);
      const where = [domain && `at domain ${domain.name}`, data.maps.length > 1 && `in ${data.maps[mark.map].title}`];
      mark.button.title = [counted(mark.n_spots, "unsure spot"), ...where].filter(Boolean).join(" ");
      mark.button.textContent = mark.isAnswered ? "✓" : mark.letter;
      mark.button.classList.toggle("answered", mark.isAnswered);
    }
  }

  showRings() {
    const isShown = (mark) => byId("show-marks").checked && mark.map === this.stage.index && !mark.isAnswered;
    byId("rings").replaceChildren(...this.marks.filter(isShown).flatMap((mark) => this.ring(mark)));
  }

  ring(mark) {
    const { camera } = this.stage;
    const { x, y } = camera.toPoint(mark);
    const r = Math.max(mark.radius * camera.scale, SMALLEST_RING);
    return [
      svgElement("circle", { cx: x, cy: y, r, class: "halo" }),
      svgElement("circle", { cx: x, cy: y, r }),
      svgElement("text", { x: x + 0.71 * r + 3, y: y - 0.71 * r - 3 }, mark.letter),
    ];
  }
}
