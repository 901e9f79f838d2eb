import pickle
import random
from types import SimpleNamespace

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba, to_rgba_array

import spotweave as sw


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return sw.tl.domains(sw.datasets.simulate(200, n_slices=4, n_genes=40, private_domain=True), 4, method="kmeans")


@pytest.fixture
def adata(model):
    return model.adata.copy()


def drawn_colors(ax):
    spots = ax.collections[-1]
    return spots.to_rgba(spots.get_array())


def test_a_domain_has_one_colour_in_every_panel(adata, tmp_path):
    palette = adata.uns["annotation_colors"] = ["red", "green", "blue", "pink", "black"]
    adata.obs.loc[adata.obs["annotation"].eq("region_0") & adata.obs["slice"].eq("slice_1"), "annotation"] = np.nan
    before = repr(adata)
    axes = sw.pl.domains(adata, "annotation", save=tmp_path / "new" / "map.png")
    for ax, (name, obs) in zip(axes, adata.obs.groupby("slice", observed=True), strict=True):
        assert ax.get_title() == name
        expected = to_rgba_array([*palette, "lightgrey"])[obs["annotation"].cat.codes]
        np.testing.assert_allclose(drawn_colors(ax), expected)
        np.testing.assert_allclose(ax.collections[-1].get_offsets(), adata[obs.index].obsm["spatial"])
    assert plt.imread(tmp_path / "new" / "map.png").std() > 0
    assert repr(adata) == before


@pytest.mark.parametrize("names", [[10, 2, 3, 4], ["a/b", r"$\nonsense{$", "_c", "<d>"]])
def test_odd_names_and_text_coordinates_are_drawn(adata, names):
    adata.obs["slice"] = np.array(names)[adata.obs["slice"].cat.codes]
    adata.obs["domain"] = np.array(names)[adata.obs["domain"].cat.codes]
    adata.obsm["spatial"] = pd.DataFrame(adata.obsm["spatial"].astype(str), index=adata.obs_names)
    ax = sw.pl.domains(adata[::2], slices=names[1], groups=names[1:3])
    ax.figure.canvas.draw()
    assert ax.get_title() == str(names[1])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(map(str, names[1:3]))


@pytest.mark.parametrize(("side", "unit"), [(15, 1e-3), (60, 1e4)])
def test_spots_just_touch_in_any_unit(side, unit):
    xy = np.indices((side, side)).reshape(2, -1).T * unit
    adata = ad.AnnData(obs=pd.DataFrame({"domain": "a"}, index=np.arange(side**2).astype(str)), obsm={"spatial": xy})
    ax = sw.pl.domains(adata)
    ax.figure.canvas.draw()
    pitch = np.ptp(ax.transData.transform([(0, 0), (unit, 0)])[:, 0]) * 72 / ax.figure.dpi
    assert np.sqrt(ax.collections[-1].get_sizes()[0]) / 2 == pytest.approx(pitch, rel=0.2)


def test_each_slice_lies_on_its_own_image(adata):
    adata.uns["spatial"] = {
        f"slice_{i}": {
            "images": {"lowres": np.full((20, 30, 3), i / 4)},
            "scalefactors": {"tissue_lowres_scalef": 0.01},
        }
        for i in (1, 3)
    }
    axes = sw.pl.domains(adata)
    assert [[image.get_array().mean() for image in ax.images] for ax in axes] == [[], [0.25], [], [0.75]]
    assert list(axes[1].images[0].get_extent()) == [0, 3000, 2000, 0]
    assert sw.pl.domains(adata[adata.obs["slice"] == "slice_3"], "annotation").images[0].get_array().mean() == 0.75
    assert not sw.pl.domains(adata, slices="slice_1", image=False).images


def test_large_data_are_thinned_and_many_slices_are_capped(caplog):
    xy = np.random.default_rng(0).random((150_000, 2))
    obs = pd.DataFrame({"domain": xy[:, 0] > 0.25, "piece": np.arange(150_000) % 30})
    adata = ad.AnnData(obs=obs.set_axis(obs.index.astype(str)), obsm={"spatial": xy})
    values = sw.pl.domains(adata).collections[-1].get_array()
    assert 40_000 < len(values) <= 60_000 and values.mean() == pytest.approx(0.75, abs=0.01)
    assert len(sw.pl.domains(adata[:300], slice_key="piece")) == 24
    assert "24 of 30" in caplog.text


