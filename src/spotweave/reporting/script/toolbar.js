// The controls around the map, and the line of text below it.

const ADVICE = {
  move: "Drag to move, and scroll or pinch to zoom. Click a spot to choose its domain.",
  brush: "Drag to draw. The right button, the space bar or two fingers move the map.",
  lasso: "Draw around an area to give it the chosen class. Hold Shift to erase it.",
  eraser: "Drag over hints to erase them.",
};

// Shows which of the buttons with a `data-` attribute has a value.
function pressOnly(attribute, value) {
  for (const button of document.querySelectorAll(`button[data-${attribute}]`)) {
    button.setAttribute("aria-pressed", button.dataset[attribute] === value);
  }
}

class Toolbar {
  constructor(stage) {
    this.stage = stage;
    const { drawing } = stage;
    const on = (id, type, action) => byId(id)?.addEventListener(type, (event) => action(event.target));
    for (const button of document.querySelectorAll("button[data-tool]")) {
      button.addEventListener("click", () => this.chooseTool(button.dataset.tool));
    }
    for (const button of document.querySelectorAll("button[data-layer]")) {
      button.addEventListener("click", () => this.colorBy(button.dataset.layer));
    }
    on("undo", "click", () => drawing.undo());
    on("redo", "click", () => drawing.redo());
    on("zoom-in", "click", () => this.zoom(ZOOM_STEP));
    on("zoom-out", "click", () => this.zoom(1 / ZOOM_STEP));
    on("zoom-fit", "click", () => this.zoom(0));
    on("full-screen", "click", () => {
      if (document.fullscreenElement) document.exitFullscreen();
      else byId("viewer").requestFullscreen();
    });
    on("opacity", "input", (input) => (stage.spotLayer.canvas.style.opacity = input.value));
    on("show-hints", "change", (input) => this.showHints(input.checked));
    on("show-confidence", "click", () => {
      this.colorBy("confidence");
      byId("domains").scrollIntoView();
    });
    byId("full-screen").hidden = !document.fullscreenEnabled;
    drawing.addEventListener("change", () => this.showHistory());
    this.offerMaps();
    this.showHistory();
    this.chooseTool("move");
    this.colorBy("domain");
  }

  get brushRadius() {
    return byId("brush-size").valueAsNumber;
  }

  // A map is chosen from the menu or by its picture.
  offerMaps() {
    const { stage } = this;
    const menu = byId("map-choice");
    const figures = [...document.querySelectorAll(".of-domains figure")];
    for (const map of stage.data.maps) menu.add(new Option(map.title));
    menu.addEventListener("change", () => stage.open(menu.selectedIndex));
    for (const [index, figure] of figures.entries()) {
      figure.addEventListener("click", () => {
        stage.open(index);
        stage.element.scrollIntoView({ block: "nearest" });
      });
    }
    const show = () => {
      menu.selectedIndex = stage.index;
      for (const [index, figure] of figures.entries()) figure.classList.toggle("shown", index === stage.index);
    };
    stage.addEventListener("map", show);
    show();
  }

  chooseTool(tool) {
    this.tool = tool;
    this.stage.element.dataset.tool = tool;
    pressOnly("tool", tool);
    this.hover(this.point);
  }

  colorBy(layer) {
    this.stage.colorBy = layer;
    this.stage.refresh();
    byId("confidence-scale").hidden = layer !== "confidence";
    pressOnly("layer", layer);
  }

  zoom(factor, point) {
    this.stage.camera.zoomBy(factor, point);
    this.stage.moved();
  }

  showHints(isShown) {
    byId("show-hints").checked = isShown;
    this.stage.hintLayer.canvas.hidden = !isShown;
  }

  showHistory() {
    byId("undo").disabled = this.stage.drawing.done.length === 0;
    byId("redo").disabled = this.stage.drawing.undone.length === 0;
  }

  // Follows the pointer with the brush's outline, and says what is under it. `point` is null off the map.
  hover(point) {
    this.point = point;
    const hasBrush = point && ["brush", "eraser"].includes(this.tool);
    byId("brush").setAttribute("r", hasBrush ? this.brushRadius : 0);
    if (hasBrush) byId("brush").setAttribute("transform", `translate(${point.x} ${point.y})`);
    const spot = point ? this.stage.spotAt(point) : undefined;
    byId("status").textContent = spot === undefined ? ADVICE[this.tool] : this.describe(spot);
  }

  describe(spot) {
    const { drawing, data } = this.stage;
    const { row, domain, confidence, hint } = data.spots;
    const parts = [data.names ? data.names[row[spot]] : `Row ${row[spot]}`];
    if (domain[spot]) parts.push(`domain ${drawing.classes.get(drawing.classOfDomains()[domain[spot]]).name}`);
    if (confidence[spot] !== NO_CONFIDENCE) parts.push(`confidence ${(confidence[spot] / 100).toFixed(2)}`);
    if (hint[spot]) parts.push(`hint ${drawing.classes.get(hint[spot]).name}`);
    return parts.join(" · ");
  }
}
