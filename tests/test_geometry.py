"""Patches, outlines, distances and depths."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import ndimage, stats

import spotweave as sw
from spotweave.geometry import _bins, _triangles


def tissue(xy, labels, **columns):
    obs = pd.DataFrame({"domain": pd.Categorical(labels), **columns}).rename(index=str)
    return ad.AnnData(obs=obs, obsm={"spatial": np.asarray(xy, float)})


def grid(width=40, height=40):
    return np.indices((width, height)).reshape(2, -1).T.astype(float)


def disc(xy, centre, radius):
    return np.linalg.norm(xy - centre, axis=1) < radius


def blobs(seed, n_labels=3, side=40, smoothness=2):
    fields = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(n_labels, side, side)), (0, smoothness, smoothness)
    )
    return fields.argmax(0)


def assert_sound(adata):
    """The polygons are valid, do not overlap, and each holds exactly its own spots."""
    shapes = sw.tl.outlines(adata)
    sw.tl.patches(adata)
    polygons = shapes.geometry.to_numpy()
    assert shapely.is_valid(polygons).all()
    assert shapely.union_all(polygons).area == pytest.approx(shapely.area(polygons).sum())
    patch, spot = shapely.STRtree(shapely.points(adata.obsm["spatial"])).query(polygons, "contains")
    assert sorted(spot) == list(np.flatnonzero(adata.obs["domain"].notna()))
    assert list(adata.obs["domain_patch"].iloc[spot]) == list(patch)
    assert list(adata.obs["domain"].iloc[spot].astype(str)) == list(shapes["domain"].iloc[patch])
    return shapes


@pytest.mark.parametrize("seed", range(24))
def test_outlines_are_sound_for_any_spots_and_labels(seed):
    rng = np.random.default_rng(seed)
    n_spots = [1, 2, 3, 30, 300, 600][seed % 6]
    square = grid(30, 30)[rng.choice(900, n_spots, replace=False)]
    layouts = [
        square,
        square @ [[1, 0], [0.5, 0.866]],
        rng.normal(size=(n_spots, 2)) ** 3,
        np.arange(n_spots)[:, None] * [1, 2],
    ]
    xy = layouts[seed // 6] * 10.0 ** rng.integers(-3, 4) + rng.choice([0, 1e4])
    labels = rng.choice(["a", "b", "c", None], n_spots)
    labels[0] = "a"
    assert_sound(tissue(xy, labels))


@pytest.mark.parametrize("seed", range(3))
def test_patches_of_a_hexagonal_grid_are_those_of_a_flood_fill(seed):
    image = blobs(seed, smoothness=1)
    adata = tissue(grid() @ [[1, 0], [0.5, np.sqrt(0.75)]], image.ravel())
    table = sw.tl.patches(adata)
    for label in range(3):
        filled, _ = ndimage.label(image == label, [[0, 1, 1], [1, 1, 1], [1, 1, 0]])
        expected = sorted(np.bincount(filled.ravel())[1:], reverse=True)
        assert list(table.loc[table["domain"] == str(label), "n_spots"]) == expected


def test_rings_holes_and_islands_are_measured():
    xy = grid(60, 40)
    xy = xy[~disc(xy, (38, 30), 4) & ((xy[:, 0] < 50) | (xy[:, 0] > 54))]
    bar = (abs(xy[:, 0] - 36.5) < 8) & (abs(xy[:, 1] - 10.5) < 2)
    adata = tissue(xy, np.select([disc(xy, (15, 20), 6), disc(xy, (15, 20), 10), bar], ["core", "ring", "bar"], "rest"))
    assert_sound(adata)
    table = sw.tl.patches(adata)
    assert list(table["domain"]) == ["bar", "core", "rest", "rest", "ring"]
    assert list(table["n_holes"]) == [0, 0, 3, 0, 1]
    assert list(table["at_edge"]) == [False, False, True, True, False]
    assert list(table["neighbors"]) == [[2], [4], [4, 0], [], [2, 1]]
    assert table.loc[4, "neighbor_domains"] == ["rest", "core"]
    assert np.allclose(table["area"], table["n_spots"], rtol=0.02)
    assert np.allclose(table.loc[1, ["x", "y"]].astype(float), [15, 20], atol=0.05)
    assert table.loc[0, "elongation"] == pytest.approx(4, 0.02)
    assert table.loc[1, "circularity"] > 0.8 > table.loc[0, "circularity"]


def test_loose_tissue_is_whole_and_borders_on_dense_tissue():
    dense = grid(40, 40)
    loose = 4 * grid(10, 10) + [42, 1]
    table = sw.tl.patches(tissue(np.vstack([dense, loose]), ["dense"] * 1600 + ["loose"] * 100))
    assert list(table["neighbors"]) == [[1], [0]]


def test_neither_the_order_of_rows_nor_the_unit_nor_thinning_matters(monkeypatch):
    rng = np.random.default_rng(0)
    xy = grid(90, 90) + rng.uniform(-0.4, 0.4, (8100, 2))
    adata = tissue(xy, blobs(0, side=90, smoothness=8).ravel())[~disc(xy, (40, 40), 8)].copy()
    expected = sw.tl.patches(adata)
    other = adata[rng.permutation(adata.n_obs)].copy()
    other.obsm["spatial"] = other.obsm["spatial"] * 100 - 5000
    assert np.allclose(sw.tl.patches(other)["area"], 1e4 * expected["area"], rtol=0.01)
    monkeypatch.setattr(_bins, "_FEWEST_TO_THIN", 0)
    thinned = assert_sound(adata)
    assert list(thinned["n_spots"]) == list(expected["n_spots"])
    assert np.allclose(thinned.area, expected["area"], rtol=1e-3)


@pytest.mark.parametrize("jitter", [0, 0.4, 5])
def test_tiles_give_the_triangles_of_the_whole(jitter, monkeypatch):
    xy = grid(60, 60) + np.random.default_rng(0).normal(0, jitter, (3600, 2))
    points = _triangles.framed(xy[~disc(xy, (20, 20), 12)], 1)
    whole = _triangles.triangulate(points)
    monkeypatch.setattr(_triangles, "_TILE", 200)
    tiled = _triangles.triangulate(points)
    assert not np.array_equal(tiled.triangles, whole.triangles)
    assert set(map(frozenset, tiled.triangles)) == set(map(frozenset, whole.triangles))
    assert_sound(tissue(xy, blobs(0, side=60).ravel()))
    # The tiles cannot place twins, and the whole is triangulated instead.
    assert len(set(_triangles.triangulate(np.vstack([points[:9], points])).stand_ins)) == len(points)


def test_slices_sections_and_piles_are_kept_apart():
    xy = np.tile(grid(15, 15), (2, 1))
    side_by_side = tissue(xy, ["a"] * 450, slice=np.repeat(["s1", "s2"], 225))
    assert list(sw.tl.patches(side_by_side)["slice"]) == ["s1", "s2"]
    stacked = tissue(np.column_stack([xy, np.repeat([0, 30], 225)]), ["a"] * 450)
    assert list(sw.tl.patches(stacked)["slice"]) == ["z = 0", "z = 30"]
    assert list(sw.tl.patches(tissue(xy, ["a"] * 450))["n_spots"]) == [450]


def speckled():
    """Two halves, the same with a speck in each and one off the tissue, and the spots of the first."""
    xy = grid(60, 40)
    clean = np.where(xy[:, 0] < 30, "left", "right")
    labels = np.select(
        [disc(xy, (50, 20), 1.1), disc(xy, (50, 20), 1.5), disc(xy, (8, 8), 1.5)], ["left", "odd", "right"], clean
    )
    return tissue(xy, clean), tissue([*xy, (80, 5), (80, 6)], [*labels, "left", "right"]), slice(len(xy))


def test_min_size_cleans_up_and_leaves_the_domains_alone(tmp_path):
    clean, adata, on_tissue = speckled()
    adata.uns["domain_colors"] = ["red", "green", "blue"]
    before = adata.obs["domain"].copy()
    assert list(sw.tl.patches(adata, min_size=10)["n_spots"]) == [1200, 1200]
    assert list(adata.obs["domain_cleaned"][on_tissue]) == list(clean.obs["domain"])
    assert adata.obs["domain_patch"].isna().sum() == 2
    assert adata.uns["domain_cleaned_colors"] == ["red", "green", "blue"]
    assert adata.obs["domain"].equals(before)
    adata.write_h5ad(tmp_path / "a.h5ad")


def test_distances_ignore_specks_and_the_tissues_edge():
    clean, adata, on_tissue = speckled()
    expected = clean.obsm["spatial"][:, 0] - 29.5
    assert np.allclose(sw.tl.border_distance(clean, "left"), expected, atol=0.01)
    distances = sw.tl.border_distance(adata, "left")
    assert np.allclose(distances[on_tissue], expected, atol=0.01)
    assert (distances[-2:].abs() > 50).all()
    assert sw.tl.border_distance(adata, "left", min_size=1)[str(50 * 40 + 20)] < 0


@pytest.mark.parametrize("seed", range(3))
def test_distances_are_those_to_the_shared_outline(seed):
    xy = grid() + np.random.default_rng(seed).uniform(-0.4, 0.4, (1600, 2))
    adata = tissue(xy, blobs(seed, smoothness=4).ravel())
    shapes = sw.tl.outlines(adata).dissolve("domain", observed=True).geometry
    border = shapes["0"].boundary.intersection(shapes["1"].boundary)
    expected = shapely.distance(shapely.points(xy), border) * np.where(adata.obs["domain"] == 0, -1, 1)
    errors = np.abs(sw.tl.border_distance(adata, 0, against=1, min_size=1) - expected)
    assert errors.quantile(0.25) < 0.05 and errors.max() < 0.75  # The outlines bend where three labels meet.


def test_a_drawn_region_borders_on_unlabelled_tissue_but_only_in_its_slice(notices):
    xy = np.tile(grid(), (2, 1))
    first = np.arange(3200) < 1600
    adata = tissue(xy, np.where(first & disc(xy, (20, 20), 10), "tumour", None), slice=np.where(first, "s1", "s2"))
    distances = sw.tl.border_distance(adata, "tumour")
    assert np.allclose(distances[first], np.linalg.norm(xy[first] - 20, axis=1) - 10, atol=0.7)
    assert distances[~first].isna().all()
    assert "missing in 's2'" in notices()[-1]


def cortex(n_slices=4):
    """Layers of other thicknesses in each slice, with genes that rise, fall, peak, or differ only between slices."""
    rng = np.random.default_rng(0)
    parts = []
    for number in range(n_slices):
        xy = grid(20, 48 - 6 * number)
        height = xy[:, 1] / 48
        part = tissue(xy, np.array(list("cadb"))[np.digitize(xy[:, 1], [6 + number, 16, 26])], slice=f"s{number}")
        flat = np.ones(len(xy))
        rates = [
            2 + 20 * height,
            22 - 20 * height,
            2 + 9 * (part.obs["domain"] == "a"),
            flat * 3 * (1 + number),
            900 * flat,
        ]
        parts.append(ad.AnnData(rng.poisson(np.column_stack(rates)).astype(np.float32), part.obs, obsm=part.obsm))
    adata = ad.concat(parts, index_unique="-")
    adata.var_names = ["rises", "falls", "peaks", "batch", "steady"]
    return adata


def test_the_depth_runs_evenly_through_each_layer():
    adata = cortex(1)
    assert sw.tl.gradient(adata, list("cadb"), genes=False) is None
    expected = np.interp(adata.obsm["spatial"][:, 1], [0, 5.5, 15.5, 25.5, 47], np.arange(5) / 4)
    assert np.allclose(adata.obs["domain_depth"], expected, atol=0.002)
    sw.tl.gradient(adata, ["d", "a"], genes=False)
    assert list(adata.obs["domain_depth"].notna()) == list(adata.obs["domain"].isin(["a", "d"]))


def test_the_order_is_found_and_a_nucleus_is_no_layer(notices):
    adata = cortex(1)
    xy = adata.obsm["spatial"]
    adata.obs["domain"] = np.where(disc(xy, (10, 20), 3.5), "nucleus", adata.obs["domain"])
    sw.tl.gradient(adata, genes=False)
    assert adata.uns["domain_gradient"]["order"] == list("bdac")
    assert stats.spearmanr(adata.obs["domain_depth"], xy[:, 1]).statistic < -0.995
    assert "['nucleus'] take the depth" in notices()[0]
    sw.tl.gradient(adata, list("abcd"), genes=False)
    assert "do not lie in layers" in notices()[0]


def test_genes_are_compared_with_the_depth_within_slices(tmp_path):
    adata = cortex()
    table = sw.tl.gradient(adata, list("cadb"))
    totals = adata.X.sum(1, keepdims=True)
    logs = pd.DataFrame(np.log1p(adata.X / totals * np.median(totals)), adata.obs_names, adata.var_names, dtype=float)
    depth = adata.obs["domain_depth"]
    slices = adata.obs["slice"]
    each = logs.groupby(slices).apply(lambda part: part.corrwith(depth))[table.index]
    assert np.allclose(
        table["correlation"], np.average(each, axis=0, weights=slices.value_counts()[each.index]), atol=1e-4
    )
    assert np.allclose(table["pval"], stats.ttest_1samp(np.arctanh(each), 0).pvalue, rtol=0.01)
    centred = logs - logs.groupby(slices).transform("mean")
    fitted = centred.groupby(np.minimum(depth * 20, 19).astype(int)).transform("mean")
    assert np.allclose(table["explained"], ((fitted**2).sum() / (centred**2).sum())[table.index], atol=1e-3)
    assert set(table.index[:2]) == {"rises", "falls"}
    assert list(table["n_agreeing"][:2]) == [4, 4]
    assert abs(table.loc["batch", "correlation"]) < 0.05
    assert 0.25 < table.loc["peaks", "peak"] < 0.5

    adata.write_h5ad(tmp_path / "a.h5ad")
    pd.testing.assert_frame_equal(
        sw.tl.gradient(sw.read(tmp_path / "a.h5ad", lazy=True), list("cadb")), table, atol=1e-5
    )
    adata.obs["mouse"] = np.where(slices.isin(["s0", "s1"]), "m1", "m2")
    two_mice = sw.tl.gradient(adata, list("cadb"))
    assert two_mice["pval"].isna().all() and (two_mice["n_samples"] == 2).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda adata: sw.tl.patches(adata, min_size=0), "whole number"),
        (lambda adata: sw.tl.patches(adata, min_size=10**6), "smaller min_size"),
        (lambda adata: sw.tl.outlines(adata, "other"), "no column 'other'"),
        (lambda adata: sw.tl.border_distance(adata, "z"), "must name some"),
        (lambda adata: sw.tl.border_distance(adata, "c", against="b"), "no border with 'b'"),
        (lambda adata: sw.tl.border_distance(adata, "a", key_added="slice"), "not replaced"),
        (lambda adata: sw.tl.gradient(adata, ["a", "a"]), "each once"),
        (lambda adata: sw.tl.gradient(adata, ["c", "b"]), "No two of the domains touch"),
        (lambda adata: sw.tl.gradient(adata, "domain"), "key='domain'"),
        (lambda adata: sw.tl.gradient(adata, sample_key="mouse"), "no column 'mouse'"),
        (lambda adata: sw.pl.gradient(adata), "Run sw.tl.gradient"),
        (lambda adata: sw.pl.border_distance(adata), "Run sw.tl.border_distance"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(call, message, contents):
    adata = cortex(1)
    before = contents(adata)
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        call(adata)
    assert contents(adata) == before


def test_the_plots_show_the_results(contents):
    adata = cortex(2)
    before = contents(adata)
    assert [len(panel.collections[0].get_paths()) for panel in sw.pl.outlines(adata, groups=["a", "b"])] == [2, 2]
    assert len(sw.pl.patches(adata).collections[0].get_offsets()) == 8
    assert contents(adata) == before
    assert len(sw.pl.outlines(cortex(1)).collections[0].get_paths()) == 4
    sw.tl.border_distance(adata, "b")
    sw.tl.gradient(adata)
    for plot, column in ((sw.pl.border_distance, "domain_distance"), (sw.pl.gradient, "domain_depth")):
        assert np.allclose(plot(adata, slices="s0").collections[0].get_array(), adata.obs[column][:960])
    names = [label.get_text() for label in sw.pl.gradient_genes(adata, genes=["falls", "rises"]).get_yticklabels()]
    assert names == ["falls", "rises"]
    assert sw.pl.gradient_genes(adata, n_genes=3).images[0].get_array().shape == (3, 20)
    plt.close("all")