def test_given_axes_are_used_and_counted(adata):
    _, axes = plt.subplots(2, 2)
    assert sw.pl.confidence(adata, ax=axes) == list(axes.flat)
    spots = axes[0, 1].collections[-1]
    np.testing.assert_allclose(spots.get_array(), adata.obs["domain_confidence"][adata.obs["slice"] == "slice_1"])
    assert spots.get_clim() == (0, 1)
    with pytest.raises(ValueError, match="4 panel"):
        sw.pl.domains(adata, ax=axes[0, 0])
    with pytest.raises(KeyError, match="slice_3"):
        sw.pl.domains(adata, slices="nowhere")


def test_denoised_is_beside_measured_on_one_scale(model):
    genes = list(model.get_normalized_expression(indices=[0]).columns[:2])
    *_, raw, smooth = (ax.collections[-1] for ax in sw.pl.denoised(model, genes, slices="slice_2"))
    counts, rows = model.adata.to_df(), model.adata.obs["slice"] == "slice_2"
    totals = counts.sum(axis=1)
    np.testing.assert_allclose(raw.get_array(), np.log1p(counts[genes[1]] / totals * totals.median())[rows], rtol=1e-5)
    np.testing.assert_allclose(smooth.get_array(), np.log1p(model.get_normalized_expression()[genes[1]][rows]), 1e-4)
    assert raw.get_clim() == smooth.get_clim()


def test_history_has_a_panel_for_each_curve(adata):
    curves = {name: pd.DataFrame({name: [3, 2, end]}, dtype=object) for name, end in (("loss", 1), ("triplet", 0))}
    axes = sw.pl.history(SimpleNamespace(history=curves))
    assert [(ax.get_title(), ax.lines[0].get_ydata()[-1]) for ax in axes] == [("loss", 1), ("triplet", 0)]
    with pytest.raises(TypeError, match="model"):
        sw.pl.history(adata)


def test_n_domains_marks_the_choice_and_runners_up(adata):
    with pytest.raises(ValueError, match="auto"):
        sw.pl.n_domains(adata)
    scores = pd.DataFrame({"n_domains": [2, 3, 4, 5], "score": [0.5, 0.1, 0.9, 0.7]})
    adata.uns["domain"] |= {"n_domains_scores": scores, "runners_up": np.array([5, 2])}
    assert [text.get_text() for text in sw.pl.n_domains(adata).get_legend().texts] == ["best: 4", "runners-up: 5, 2"]


def test_n_domains_marks_the_levels_and_copes_with_one_domain(adata):
    levels = [False, True, False, True, True]
    scores = pd.DataFrame({"n_domains": [1, 2, 3, 4, 5], "score": [0, 0.5, 0.6, 0.9, 0.7], "level": levels})
    adata.uns["domain"] |= {"n_domains_scores": scores, "runners_up": np.array([5, 3, 2])}
    ax = sw.pl.n_domains(adata)
    assert [text.get_text() for text in ax.get_legend().texts] == ["best: 4", "other levels: 2, 5"]
    assert ax.lines[-1].get_xydata().tolist() == [[2, 0.5], [5, 0.7]]

    adata.uns["domain"]["n_domains_scores"] = scores[:1].assign(level=True)
    ax = sw.pl.n_domains(adata)
    assert [text.get_text() for text in ax.get_legend().texts] == ["best: 1"]
    assert [tick for tick in ax.get_xticks() if ax.get_xlim()[0] <= tick <= ax.get_xlim()[1]] == [1]


def test_diagnosis_draws_the_table_inside_the_figure(adata):
    names = [rf"$\a long domain name{{ {i}$" for i in range(5)]
    adata.obs["annotation"] = adata.obs["annotation"].cat.rename_categories(names)
    axes = sw.pl.diagnosis(adata, "annotation")
    table = adata.uns["annotation_diagnosis"]["table"]
    measures = table[["evidence", "stability", "depth", "batch_share", "sample_share"]].assign(
        evidence=table["evidence"].clip(0.1)
    )
    for ax, (_, values) in zip(axes, measures.items(), strict=True):
        np.testing.assert_allclose(ax.collections[0].get_offsets(), np.column_stack([values, range(5)]))
    assert_names_are_legible(axes[0], (), names)
    assert [text.get_text() for text in axes[-1].texts] == list(table["verdict"])
    assert max(text.get_window_extent().x1 for text in axes[-1].texts) <= axes[-1].figure.bbox.x1

    adata.obs["one"] = "tissue"
    titles = [ax.get_title() for ax in sw.pl.diagnosis(adata, "one")]
    assert titles == ["depth", "share in one batch", "samples that hold it"]
    with pytest.raises(ValueError, match="at least 30 labelled spots"):
        sw.pl.diagnosis(adata[:20].copy(), "one", ax=axes)


