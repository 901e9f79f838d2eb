"""The size of the report for many simulated cells, and how smoothly its map moves in Chromium without a GPU."""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import psutil
from playwright.sync_api import Browser, Page, Playwright, sync_playwright

import spotweave as sw

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
CIRCLE = np.exp(2j * np.pi * np.arange(100) / 100)
SCREENS = {"1280 x 900": (1280, 900, 1), "1440 x 900, fine": (1440, 900, 2)}

# Turns the wheel at every frame, from the whole slice down to single cells and back, and gives each frame's time.
ZOOM = """async () => {
  const stage = document.getElementById("stage");
  const box = stage.getBoundingClientRect();
  const at = { clientX: box.left + 0.45 * box.width, clientY: box.top + 0.45 * box.height, cancelable: true };
  const times = [];
  for (let frame = 0; frame <= 360; frame++) {
    times.push(await new Promise(requestAnimationFrame));
    stage.dispatchEvent(new WheelEvent("wheel", { ...at, deltaY: frame % 180 < 90 ? -24 : 24 }));
  }
  return times;
}"""
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def cells(n_cells: int) -> ad.AnnData:
    """One slice with twelve wavy domains. Rows and confidences are in random order, which is the worst for the size."""
    rng = np.random.default_rng(0)
    xy = rng.random((n_cells, 2))
    height = 12 * xy[:, 1] + np.sin(9 * xy[:, 0]) + np.sin(14 * xy[:, 1]) + rng.normal(0, 0.05, n_cells)
    domains = pd.Categorical(np.floor(height).astype(int) % 12)
    obs = pd.DataFrame({"domain": domains, "domain_confidence": rng.uniform(0.3, 1, n_cells)})
    return ad.AnnData(obs=obs.set_axis(obs.index.astype(str)), obsm={"spatial": xy * 10 * np.sqrt(n_cells)})


def browser_cpu_seconds() -> float:
    """The processor time of all the browser's processes so far. Other work on the machine hardly changes it."""
    return sum(sum(process.cpu_times()[:2]) for process in psutil.Process().children(recursive=True))


def frame_times(page: Page) -> str:
    """The frames of two zooms in and out."""
    before = browser_cpu_seconds()
    milliseconds = np.diff(page.evaluate(ZOOM))
    cpu = 1000 * (browser_cpu_seconds() - before) / len(milliseconds)
    rate = 1000 / milliseconds.mean()
    slow = np.quantile(milliseconds, 0.95)
    return f"{rate:.0f} frames a second, 95% of them within {slow:.0f} ms, for {cpu:.0f} ms of processor time each"


def drag(page: Page, path: np.ndarray) -> None:
    """Press the mouse and move it along complex numbers, which count the map's height from its middle."""
    box = page.locator("#stage").bounding_box()
    points = complex(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) + box["height"] * path
    page.mouse.move(points[0].real, points[0].imag)
    page.mouse.down()
    for point in points:
        page.mouse.move(point.real, point.imag)


def lasso_seconds(page: Page) -> float:
    """From letting go of a lasso around a third of the slice until its hints are painted."""
    page.click("[data-tool=lasso]")
    drag(page, 0.32 * CIRCLE)
    start = time.perf_counter()
    page.mouse.up()
    page.evaluate(PAINTED)
    return time.perf_counter() - start


def launch(playwright: Playwright) -> Browser:
    """The installed Chromium, or the browser that SPOTWEAVE_BROWSER names."""
    executable = shutil.which(os.environ.get("SPOTWEAVE_BROWSER", "chromium"))
    return playwright.chromium.launch(executable_path=executable, args=FLAGS)


def opened(browser: Browser, path: Path, width: int, height: int, density: float) -> Page:
    """A report on a screen of this size, once its map works."""
    page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=density)
    page.goto(f"{path.as_uri()}#domains")
    page.wait_for_selector("body.live")
    return page


def measure(browser: Browser, path: Path, n_cells: int) -> None:
    """Write the report, open it on two screens, and print the figures."""
    adata = cells(n_cells)
    start = time.perf_counter()
    sw.report(adata, path)
    print(f"{n_cells:,} cells: {path.stat().st_size / 1e6:.1f} MB in {time.perf_counter() - start:.1f} s")
    for name, screen in SCREENS.items():
        start = time.perf_counter()
        page = opened(browser, path, *screen)
        print(f"{name}: opens in {time.perf_counter() - start:.1f} s")
        page.wait_for_timeout(1000)
        print(f"  zoom: {frame_times(page)}")
        print(f"  lasso: {lasso_seconds(page):.2f} s")
        print(f"  zoom with its hints: {frame_times(page)}")
        page.close()


def take_screenshot(browser: Browser, path: Path, picture: Path) -> None:
    """Picture the map of a simulated slice, with two renamed domains and a stroke of a new class."""
    adata = sw.datasets.simulate(2500, n_slices=1, depth=40)
    sw.tl.domains(adata, 4)
    page = opened(browser, sw.report(adata, path), 1000, 700, 1)
    buttons = {"Capsule": "#classes [title='0']", "Cortex": "#classes [title='1']", "Nucleus": "#add-class"}
    for name, button in buttons.items():
        page.click(button)
        page.fill("#class-name", name)
        page.keyboard.press("Enter")
    drag(page, 0.04 - 0.1j + 0.05 * CIRCLE[30:90])
    page.mouse.up()
    page.mouse.move(0, 0)
    page.locator("#viewer").screenshot(path=picture)


def main() -> None:
    """Measure the map, or take its picture for the manual."""
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--cells", type=int, default=1_000_000)
    arguments.add_argument("--screenshot", type=Path, help="write the manual's picture here, and measure nothing")
    args = arguments.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = launch(playwright)
        if args.screenshot:
            take_screenshot(browser, Path(folder) / "report.html", args.screenshot)
        else:
            measure(browser, Path(folder) / "report.html", args.cells)


if __name__ == "__main__":
    main()
