"""The tutorials run as they stand, on small stand-ins for their data, and their stored outputs are clean."""

import json
import re
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import spotweave as sw
from spotweave.datasets import simulate

NOTEBOOKS = sorted((Path(__file__).parents[1] / "tutorials").glob("*.ipynb"))
N_SPOTS, N_GENES = 300, 60

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def read_cells(path, kind):
    return [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == kind]


def small_simulation(n_spots=None, **options):
    return simulate(N_SPOTS, n_genes=N_GENES, depth=400, **options)


def stand_in(names, slices=None, *, kind, images=False):
    """Simulated slices under the names that a loader of public data gives them."""
    adata = small_simulation(n_slices=len(names), kind=kind)
    adata.obs["slice"] = adata.obs["slice"].cat.rename_categories(names)
    adata = adata[adata.obs["slice"].isin(np.atleast_1d(slices or names))].copy()
    if images:
        adata.obsm["spatial"] -= adata.obsm["spatial"].min(0) - 100
        scales = {"tissue_lowres_scalef": 190 / adata.obsm["spatial"].max(), "spot_diameter_fullres": 60.0}
        library = {"images": {"lowres": np.random.default_rng(0).random((200, 200, 3), "f4")}, "scalefactors": scales}
        adata.uns["spatial"] = dict.fromkeys(adata.obs["slice"].cat.categories, library)
    return adata


@pytest.fixture
def small_data(monkeypatch, tmp_path):
    find_domains = sw.tl.domains

    def train_briefly(*args, **options):
        if options.get("model", "spectral") != "spectral":
            options["train_kwargs"] = options.get("train_kwargs", {}) | {"max_epochs": 3}
        return find_domains(*args, **options)

    monkeypatch.setattr(sw.tl, "domains", train_briefly)
    monkeypatch.setattr(sw.datasets, "simulate", small_simulation)
    monkeypatch.setattr(sw.datasets, "dlpfc", partial(stand_in, ["151673", "151674"], kind="spots", images=True))
    monkeypatch.setattr(sw.datasets, "baristaseq", partial(stand_in, ["1", "2", "3"], kind="cells"))
    monkeypatch.setattr(sw.datasets, "merfish", partial(stand_in, ["-0.04", "-0.09", "-0.14"], kind="cells"))
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def test_tutorials_are_numbered_one_to_six():
    assert [path.name[:2] for path in NOTEBOOKS] == ["1_", "2_", "3_", "4_", "5_", "6_"]


@each_notebook
def test_code_runs_and_draws_the_stored_pictures(path, small_data, tmp_path):
    names = {}
    plt.close("all")
    for index, cell in enumerate(read_cells(path, "code")):
        exec(compile("".join(cell["source"]), f"{path.name}, code cell {index + 1}", "exec"), names)
        assert len(plt.get_fignums()) == sum("image/png" in output.get("data", ()) for output in cell["outputs"])
        plt.close("all")
    assert not list(tmp_path.iterdir())


@each_notebook
def test_stored_notebook_is_complete_small_and_clean(path):
    code = read_cells(path, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert sum(line.startswith("# ") for cell in read_cells(path, "markdown") for line in cell["source"]) == 1
    assert path.stat().st_size < 400_000
    for output in (output for cell in code for output in cell["outputs"]):
        assert output["output_type"] in ("execute_result", "display_data")
        assert not re.search(r"Warning|/tmp/|/home/|site-packages", "".join(output["data"]["text/plain"]))
