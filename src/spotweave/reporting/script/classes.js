// The list of domains and classes, and the fields that change the chosen one.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  // Strings become text nodes, so that no name is ever read as HTML.
  made.append(...children);
  return made;
}

class ClassList {
  constructor(stage, hints, toolbar) {
    Object.assign(this, { stage, hints, toolbar, drawing: stage.drawing, chosenId: 1 });
    this.buttons = new Map();
    const { drawing } = this;
    const name = byId("class-name");
    const onEdit = (id, type, action) =>
      byId(id).addEventListener(type, (event) => drawing.inOneStep(() => action(event.target)));
    onEdit("class-color", "change", (input) => drawing.update(this.chosenId, { color: input.value }));
    onEdit("class-kept", "change", (input) => drawing.update(this.chosenId, { isKept: input.checked }));
    onEdit("class-clear", "click", () => this.clear());
    onEdit("class-name", "change", () => this.rename(name.value.trim()));
    name.addEventListener("focus", () => name.select());
    name.addEventListener("keydown", (event) => this.endTyping(event));
    byId("add-class").addEventListener("click", () => this.add());
    byId("class-alone").addEventListener("click", () => this.showAlone(!stage.aloneId));
    drawing.addEventListener("change", () => this.show());
    this.show();
  }

  get chosen() {
    return this.drawing.classes.get(this.chosenId);
  }

  choose(id) {
    // A button that was pressed while a name was being typed may belong to a class that has since been merged.
    if (this.drawing.classes.has(id)) this.chosenId = id;
    this.showAlone(Boolean(this.stage.aloneId));
  }

  add() {
    this.drawing.inOneStep(() => (this.chosenId = this.drawing.add()));
    if (this.toolbar.tool !== "lasso") this.toolbar.chooseTool("brush");
    byId("class-name").focus();
  }

  rename(name) {
    if (name) this.chosenId = this.drawing.rename(this.chosenId, name);
    byId("class-name").value = this.chosen.name;
  }

  endTyping(event) {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    if (event.key === "Escape") event.target.value = this.chosen.name;
    this.stage.element.focus({ preventScroll: true });
  }

  clear() {
    this.drawing.repaint(this.chosenId, 0);
    if (this.chosen.domains.length === 0) this.drawing.remove(this.chosenId);
  }

  showAlone(isAlone) {
    this.stage.aloneId = isAlone && this.chosen.domains.length > 0 ? this.chosenId : 0;
    if (this.stage.aloneId) this.toolbar.colorBy("domain");
    this.stage.refresh();
    this.show();
  }

  show() {
    const { classes } = this.drawing;
    if (!classes.has(this.chosenId)) this.chosenId = [...classes.keys()].at(-1);
    if (this.stage.aloneId !== this.chosenId) this.stage.aloneId = 0;
    this.showList();
    const { name, color, domains } = this.chosen;
    const isDomain = domains.length > 0;
    byId("class-name").value = name;
    byId("class-color").value = color;
    byId("keep-option").hidden = !isDomain;
    byId("class-kept").checked = this.hints.isKept(this.chosenId);
    byId("class-alone").hidden = !isDomain;
    byId("class-alone").setAttribute("aria-pressed", Boolean(this.stage.aloneId));
    byId("class-clear").textContent = isDomain ? "Erase its hints" : "Delete this class";
    byId("class-clear").disabled = isDomain && !this.hints.nDrawn[this.chosenId];
  }

  // The buttons are kept and changed, because replacing one would swallow a click that has begun on it.
  showList() {
    const { classes } = this.drawing;
    for (let id = this.buttons.size + 1; id <= this.drawing.lastId; id++) this.buttons.set(id, this.newButton(id));
    for (const [id, button] of this.buttons) {
      button.hidden = !classes.has(id);
      if (button.hidden) continue;
      const [dot, name, note] = button.children;
      dot.style.background = classes.get(id).color;
      name.textContent = name.title = classes.get(id).name;
      note.textContent = this.noteOn(id);
      button.setAttribute("aria-pressed", id === this.chosenId);
    }
    const list = byId("classes");
    const above = this.buttons.get(this.chosenId).getBoundingClientRect().top - list.getBoundingClientRect().top;
    list.scrollTop += above - clamp(above, 0, list.clientHeight - this.buttons.get(this.chosenId).offsetHeight);
  }

  newButton(id) {
    const parts = [element("i", { className: "dot" }), element("span"), element("small")];
    const button = element("button", { type: "button" }, ...parts);
    button.addEventListener("click", () => this.choose(id));
    button.addEventListener("dblclick", () => byId("class-name").focus());
    byId("classes").append(button);
    return button;
  }

  noteOn(id) {
    if (!this.hints.isKept(id)) return this.drawing.classes.get(id).isKept === false ? "not kept" : "replaced";
    return this.hints.nDrawn[id] ? counted(this.hints.nDrawn[id], "hint") : "";
  }
}
