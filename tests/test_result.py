"""Results that users have edited, reordered or cut down."""

from io import StringIO

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import spotweave as sw
from spotweave.result import Result


@pytest.fixture(scope="module")
def found():
    adata = sw.datasets.simulate(400, n_slices=1, n_genes=60, n_domains=4, depth=200)
    sw.tl.domains(adata, 4)
    return adata


@pytest.fixture
def adata(found):
    return found.copy()


def draw_over(adata, name, mask):
    adata.obs["domain"] = adata.obs["domain"].astype(str).mask(mask, name)
    return np.asarray(mask)


@pytest.mark.parametrize(
    ("name", "share"), [("1", 0.1), ("1", 1), ("tumour", 0.1), ("tumour", 0.7)], ids=["moved", "merged", "new", "most"]
)
def test_edited_spots_lose_their_confidence_and_no_others_do(adata, found, name, share):
    edited = draw_over(adata, name, (adata.obs["domain"] == "2") & (np.random.default_rng(0).random(400) < share))
    result = Result.read(adata, "domain")
    np.testing.assert_array_equal(result.confidence, found.obs["domain_confidence"].mask(edited))
    np.testing.assert_array_equal(result.probabilities.argmax(1), result.labels.codes)
    assert (result.probabilities[edited].max(1) == 1).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda labels: labels.cat.rename_categories(list("abcd")),
        lambda labels: labels.cat.rename_categories(["1", "0", "3", "2"]),
        lambda labels: labels.cat.reorder_categories(["3", "1", "0", "2"]),
        lambda labels: labels.astype(int),
    ],
    ids=["renamed", "swapped names", "reordered", "numbers"],
)
def test_renaming_and_reordering_are_no_edits(adata, found, change):
    adata.obs["domain"] = change(adata.obs["domain"])
    result = Result.read(adata, "domain")
    np.testing.assert_array_equal(result.confidence, found.obs["domain_confidence"])
    np.testing.assert_allclose(result.probabilities[np.arange(400), result.labels.codes], result.confidence, 1e-5)


def test_domains_that_were_merged_by_hand_can_be_named(adata, found):
    moved = draw_over(adata, "0", adata.obs["domain"] == "1")
    sw.tl.relabel(adata, {"0": "cortex"})
    assert (adata.obs["domain"] == "cortex").equals(found.obs["domain"].isin(["0", "1"]))
    assert np.array_equal(np.isnan(Result.read(adata, "domain").confidence), moved)


def test_a_subset_that_loses_a_domain_keeps_its_confidence(found):
    subset = found[found.obs["domain"] != "1"].copy()
    np.testing.assert_array_equal(Result.read(subset, "domain").confidence, subset.obs["domain_confidence"])


def test_the_map_the_report_and_relabel_show_no_confidence_for_edited_spots(adata, found, notices, tmp_path):
    edited = draw_over(adata, "tumour", adata.obsm["spatial"][:, 0] > np.quantile(adata.obsm["spatial"][:, 0], 0.9))
    ax = sw.pl.confidence(adata)
    shown = np.ma.concatenate([dots.get_array() for dots in ax.collections if dots.get_array() is not None])
    plt.close("all")
    assert np.isfinite(shown.filled(np.nan)).sum() == 360 and "40 spots are grey" in notices()[0]

    page = sw.report(adata, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "The labels of 40 spots were edited by hand" in page
    assert f"<dd>{found.obs['domain_confidence'][~edited].mean():.2f}</dd>" in page

    sw.tl.relabel(adata, {"tumour": "cancer"})
    assert adata.obs["domain_confidence"].isna().equals(pd.Series(edited, adata.obs_names))


@pytest.mark.parametrize("slot", ["obs", "obsm"])
def test_the_users_own_entry_under_one_of_our_names_is_not_replaced(adata, slot):
    key = "niche_confidence" if slot == "obs" else "niche_probabilities"
    getattr(adata, slot)[key] = np.zeros(400) if slot == "obs" else np.zeros((400, 2))
    with pytest.raises(ValueError, match=f"{key}.*not replaced"):
        sw.tl.domains(adata, 3, key_added="niche")


def test_the_report_draws_each_depth_on_its_own(adata, tmp_path):
    adata.obsm["spatial"] = np.column_stack([adata.obsm["spatial"], 500 * (np.arange(400) % 2)])
    page = sw.report(adata, tmp_path / "report.html").read_text(encoding="utf-8")
    for depth in (0, 500):
        assert f'<b>slice_0, z = {depth}</b> <span class="static">· 200 spots' in page


def test_our_own_results_are_replaced_after_a_join_or_a_trip_through_a_table(adata, found):
    sw.tl.domains(adata, 2)
    joined = ad.concat({"a": adata, "b": found}, label="slice", join="outer", index_unique="-")
    sw.tl.domains(joined, 3)
    restored = ad.AnnData(
        found.X, obs=pd.read_csv(StringIO(found.obs.to_csv())), obsm={"spatial": found.obsm["spatial"]}
    )
    sw.tl.domains(restored, 3)
    assert joined.obs["domain"].nunique() == restored.obs["domain"].nunique() == 3


def test_relabel_keeps_the_users_notes_and_their_own_column_of_confidence(adata):
    adata.uns["domain"]["note"] = "checked"
    adata.obs["annotation_confidence"] = "low"
    sw.tl.relabel(adata, {"0": "a"})
    sw.tl.relabel(adata, {"region_0": "a"}, "annotation")
    assert adata.uns["domain"]["note"] == "checked" and set(adata.obs["annotation_confidence"]) == {"low"}