def test_markers_and_hierarchy_follow_the_current_labels(adata):
    sw.tl.markers(adata)
    sw.tl.hierarchy(adata)
    adata.obs["domain"] = adata.obs["annotation"]
    shown = [text.get_text() for text in sw.pl.markers(adata, n_genes=1).get_xticklabels()]
    assert shown == list(sw.tl.markers(adata).groupby("group", observed=True)["names"].first())

    adata.uns["domain_colors"] = palette = ["red", "green", "blue", "pink", "black"]
    ax = sw.pl.hierarchy(adata)
    expected = [to_rgba(palette[int(text.get_text()[-1])]) for text in ax.get_yticklabels()]
    np.testing.assert_allclose(ax.collections[-1].get_facecolors(), expected)


def test_composition_draws_the_tables(adata):
    keys = {"cell_type_key": "cell_type", "condition_key": "condition", "sample_key": "slice"}
    result = sw.tl.composition(adata, **keys)
    bars, types, test = sw.pl.composition(adata, **keys)
    order = [text.get_text() for text in bars.get_xticklabels()]
    assert order == ["slice_0", "slice_2", "slice_1", "slice_3"]
    np.testing.assert_allclose([bar.get_height() for bar in bars.patches], result.samples.loc[order].T.values.ravel())
    np.testing.assert_allclose([bar.get_height() for bar in types.patches], result.cell_types.T.values.ravel())
    np.testing.assert_allclose([float(text.get_text()) for text in test.texts], result.test["pval_adj"], rtol=0.05)


def test_integration_mixes_the_slices_and_trajectory_keeps_its_own_umap(adata):
    states = random.getstate(), pickle.dumps(np.random.get_bit_generator().state)
    axes = [*sw.pl.integration(adata), *sw.pl.trajectory(adata)]
    assert (random.getstate(), pickle.dumps(np.random.get_bit_generator().state)) == states
    by_slice, by_domain, smoothed = (np.asarray(ax.collections[0].get_offsets()) for ax in axes[:3])
    np.testing.assert_array_equal(by_slice, by_domain)
    np.testing.assert_allclose(np.sort(smoothed, 0), np.sort(adata.obsm["X_umap"], 0))
    slices = np.unique(axes[0].collections[0].get_facecolors(), axis=0, return_inverse=True)[1]
    assert sw.metrics.ilisi(by_slice, slices) > 0.75 * adata.obs["slice"].nunique()
    assert [text.get_text() for text in axes[0].get_legend().texts] == list(adata.obs["slice"].cat.categories)
    assert [text.get_text() for text in axes[3].texts] == list("0123")


def test_comparison_matches_colours_to_the_annotation(adata):
    shuffled = np.array([3, 0, 4, 1, 2])[adata.obs["annotation"].cat.codes]
    methods = {"shuffled": shuffled, "types": "cell_type"}
    results = sw.comparison.compare(adata, methods, label_key="annotation")
    truth, same, finer, ari, _ = sw.pl.comparison(adata, results, slices="slice_1")
    np.testing.assert_array_equal(drawn_colors(same), drawn_colors(truth))
    assert len(np.unique(drawn_colors(finer), axis=0)) == 7
    assert same.get_title() == "shuffled\nslice_1, ARI 1.00"
    np.testing.assert_allclose(ari.lines[-1].get_xdata(), results.query("method == 'types' and not pooled")["ari"])
    assert len(sw.pl.comparison(adata, results, metrics=[])) == 12
    assert sw.pl.comparison(results, metrics="pas").get_xlabel() == "PAS (lower is better)"


def test_plot_keeps_settings_that_the_backend_makes(adata, monkeypatch):
    # A notebook's backend switches on "interactive" with the first figure, and shows no later one without it.
    new_figure = plt.figure

    def first_figure(*args, **kwargs):
        figure = new_figure(*args, **kwargs)
        plt.rcParams["interactive"] = True
        return figure

    monkeypatch.setattr(plt, "figure", first_figure)
    with plt.rc_context({"interactive": False, "text.parse_math": True}):
        sw.pl.hierarchy(adata)
        assert plt.rcParams["interactive"]
        assert plt.rcParams["text.parse_math"]


def assert_names_are_legible(ax, columns, rows=()):
    ax.figure.canvas.draw()
    for labels, names in ((ax.get_xticklabels(), columns), (ax.get_yticklabels(), rows)):
        if len(names):
            assert sorted(label.get_text() for label in labels) == sorted(names)
            boxes = [label.get_window_extent() for label in labels]
            assert all(box.count_overlaps(boxes) == 1 for box in boxes)
            assert all(ax.figure.bbox.padded(1).count_contains(box.corners()) == 4 for box in boxes)


def cells(**columns):
    obs = pd.DataFrame(columns)
    return ad.AnnData(obs=obs.set_axis(obs.index.astype(str)))


