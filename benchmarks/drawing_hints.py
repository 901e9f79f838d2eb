"""What the report's download does to real tissue, and whether its marks lie where the domains are wrong.

kept     ARI between the first run and a second one with the download of a page on which nothing was drawn
strokes  ARI against the annotation with three strokes in each true domain, alone and as the page downloads them
wrong    The share of spots in the wrong domain, among all spots and within the marks
"""

import json
import sys
import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import Case, errors, parser, read_cases, score
from drawing import launch, opened
from playwright.sync_api import Browser, sync_playwright

import spotweave as sw


def download(browser: Browser, adata: ad.AnnData, folder: Path) -> tuple[pd.Series, dict]:
    """The hints that the report of these data saves, and the data of its map."""
    page = opened(browser, sw.report(adata, folder / "report.html", overwrite=True), 1280, 900, 1)
    with page.expect_download() as event:
        page.click("#download")
    event.value.save_as(folder / "hints.csv")
    viewer = json.loads(page.text_content("#viewer-data"))
    page.close()
    return sw.tl.regions(adata.copy(), folder / "hints.csv"), viewer


def guided(case: Case, hints: pd.Series) -> pd.Series:
    """The domains with these hints."""
    adata = case.adata.copy()
    adata.obs["hint"] = hints
    sw.tl.domains(adata, labels_key="hint", slice_key="slice")
    return adata.obs["domain"]


def within_marks(adata: ad.AnnData, viewer: dict) -> np.ndarray:
    """Which spots lie in a ring."""
    found = np.zeros(adata.n_obs, bool)
    for mark in viewer["marks"]:
        panel = viewer["maps"][mark["map"]]
        steps = (adata.obsm["spatial"][:, :2] - panel["corner"]) / panel["step"]
        is_near = np.linalg.norm(steps - (mark["x"], mark["y"]), axis=1) <= mark["radius"]
        found |= is_near & (adata.obs["slice"] == panel["slice"]).to_numpy()
    return found


def measure(browser: Browser, case: Case, folder: Path) -> dict[str, float]:
    """One row of the table."""
    import trials

    adata = case.adata.copy()
    sw.tl.domains(adata, case.k, slice_key="slice")
    first = adata.obs["domain"]
    untouched, viewer = download(browser, adata, folder)
    is_wrong = pd.Series(errors(case.truth, first), first.index).where(case.truth.notna()).astype(float)

    adata.obs["annotation"] = case.truth
    strokes = trials.strokes(adata).obs["hint"].cat.rename_categories("drawn {}".format)
    # Earlier hints under new names open in the page just as if they had been drawn there.
    adata.obs["strokes"] = strokes
    adata.uns["domain"]["params"]["labels_key"] = "strokes"
    downloaded, _ = download(browser, adata, folder)
    truth = case.truth.where(strokes.isna())
    return {
        "kept": score(first, guided(case, untouched)),
        "no hints": score(truth, first),
        "strokes alone": score(truth, guided(case, strokes)),
        "strokes downloaded": score(truth, guided(case, downloaded)),
        "wrong": is_wrong.mean(),
        "wrong in marks": is_wrong[within_marks(adata, viewer)].mean(),
    }


def main() -> None:
    """Print a row for each single slice of the core panel, and their mean."""
    args = parser(__doc__).parse_args()
    # trials.py lies beside the data folder.
    sys.path.append(str(args.data.resolve().parent))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = launch(playwright)
        rows = {case.name: measure(browser, case, Path(folder)) for case in read_cases(args.data) if not case.joint}
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
