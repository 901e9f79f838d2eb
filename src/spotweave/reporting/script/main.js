// Joins the parts. If any of this fails, as in a very old browser, the page keeps its pictures.

async function main() {
  const data = await readData();
  const figures = document.querySelectorAll(".of-domains figure");
  for (const [index, map] of data.maps.entries()) {
    map.tiles = new Tiles(data.spots, map);
    // The page holds each tissue image once, in the picture of its slice.
    map.image = figures[index]?.querySelector(".tissue")?.src;
  }
  const drawing = new Drawing(data);
  const hints = new Hints(data, drawing);
  const stage = new Stage(data, drawing);
  const toolbar = new Toolbar(stage);
  const classList = new ClassList(stage, hints, toolbar);
  new Marks(stage);
  new Gestures(stage, toolbar, classList);
  offerDownload(data, drawing, hints);
  document.body.classList.add("live");
}

main();