def heat_map(ax):
    rows = [label.get_text() for label in ax.get_yticklabels()]
    columns = [label.get_text() for label in ax.get_xticklabels()]
    return pd.DataFrame(ax.images[0].get_array().filled(np.nan), rows, columns)


def test_many_cell_types_are_a_heat_map_of_enrichment_within_slices():
    rng = np.random.default_rng(0)
    slices = rng.integers(0, 2, 6000)
    domains = np.where(rng.random(6000) < 0.7, slices, rng.integers(0, 3, 6000))
    types = np.where((domains == 2) & (rng.random(6000) < 0.3), 0, rng.integers(0, 14, 6000) + 13 * slices)
    data = cells(slice=slices, domain=domains, kind=types)
    _, ax = sw.pl.composition(data, cell_type_key="kind")
    drawn = heat_map(ax)
    assert drawn.shape == (27, 3)
    for kind, domain in np.ndindex(27, 3):
        observed = np.sum((types == kind) & (domains == domain))
        expected = sum(np.sum(domains[slices == s] == domain) * np.mean(types[slices == s] == kind) for s in (0, 1))
        assert drawn.loc[str(kind), str(domain)] == pytest.approx(np.log2((observed + 1) / (expected + 1)))
    assert sum(ax.images[0].get_clim()) == 0
    assert len(sw.pl.composition(data, cell_types="shares")[1].patches) == 27 * 3


def test_a_type_and_a_domain_that_share_no_slice_have_no_enrichment():
    data = cells(slice=list("aaaabb"), domain=list("xxyyzz"), kind=["T", "T", "B", None, "NK", "NK"])
    with pytest.raises(ValueError, match="cell_type_key"):
        sw.pl.composition(data, cell_types="enrichment")
    drawn = heat_map(sw.pl.composition(data, cell_type_key="kind", cell_types="enrichment")[1])
    assert drawn.notna().to_numpy().tolist() == [[True, True, False], [True, True, False], [False, False, True]]
    assert drawn.loc["NK", "z"] == 0


@pytest.mark.parametrize(("n_samples", "n_domains", "n_types"), [(4, 4, 27), (70, 8, 5), (6, 30, 40)])
def test_composition_writes_every_name_legibly(n_samples, n_domains, n_types):
    rng = np.random.default_rng(0)
    samples = np.array([f"_patient {i}, second biopsy" for i in range(n_samples)])
    domains = np.array([f"$a long name{{ {i}$" for i in range(n_domains)])
    types = np.array([f"CD106(+)CD16/32(-)Ly6C(+) stroma ${i}^$" for i in range(n_types)])
    sample = rng.integers(0, n_samples, 5000)
    data = cells(mouse=samples[sample], arm=sample % 2, domain=rng.choice(domains, 5000), kind=rng.choice(types, 5000))
    shares, by_type, test = sw.pl.composition(data, sample_key="mouse", cell_type_key="kind", condition_key="arm")
    assert_names_are_legible(shares, samples, domains if n_domains > 20 else ())
    assert_names_are_legible(by_type, domains, types if n_types > 10 else ())
    assert_names_are_legible(test, domains)
    if n_domains > 20:
        drawn = heat_map(shares)
        expected = pd.crosstab(data.obs["domain"], data.obs["mouse"], normalize="columns")
        np.testing.assert_allclose(drawn, expected.loc[drawn.index, drawn.columns])


def test_many_domains_of_one_sample_are_plain_bars():
    ax = sw.pl.composition(cells(domain=np.repeat(np.arange(24), np.arange(1, 25))))
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], np.arange(1, 25) / 300)


def test_odd_names_stay_text_and_inside_the_figure(adata):
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories(lambda name: rf"$\a long domain name{{ {name}$")
    adata.var_names = [rf"$\a gene with a long name{{ {i}$" for i in range(adata.n_vars)]
    domains = adata.obs["domain"].cat.categories
    genes = list(adata.var_names[:6])
    assert_names_are_legible(sw.pl.markers(adata, genes={domains[0]: genes}, title="${$"), genes, domains)
    assert_names_are_legible(sw.pl.hierarchy(adata), (), domains)
    assert list(sw.pl.markers(adata, genes=genes, figsize=(9, 7)).figure.get_size_inches()) == [9, 7]

    sw.tl.trajectory(adata, umap=False)
    ring = sw.pl.trajectory(adata)
    ring.figure.canvas.draw()
    assert [text.get_text() for text in ring.texts] == list(domains)
    assert sw.pl.trajectory(adata, layout="fr").texts[0].get_position() != ring.texts[0].get_position()
