"""Regions in and out on the command line."""

from pathlib import Path

import anndata as ad
import pandas as pd
import pytest
from click.testing import CliRunner

import spotweave as sw
from spotweave.cli import main

SAMPLE = sw.datasets.simulate(300, n_genes=40, n_domains=3, depth=300)
NAMES = ["=cortex", "nucleus", "white matter"]
TRUTH = SAMPLE.obs["annotation"].cat.rename_categories(NAMES)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SAMPLE.copy().write_h5ad("in.h5ad")
    hints = (
        pd.DataFrame({"slice": SAMPLE.obs["slice"], "label": TRUTH})
        .groupby("label", observed=True)
        .sample(10, random_state=0)
    )
    hints["color"] = hints["label"].cat.rename_categories(["#110000", "#002200", "#000033"])
    sw.io.write_csv(hints.rename_axis("spot").reset_index(), Path("hints.csv"))


def spotweave(command, *, fails=False):
    result = CliRunner().invoke(main, command)
    assert (result.exit_code != 0) == fails, result.output
    return result.output


def test_hints_name_the_domains_and_an_export_guides_the_next_run():
    assert "3 domains" in spotweave("run in.h5ad --labels hints.csv --out first --no-report")
    first = ad.read_h5ad("first/result.h5ad")
    assert (first.obs["domain"].astype(str) == TRUTH.astype(str)).mean() > 0.85
    assert list(first.uns["domain_colors"]) == ["#110000", "#002200", "#000033"]

    assert "The 2 files are in shapes" in spotweave("export first --to qupath --out shapes")
    assert "--overwrite" in spotweave("export first --to qupath --out shapes", fails=True)
    spotweave("export first --to qupath --out shapes --min-size 3 --overwrite")
    spotweave("run first/result.h5ad --labels shapes --out second --no-report")
    assert (ad.read_h5ad("second/result.h5ad").obs["domain"] == first.obs["domain"]).mean() > 0.95

    name = SAMPLE.obs["slice"].iloc[0]
    Path(f"shapes/{name}.geojson").rename("mine.geojson")
    assert f"--labels {name}=mine.geojson" in spotweave("run in.h5ad --labels mine.geojson --out third", fails=True)
    assert "4 domains" in spotweave(f"run in.h5ad --labels {name}=mine.geojson -k 4 --out third --no-report")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run in.h5ad --labels nowhere.csv", "does not exist"),
        ("run in.h5ad --labels other.csv", "misses the tissue"),
        ("run in.h5ad --labels B7=hints.csv", "no slice 'B7'"),
        ("run in.h5ad --labels B7=hints.csv --labels hints.csv", "a slice for none"),
        ("run in.h5ad --labels hints.csv --labels-column kind", "--labels-column"),
        ("run in.h5ad -k 3 --pixel-size 2", "need --labels"),
        ("export in.h5ad --to loupe", "no column 'domain'"),
        ("export in.h5ad --to loupe --key annotation --pixel-size 2", "--to qupath"),
    ],
)
def test_a_mistake_stops_the_command_before_any_work(command, message, monkeypatch):
    Path("other.csv").write_text("cell_id,group\naaaaaaaa-1,x\n")
    monkeypatch.setattr(sw.tl, "domains", None)
    assert message in spotweave(f"{command} --out out", fails=True)
    assert not Path("out").exists()


def test_measure_writes_what_the_functions_return():
    command = "measure in.h5ad --key annotation --out sizes --border region_1 --through region_0 --through region_1"
    assert "patches" in spotweave(command)
    adata = SAMPLE.copy()
    assert list(pd.read_csv("sizes/patches.csv")["n_spots"]) == list(sw.tl.patches(adata, "annotation")["n_spots"])
    spots = pd.read_csv("sizes/spots.csv", index_col="spot")
    distances = sw.tl.border_distance(adata, "region_1", "annotation")
    assert list(spots["distance to region_1"]) == pytest.approx(list(distances), rel=1e-5)
    genes = sw.tl.gradient(adata, ["region_0", "region_1"], "annotation")
    assert list(pd.read_csv("sizes/gradient_genes.csv")["gene"]) == list(genes.index)
    assert list(spots["depth"].notna()) == list(adata.obs["annotation"] != "region_2")

    Path("sizes/spots.csv").write_text("mine")
    spotweave(f"{command} --overwrite", fails=True)
    assert Path("sizes/spots.csv").read_text() == "mine"
    assert "cortex" in spotweave("measure in.h5ad --key annotation --out other --border cortex", fails=True)
    assert not Path("other").exists()
