"""The report's map in a real browser, with real mouse, touch and key events."""

import io
import os
import shlex
import shutil
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import spotweave as sw
from spotweave.cli import main
from spotweave.reporting import _viewer

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
HOSTILE = '=1+1,"</script><img src=x onerror=alert(1)>;@é {{7*7}}'
RED, GREEN, BLUE = (255, 0, 0), (0, 128, 0), (0, 0, 255)


@pytest.fixture(scope="module")
def browser():
    named = os.environ.get("SPOTWEAVE_BROWSER")
    names = [named] if named else ["chromium", "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None and named:
        pytest.fail(f"SPOTWEAVE_BROWSER names {named}, which was not found.")
    if path is None:
        pytest.skip("There is no browser. Install Chromium, or give the path of Chrome in SPOTWEAVE_BROWSER.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


class Report:
    """An open report. Places are in the data's coordinates, and hold while the whole slice is in view."""

    def __init__(self, page, folder):
        self.page = page
        self.folder = folder

    def point(self, place):
        maps = self.page.evaluate("JSON.parse(document.getElementById('viewer-data').textContent).maps")
        shown = maps[self.page.locator("#map-choice").evaluate("menu => menu.selectedIndex")]
        frame = shown["corner"] + shown["step"] * np.reshape(shown["frame"], (2, 2))
        self.page.locator("#stage").scroll_into_view_if_needed()
        box = self.page.locator("#stage").bounding_box()
        size = np.array([box["width"], box["height"]])
        scale = min(size / np.ptp(frame, axis=0))
        return ([box["x"], box["y"]] + size / 2 + (place - frame.mean(0)) * scale).tolist()

    def drag(self, *places, button="left"):
        points = self.point(np.array(places))
        self.page.mouse.move(*points[0])
        self.page.mouse.down(button=button)
        for point in points[1:]:
            self.page.mouse.move(*point, steps=2)
        self.page.mouse.up(button=button)

    def draw(self, tool, *places):
        self.page.get_by_role("button", name=tool, exact=True).click()
        self.drag(*places)

    def choose(self, name):
        self.page.locator("#classes").get_by_title(name, exact=True).click()

    def type_name(self, name):
        self.page.fill("#class-name", name)
        self.page.keyboard.press("Enter")

    def rename(self, old, new):
        self.choose(old)
        self.type_name(new)

    def add(self, name):
        self.page.click("#add-class")
        self.type_name(name)

    def download(self):
        with self.page.expect_download() as event:
            self.page.click("#download")
        path = self.folder / event.value.suggested_filename
        event.value.save_as(path)
        return pd.read_csv(path, dtype={"spot": str, "slice": str, "label": str}, keep_default_na=False)

    def spots_of(self, label):
        return set(self.download().query("label == @label")["spot"])

    def color_at(self, point):
        self.page.evaluate("() => new Promise(requestAnimationFrame)")
        return Image.open(io.BytesIO(self.page.screenshot())).convert("RGB").getpixel(tuple(map(round, point)))

    def spot_at(self, point):
        self.page.mouse.move(*point)
        return self.page.inner_text("#status").split(" · ")[0]

    def touch(self, *moments):
        """Put fingers on the points of the first moment, move them through the others, and lift them."""
        session = self.page.context.new_cdp_session(self.page)
        kinds = ["touchStart", *["touchMove"] * (len(moments) - 1), "touchEnd"]
        for kind, points in zip(kinds, [*moments, []], strict=True):
            fingers = [{"id": finger, "x": x, "y": y} for finger, (x, y) in enumerate(points)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of some data, or a page. It must raise no error and request nothing."""
    faults = []
    contexts = []

    def open_report(data, **options):
        path = data if isinstance(data, Path) else sw.report(data, tmp_path / "report.html", overwrite=True)
        contexts.append(browser.new_context(viewport={"width": 1200, "height": 900}, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
        page.goto(f"{path.as_uri()}#domains")
        if options.get("java_script_enabled", True):
            page.wait_for_selector("body.live")
        return Report(page, path.parent)

    yield open_report
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def grid():
    """Slices a and b of 30 by 30 spots that are named like a_4_7, in a red, a green and a blue upright domain."""
    x, y = np.tile(np.mgrid[:30, :30].reshape(2, -1), 2)
    obs = pd.DataFrame({"slice": np.repeat(["a", "b"], 900), "domain": x // 10}).astype("category")
    obs["domain_confidence"] = np.where((obs["slice"] == "b") & (np.hypot(x - 24, y - 6) < 3), 0.35, 0.95)
    obs.index = [f"{name}_{i}_{j}" for name, i, j in zip(obs["slice"], x, y, strict=True)]
    obs["domain"] = obs["domain"].cat.rename_categories(str)
    spatial = np.column_stack([x, y]).astype(float)
    return ad.AnnData(obs=obs, obsm={"spatial": spatial}, uns={"domain_colors": ["red", "green", "blue"]})


def block(name, xs, ys):
    return {f"{name}_{x}_{y}" for x in xs for y in ys}


def run(command):
    result = CliRunner().invoke(main, shlex.split(command)[1:])
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("most_named", [10**6, 10], ids=["by name", "by row"])
def test_draw_download_run_again_and_find_the_names(show, tmp_path, monkeypatch, most_named):
    monkeypatch.setattr(_viewer, "_MOST_NAMED", most_named)
    monkeypatch.chdir(tmp_path)
    adata = sw.datasets.simulate(700, n_genes=60, n_domains=4, depth=400)
    adata.write_h5ad("in.h5ad")
    run("spotweave run in.h5ad -k 4 --out first")
    before = sw.read("first/result.h5ad").obs["domain"]
    is_first = adata.obs["slice"] == adata.obs["slice"].iloc[0]
    spacing = sw.graph.spot_spacing(adata.obsm["spatial"][is_first])

    def heart_of(domain):
        inside = adata.obsm["spatial"][is_first & (before == domain)]
        outside = adata.obsm["spatial"][is_first & (before != domain)]
        return inside[np.linalg.norm(inside[:, None] - outside, axis=2).min(1).argmax()]

    report = show(tmp_path / "first" / "report.html")
    report.add("Tumour")
    report.page.fill("#class-color", "#123456")
    report.draw("Brush", heart_of("0") - spacing, heart_of("0") + spacing)
    report.draw("Brush", heart_of("3") - spacing, heart_of("3") + spacing)
    report.page.keyboard.press("Control+z")
    report.add("=Stroma, é")
    report.draw("Lasso", *heart_of("1") + 2 * spacing * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]))
    report.rename("2", "Necrosis")
    report.download()

    monkeypatch.chdir("first")
    run(report.page.inner_text("#command"))
    result = sw.read("guided/result.h5ad")
    after = result.obs["domain"]
    names = {"0": "Tumour", "1": "=Stroma, é", "2": "Necrosis", "3": "3"}
    assert set(after) == set(names.values())
    assert (after.astype(str) == before.map(names).astype(str)).groupby(before, observed=True).mean().min() > 0.8
    assert dict(zip(after.cat.categories, result.uns["domain_colors"], strict=True))["Tumour"] == "#123456"

    # The next report goes on from these hints, and its own command and code work too.
    again = show(tmp_path / "first" / "guided" / "report.html")
    pd.testing.assert_frame_equal(again.download(), report.download(), check_like=True)
    again.rename("3", "Fat")
    again.download()
    monkeypatch.chdir("guided")
    run(again.page.inner_text("#command"))
    exec(again.page.text_content("#code"), {"sw": sw, "adata": result})
    for found in (result, sw.read("guided/result.h5ad")):
        assert set(found.obs["domain"]) == {"Tumour", "=Stroma, é", "Necrosis", "Fat"}


def test_brush_lasso_and_eraser_take_exactly_their_spots_and_are_undone(show, grid):
    report = show(grid)
    report.add("Vessel")
    report.draw("Brush", (2, 5), (8, 5))
    stroke = block("a", range(2, 9), [5])
    report.page.select_option("#map-choice", "b")
    # The lasso goes on beyond its start, and so around one corner twice.
    report.draw("Lasso", (1.5, 1.5), (5.5, 1.5), (5.5, 4.5), (1.5, 4.5), (1.5, 1.5), (4, 1.5), (4, 3.5))
    area = block("b", range(2, 6), range(2, 5))
    report.draw("Eraser", (3, 3))
    assert report.spots_of("Vessel") == stroke | area - {"b_3_3"}
    report.page.click("#undo")
    assert report.spots_of("Vessel") == stroke | area
    report.page.keyboard.press("Control+z")
    assert report.spots_of("Vessel") == stroke
    report.page.keyboard.press("Control+Shift+z")
    assert report.spots_of("Vessel") == stroke | area
    report.page.get_by_role("button", name="Delete this class").click()
    expect(report.page.locator("#redo")).to_be_disabled()
    assert set(report.download()["label"]) == {"0", "1", "2"}


def test_a_renamed_domain_and_the_untouched_ones_reach_the_download(show, grid):
    report = show(grid)
    report.rename("1", "Cortex")
    table = report.download()
    assert list(table.columns) == ["spot", "slice", "label", "color"]
    assert list(table["label"]) == list(grid.obs["domain"][table["spot"]].map({"0": "0", "1": "Cortex", "2": "2"}))
    assert list(table["slice"]) == list(grid.obs["slice"][table["spot"]])
    assert table.value_counts(["label", "color"]).to_dict() == dict.fromkeys(
        [("0", "#ff0000"), ("Cortex", "#008000"), ("2", "#0000ff")], 60
    )

    report.rename("2", "Cortex")
    assert report.color_at(report.point((25, 20))) == GREEN
    assert report.download()["label"].value_counts().to_dict() == {"Cortex": 120, "0": 60}
    report.page.click("#undo")
    report.rename("0", "  ")
    pd.testing.assert_frame_equal(report.download(), table)


def test_a_numbered_domain_gives_way_to_a_new_class_unless_it_is_kept(show, grid):
    report = show(grid)
    report.add("Tumour")
    report.draw("Brush", (3, 5), (10, 5))  # It slips into domain 1.
    assert set(report.download()["label"]) == {"Tumour", "1", "2"}
    expect(report.page.locator("#outlook")).to_contain_text("3 domains. It will leave out 0.")

    report.choose("0")
    report.page.check("#class-kept")
    kept = report.spots_of("0")
    assert len(kept) > 40
    assert not kept & block("a", range(10), range(3, 8))

    report.choose("2")
    report.draw("Brush", (19, 10), (19, 25))  # This moves a border, and replaces nothing.
    assert set(report.download()["label"]) == {"Tumour", "0", "1", "2"}


def test_the_view_zooms_and_moves_by_wheel_drag_buttons_and_keys(show, grid):
    report = show(grid)
    page = report.page
    page.wait_for_timeout(400)  # The wheel goes on scrolling a page that has just scrolled.
    point, neighbour = report.point(np.array([(10, 10), (11, 10)]))
    assert (report.spot_at(neighbour), report.spot_at(point)) == ("a_11_10", "a_10_10")
    for _ in range(5):
        page.mouse.wheel(0, -200)
    assert (report.color_at(point), report.spot_at(neighbour)) == (GREEN, "a_10_10")

    page.click("#zoom-fit")
    report.drag((5, 10), (10, 10))
    assert (report.spot_at(point), report.color_at(point)) == ("a_5_10", RED)
    page.keyboard.press("0")
    page.keyboard.press("b")
    report.drag((25, 10), (10, 10), button="right")
    assert report.spot_at(point) == "a_25_10"
    expect(page.locator("#undo")).to_be_disabled()

    page.keyboard.press("0")
    page.keyboard.press("+")
    assert report.spot_at(report.point((10.5, 10.5))) == "a_12_12"
    page.click("#zoom-out")
    page.focus("#stage")
    page.keyboard.press("ArrowRight")
    assert report.spot_at([point[0] - 60, point[1]]) == "a_10_10"


def test_one_finger_draws_and_two_zoom(show, grid):
    report = show(grid, has_touch=True)
    report.add("Vessel")
    report.touch([report.point((2, 5))], [report.point((5, 5))], [report.point((8, 5))])
    fingers = [report.point(np.array([(10 - spread, 15), (10 + spread, 15)])) for spread in (2, 3, 4)]
    report.touch(*fingers)
    assert report.spot_at(report.point((20, 15))) == "a_15_15"
    assert report.spots_of("Vessel") == block("a", range(2, 9), [5])


def test_colours_follow_the_layer_the_opacity_and_the_domain_shown_alone(show, grid):
    image = np.zeros((400, 400, 3))
    image[:, 145:] = 1
    grid.obsm["spatial"] += 5
    grid.uns["spatial"] = {"a": {"images": {"lowres": image}, "scalefactors": {"tissue_lowres_scalef": 10}}}
    report = show(grid)
    left, right = report.point(np.array([(14, 20), (15, 20)]))
    assert (report.color_at(left), report.color_at(right)) == (RED, GREEN)
    report.drag((15, 20))
    report.page.click("#class-alone")
    assert min(report.color_at(left)) > 220 and report.color_at(right) == GREEN
    report.page.click("[data-layer=confidence]")
    assert report.color_at(left) == (253, 231, 37)
    report.page.fill("#opacity", "0")
    assert max(report.color_at(left)) < 10 and min(report.color_at(right)) > 245


def test_a_mark_leads_to_its_place_and_is_ticked_off(show, grid):
    report = show(grid)
    mark = report.page.locator("#marks button")
    mark.click()
    expect(report.page.locator("#rings text")).to_have_text("A")
    report.add("Cyst")
    report.page.keyboard.press("Enter")
    expect(mark).to_have_text("✓")
    assert report.spots_of("Cyst") <= block("b", range(23, 26), range(5, 8))


def test_only_unsaved_drawing_warns_on_leaving(show, grid):
    report = show(grid)
    dialogs = []
    report.page.on("dialog", lambda dialog: (dialogs.append(dialog.type), dialog.accept()))
    for saves, expected in [(True, []), (False, ["beforeunload"])]:
        report.draw("Brush", (15, 15))
        if saves:
            report.download()
        report.page.reload()
        assert dialogs == expected


def test_names_stay_text_in_the_page_and_in_a_spreadsheet(show, grid, tmp_path):
    grid.obs_names = HOSTILE + "\t" + grid.obs_names
    for key in ("slice", "domain"):
        grid.obs[key] = grid.obs[key].cat.rename_categories(lambda name: HOSTILE + name)
    report = show(grid)
    report.rename(HOSTILE + "0", "-" + HOSTILE)
    report.rename(HOSTILE + "1", "-0.5")
    report.spot_at(report.point((3, 3)))
    expect(report.page.locator("#status")).to_contain_text(f"a_3_3 · domain -{HOSTILE}")
    assert report.page.locator("img[src=x]").count() == 0

    table = report.download()
    labels = grid.obs["domain"].cat.rename_categories(["-" + HOSTILE, "-0.5", HOSTILE + "2"])
    every_spot = pd.DataFrame({"spot": grid.obs_names, "slice": grid.obs["slice"], "label": labels})
    sw.io.write_csv(every_spot, tmp_path / "all.csv")
    assert len(table.merge(pd.read_csv(tmp_path / "all.csv", dtype=str))) == len(table) == 180
    read_back = sw.tl.regions(grid, tmp_path / "hints.csv").dropna()
    assert len(read_back) == 180
    assert list(read_back) == list(labels[read_back.index])


def test_spots_whose_names_repeat_are_given_by_row_and_place(show, grid, tmp_path):
    grid = grid[grid.obs["slice"] == "b"][::-1].copy()
    del grid.obs["slice"]
    grid.obs_names = ["twin"] * 900
    grid.obsm["spatial"] = grid.obsm["spatial"] * 0.013 - 7
    table = show(grid).download()
    assert list(table.columns) == ["row", "slice", "label", "color", "x", "y"]
    assert set(table["slice"]) == {""}
    assert list(table["label"]) == list(grid.obs["domain"].iloc[table["row"]])
    assert np.abs(table[["x", "y"]].to_numpy() - grid.obsm["spatial"][table["row"]]).max() < 29 * 0.013 / 60_000
    assert sw.tl.regions(grid, tmp_path / "hints.csv").count() == len(table)


def test_pictures_stand_in_on_paper_and_without_scripts(show, grid):
    printed = show(grid).page
    expect(printed.locator("img.confidence:visible")).to_have_count(0)
    printed.emulate_media(media="print")
    for page in (printed, show(grid, java_script_enabled=False).page):
        expect(page.locator("img.domains:visible, img.confidence:visible")).to_have_count(4)
        expect(page.locator("#domains .legend")).to_be_visible()
        expect(page.locator("button:visible")).to_have_count(0)
