// The table of hints that `spotweave run --labels` reads, and the warning if the page is left without it.

// As in io/_csv.py, an apostrophe keeps a spreadsheet from reading text as a formula.
const FORMULA = /(^|[;\t\r\n])(?=[\s"]*[=+\-@])(?![-+]\d+\.?\d*$)/g;

function csvCell(text) {
  const safe = text.replace(FORMULA, "$1'");
  return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

// A coordinate in the user's unit, without digits that are finer than the map's steps.
function coordinate(map, axis, steps) {
  const decimals = clamp(Math.ceil(-Math.log10(map.step)) + 1, 0, 100);
  return (map.corner[axis] + steps * map.step).toFixed(decimals);
}

function hintsAsCsv({ spots, names }, hints) {
  const lines = [];
  hints.forEach((spot, map, { name, color }) => {
    const row = spots.row[spot];
    const hint = `${csvCell(map.slice)},${csvCell(name)},${color}`;
    const text = names
      ? `${csvCell(names[row])},${hint}\n`
      : `${row},${hint},${coordinate(map, 0, spots.x[spot])},${coordinate(map, 1, spots.y[spot])}\n`;
    lines.push({ row, text });
  });
  lines.sort((a, b) => a.row - b.row);
  const header = names ? "spot,slice,label,color\n" : "row,slice,label,color,x,y\n";
  return header + lines.map((line) => line.text).join("");
}

// What the next run will find, in words.
function outlook(drawing, hints) {
  const kept = hints.keptIds();
  if (kept.length < 2) return "The next run needs at least two names, so keep a domain or draw another class.";
  const dropped = [...drawing.classes].filter(([id]) => !hints.isKept(id)).map(([, { name }]) => name);
  const sentence = `The next run will look for ${counted(kept.length, "domain")}.`;
  if (dropped.length === 0) return sentence;
  return `${sentence} It will leave out ${dropped.join(", ")}. To keep a domain, choose it and tick the box.`;
}

function offerDownload(data, drawing, hints) {
  byId("download").addEventListener("click", () => {
    const table = new Blob([hintsAsCsv(data, hints)], { type: "text/csv;charset=utf-8" });
    const link = document.createElement("a");
    link.href = URL.createObjectURL(table);
    link.download = byId("command").dataset.file;
    link.click();
    drawing.markSaved();
  });

  const update = () => (byId("outlook").textContent = outlook(drawing, hints));
  drawing.addEventListener("change", update);
  update();

  addEventListener("beforeunload", (event) => {
    if (drawing.isSaved) return;
    event.preventDefault();
    event.returnValue = true; // Older browsers ask only if this is set.
  });
}
