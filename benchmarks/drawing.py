"""The size of the report for many simulated cells, and how smoothly its map moves in Chromium without a GPU."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from playwright.sync_api import Page, sync_playwright

import spotweave as sw

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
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


def frame_times(page: Page) -> str:
    """The frames of two zooms in and out."""
    milliseconds = np.diff(page.evaluate(ZOOM))
    median, slow = np.quantile(milliseconds, [0.5, 0.95])
    return f"{1000 / milliseconds.mean():.0f} frames a second; median {median:.0f} ms, 95% under {slow:.0f} ms"


def lasso_seconds(page: Page) -> float:
    """From letting go of a lasso around a third of the slice until its hints are painted."""
    page.click("[data-tool=lasso]")
    box = page.locator("#stage").bounding_box()
    circle = complex(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    circle += 0.32 * box["height"] * np.exp(2j * np.pi * np.arange(100) / 100)
    page.mouse.move(circle[0].real, circle[0].imag)
    page.mouse.down()
    for point in circle:
        page.mouse.move(point.real, point.imag)
    start = time.perf_counter()
    page.mouse.up()
    page.evaluate(PAINTED)
    return time.perf_counter() - start


def main() -> None:
    """Write the report, open it on two screens, and print the figures."""
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--cells", type=int, default=1_000_000)
    adata = cells(arguments.parse_args().cells)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        start = time.perf_counter()
        path = sw.report(adata, Path(folder) / "report.html")
        print(f"{adata.n_obs:,} cells: {path.stat().st_size / 1e6:.1f} MB in {time.perf_counter() - start:.1f} s")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for screen, (width, height, density) in SCREENS.items():
            page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=density)
            start = time.perf_counter()
            page.goto(f"{path.as_uri()}#domains")
            page.wait_for_selector("body.live")
            print(f"{screen}: opens in {time.perf_counter() - start:.1f} s")
            page.wait_for_timeout(1000)
            print(f"  zoom: {frame_times(page)}")
            print(f"  lasso: {lasso_seconds(page):.2f} s")
            print(f"  zoom with its hints: {frame_times(page)}")
            page.close()


if __name__ == "__main__":
    main()
