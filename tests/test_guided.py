"""Domains that follow hints, and names that stay with the model."""

import re
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib.colors import to_rgba_array
from mudata import MuData
from scipy.special import softmax
from sklearn.metrics import adjusted_rand_score, f1_score

import spotweave as sw
from spotweave.data import Matrix
from spotweave.partition import GuidanceSettings, _guide
from spotweave.partition._hints import Examples, _thinned
from spotweave.partition._process import Points, Process
from spotweave.pipeline import PipelineSettings

NAMES = ["pia", "L2/3", "deep, inner", "white matter", "nucleus"]
COLORS = ["#110000", "#002200", "#000033", "#444400", "#005555"]
FORMAT = Path(__file__).parents[1] / "docs" / "format.md"


def tissue(n_spots=900, **options):
    adata = sw.datasets.simulate(n_spots, **{"n_slices": 1, "n_genes": 80} | options)
    truth = adata.obs.pop("annotation")
    adata.obs["truth"] = truth.cat.rename_categories(NAMES[: len(truth.cat.categories)])
    return adata


def click(adata, per_domain=5, names=NAMES, seed=0):
    rng = np.random.default_rng(seed)
    truth = adata.obs["truth"]
    rows = np.concatenate([rng.choice(np.flatnonzero(truth == name), per_domain, replace=False) for name in names])
    adata.obs["drawn"] = truth.where(np.isin(np.arange(adata.n_obs), rows))
    return adata


def share_right(labels, truth):
    return np.mean(np.asarray(labels, str) == np.asarray(truth, str))


@pytest.fixture
def adata():
    adata = click(tissue())
    adata.uns["drawn_colors"] = COLORS
    return adata


@pytest.fixture
def process():
    rng = np.random.default_rng(0)
    points = Points(*(rng.normal(size=(30, width)).astype(np.float32) for width in (4, 2)), np.arange(30) // 20)
    marks = np.arange(30) // 2
    examples = Examples(np.arange(30), marks % 3, marks)
    return Process(points, examples, rng.normal(0, 0.1, (30, 3)), GuidanceSettings())


def literal_scores(process, taught, asked, strength, noise):
    """The posterior mean less the prior's, one pair of spots at a time."""
    features, positions, slices = (part.astype(float) for part in process.points)

    def covariance(i, j):
        nearness = strength / (1 + strength * np.sum((positions[i] - positions[j]) ** 2))
        return np.exp(-np.linalg.norm(features[i] - features[j])) * (1 - strength + nearness * (slices[i] == slices[j]))

    among = np.array([[covariance(i, j) + noise * (i == j) for j in taught] for i in taught])
    across = np.array([[covariance(i, j) for j in taught] for i in asked])
    targets = np.eye(3)[process.examples.labels] - 1 / 3 - process.expected
    return across @ np.linalg.inv(among) @ targets[taught]


def literal_held_out(process, strength):
    marks = process.examples.marks
    scores = process.expected.copy()
    for mark in set(marks):
        inside = np.flatnonzero(marks == mark)
        scores[inside] += literal_scores(process, np.flatnonzero(marks != mark), inside, strength, 0.3)
    return scores


@pytest.mark.parametrize("strength", [0, 0.4])
def test_scores_are_the_posterior_mean(process, strength):
    scores, _ = process.regression(strength, 0.3, n_spots=100).predict(process.points)
    # The distance of a spot from itself is the root of a rounding error in single precision.
    np.testing.assert_allclose(scores, literal_scores(process, range(30), range(30), strength, 0.3), atol=2e-3)


def test_a_held_out_mark_has_no_say_in_its_own_scores(process):
    np.testing.assert_allclose(process.held_out(0.4), literal_held_out(process, 0.4), atol=1e-5)


def test_the_strength_is_the_posterior_mean_over_held_out_marks(process):
    settings = process.settings
    fits = []
    for strength in settings.strengths:
        probabilities = softmax(literal_held_out(process, strength) / settings.temperature, axis=1)
        fits.append(np.log(probabilities[range(30), process.examples.labels] + settings.wrong_share).sum() / 2)
    weights = softmax(settings.sharpness * np.array(fits) + settings.strength_priors)
    assert process.best_strength() == pytest.approx(weights @ settings.strengths, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_thinning_keeps_every_mark(seed):
    rng = np.random.default_rng(seed)
    marks = rng.permutation(np.repeat(np.arange(12), [1, 1, 2, *rng.integers(1, 20_000, 9)]))
    kept = _thinned(marks, 300)
    assert set(marks[kept]) == set(range(12)) and len(set(kept)) == len(kept) <= 312


def test_every_model_gives_the_names_and_colours(adata, model_options):
    model = sw.tl.domains(adata, labels_key="drawn", **model_options)
    assert list(adata.obs["domain"].cat.categories) == NAMES == list(model.predict(soft=True).columns)
    assert adata.uns["domain_colors"] == COLORS
    assert adata.uns["domain"]["params"]["labels_key"] == "drawn"
    assert share_right(adata.obs["domain"], adata.obs["truth"]) > 0.9
    np.testing.assert_array_equal(adata.obsm["domain_probabilities"].argmax(1), adata.obs["domain"].cat.codes)
    np.testing.assert_allclose(adata.obsm["domain_probabilities"].sum(1), 1, atol=1e-5)


def test_any_embedding_can_be_guided(adata):
    sw.tl.domains(adata, 3, key_added="plain")
    sw.tl.cluster(adata, use_rep="X_spectral", labels_key="drawn")
    assert share_right(adata.obs["domain"], adata.obs["truth"]) > 0.9
    assert adata.uns["domain_colors"] == COLORS


def test_colours_follow_their_names_past_unused_categories_and_into_unnamed_domains(adata):
    adata.obs["drawn"] = adata.obs["drawn"].where(adata.obs["drawn"] != "L2/3")
    adata.uns["drawn_colors"] = ["#1F77B4", *COLORS[1:]]
    sw.tl.domains(adata, 5, labels_key="drawn")
    assert list(adata.obs["domain"].cat.categories) == ["pia", *NAMES[2:], "unnamed 1"]
    *named, unnamed = adata.uns["domain_colors"]
    assert named == ["#1F77B4", *COLORS[2:]]
    assert np.linalg.norm(to_rgba_array(named) - to_rgba_array(unnamed), axis=1).min() > 0.5


def test_hints_and_colours_may_lie_in_a_modality(adata):
    adata.uns["drawn_colors"] = to_rgba_array(COLORS)
    data = MuData({"rna": adata})
    sw.tl.domains(data, labels_key="drawn")
    assert data.uns["domain_colors"] == COLORS


def test_missing_values_that_became_text_are_no_names(adata):
    adata.obs["drawn"] = [str(name) for name in adata.obs["drawn"]]
    adata.obs.loc[adata.obs["drawn"].eq("nan") & (np.arange(adata.n_obs) < 100), "drawn"] = ""
    assert set(sw.tl.domains(adata, labels_key="drawn").predict()) == set(NAMES)


@pytest.mark.parametrize("names", [NAMES[:1], NAMES[1:4], NAMES[:4]])
def test_unnamed_tissue_forms_domains_of_its_own(names):
    adata = click(tissue(), names=names)
    labels = sw.tl.domains(adata, 5, labels_key="drawn").predict()
    is_named = adata.obs["truth"].isin(names)
    assert adjusted_rand_score(adata.obs["truth"], labels) > 0.85
    assert share_right(labels[is_named], adata.obs["truth"][is_named]) > 0.9


def test_a_name_may_span_natural_domains_beside_unnamed_ones():
    adata = click(tissue(), names=NAMES[:3])
    adata.obs["drawn"] = np.where(adata.obs["drawn"].notna(), "cortex", None)
    labels = sw.tl.domains(adata, 3, labels_key="drawn").predict()
    truth = np.where(adata.obs["truth"].isin(NAMES[:3]), "cortex", adata.obs["truth"])
    assert adjusted_rand_score(truth, labels) > 0.85


def test_auto_adds_the_domains_that_the_data_support():
    adata = click(tissue(1500), names=NAMES[:2])
    labels = sw.tl.domains(adata, "auto", labels_key="drawn").predict()
    assert list(labels.cat.categories) == [*NAMES[:2], "unnamed 1", "unnamed 2", "unnamed 3"]


def test_tissue_unlike_any_hint_has_a_low_confidence():
    adata = click(tissue(), names=NAMES[:4])
    sw.tl.domains(adata, labels_key="drawn")
    confidence = adata.obs.groupby(adata.obs["truth"] == "nucleus")["domain_confidence"].mean()
    assert confidence[True] < 0.5 and confidence[False] > 0.85


def test_hints_without_a_pattern_have_a_low_confidence():
    adata = click(tissue(), 20)
    adata.obs["drawn"] = np.random.default_rng(0).permutation(adata.obs["drawn"])
    sw.tl.domains(adata, labels_key="drawn")
    assert adata.obs["domain_confidence"].mean() < 0.45


@pytest.mark.parametrize("seed", range(3))
def test_wrong_hints_keep_their_name_but_do_not_spread(seed):
    adata = click(tissue(seed=seed), 20, seed=seed)
    model = sw.tl.domains(adata, labels_key="drawn")
    is_free = adata.obs["drawn"].isna()
    before = share_right(adata.obs["domain"][is_free], adata.obs["truth"][is_free])
    codes = adata.obs["drawn"].cat.codes.to_numpy(copy=True)
    wrong = np.random.default_rng(seed).choice(np.flatnonzero(codes >= 0), 10, replace=False)
    codes[wrong] = (codes[wrong] + 2) % 5
    adata.obs["drawn"] = pd.Categorical.from_codes(codes, NAMES)
    model.fit_domains(labels_key="drawn").annotate()
    assert share_right(adata.obs["domain"][is_free], adata.obs["truth"][is_free]) > before - 0.02
    assert share_right(adata.obs["domain"][~is_free], adata.obs["drawn"][~is_free]) == 1
    assert adata.obs["domain_confidence"].iloc[wrong].max() < 0.5


@pytest.mark.parametrize("kind", ["clicks", "polygons"])
def test_position_parts_regions_that_expression_cannot(kind):
    adata = tissue(2000)
    adata.X = adata.X[np.random.default_rng(0).permutation(adata.n_obs)]
    xy = adata.obsm["spatial"]
    across = (xy[:, 0] - xy[:, 0].min()) / np.ptp(xy[:, 0])
    sides = pd.Series(np.where(across < 0.5, "left", "right"), adata.obs_names)
    is_drawn = np.random.default_rng(0).random(adata.n_obs) < 0.04 if kind == "clicks" else abs(across - 0.5) > 0.3
    adata.obs["drawn"] = sides.where(is_drawn)
    sw.tl.domains(adata, labels_key="drawn")
    assert share_right(adata.obs["domain"][~is_drawn], sides[~is_drawn]) > 0.85
    # One polygon for each name leaves nothing to hold out, and so the strength at its prior mean of 0.24.
    strength = adata.uns["domain"]["params"]["spatial_strength"]
    assert strength > 0.4 if kind == "clicks" else strength == pytest.approx(0.24, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_one_annotated_slice_labels_the_others(seed):
    adata = tissue(n_slices=3, seed=seed)
    is_drawn = adata.obs["slice"] == adata.obs["slice"].iloc[0]
    adata.obs["drawn"] = adata.obs["truth"].where(is_drawn)
    labels = sw.tl.domains(adata, labels_key="drawn").predict()
    assert share_right(labels[is_drawn], adata.obs["truth"][is_drawn]) == 1
    assert share_right(labels[~is_drawn], adata.obs["truth"][~is_drawn]) > 0.93


@pytest.mark.parametrize("seed", range(3))
def test_a_domain_that_the_annotated_slice_lacks_is_found_unnamed(seed):
    adata = tissue(1500, n_slices=3, private_domain=True, seed=seed)
    is_private = adata.obs["truth"] == "nucleus"
    lacking = adata.obs["slice"][~adata.obs["slice"].isin(adata.obs["slice"][is_private])].iloc[0]
    adata.obs["drawn"] = adata.obs["truth"].where(adata.obs["slice"] == lacking)
    is_unnamed = sw.tl.domains(adata, 5, labels_key="drawn").predict() == "unnamed 1"
    assert (is_unnamed & is_private).sum() > 0.8 * (is_unnamed | is_private).sum()


@pytest.mark.parametrize("seed", range(3))
def test_one_stroke_finds_a_thin_domain_everywhere(seed):
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 100, (10_000, 2))
    codes = np.where(abs(xy[:, 1] % 33 - 16) < 1.2, 3, xy[:, 0] // 33.4).astype(int)
    adata = AnnData(obsm={"spatial": xy, "X_own": np.eye(20)[codes] * [3, 3, 3, 2, *[0] * 16]}, shape=(10_000, 1))
    adata.obsm["X_own"] += rng.normal(size=(10_000, 20))
    is_drawn = np.where(codes == 3, np.hypot(*(xy - [50, 49]).T) < 4, rng.random(10_000) < 0.005)
    adata.obs["drawn"] = pd.Categorical.from_codes(np.where(is_drawn, codes, -1), NAMES[:4])
    sw.tl.cluster(adata, use_rep="X_own", labels_key="drawn")
    is_found = adata.obs["domain"].cat.codes == 3
    assert f1_score(codes == 3, is_found) > 0.7


def test_a_refit_reads_no_counts(adata, monkeypatch):
    model = sw.tl.domains(adata, 3)
    adata.X = None
    for name, method in vars(Matrix).items():
        if callable(method) and not name.startswith("__"):
            monkeypatch.setattr(Matrix, name, None)
    model.fit_domains(labels_key="drawn").annotate()
    assert share_right(adata.obs["domain"], adata.obs["truth"]) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_rows_and_the_unit_change_nothing(seed):
    adata = click(tissue(400, n_slices=2, seed=seed), seed=seed)
    other = adata[np.random.default_rng(seed).permutation(adata.n_obs)].copy()
    other.obsm["spatial"] = other.obsm["spatial"] * 64
    first, second = (sw.tl.domains(each, labels_key="drawn").predict(soft=True) for each in (adata, other))
    np.testing.assert_allclose(first, second.loc[first.index], atol=1e-3)


def test_hints_follow_rows_that_were_dropped_in_place(adata):
    model = sw.tl.domains(adata, 3)
    adata._inplace_subset_obs(np.random.default_rng(0).permutation(adata.n_obs)[:800])
    labels = model.fit_domains(labels_key="drawn").predict()
    is_drawn = adata.obs["drawn"].notna()
    assert share_right(labels[is_drawn], adata.obs["drawn"][is_drawn]) == 1
    assert share_right(labels, adata.obs["truth"]) > 0.9


def test_the_shortcuts_of_a_large_tissue_change_little_and_threads_nothing(monkeypatch):
    adata = click(tissue(3000, n_slices=2, kind="cells"), 40)
    exact = sw.tl.domains(adata, labels_key="drawn").predict()
    monkeypatch.setattr(_guide, "_BLOCK", 1000)
    guidance = GuidanceSettings(kernel_entries=1, max_examples=100, sample_spots=2500)
    options = {"model_kwargs": {"pipeline": replace(PipelineSettings(), guidance=guidance)}}
    one, two = (sw.tl.domains(adata, labels_key="drawn", n_jobs=n, **options).predict(soft=True) for n in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)
    assert share_right(one.idxmax(axis=1), adata.obs["truth"]) > share_right(exact, adata.obs["truth"]) - 0.01


@pytest.mark.parametrize("seed", range(12))
def test_any_hints_give_whole_results(seed):
    rng = np.random.default_rng(seed)
    adata = tissue(int(rng.choice([12, 40, 200])), n_slices=int(rng.integers(1, 4)), seed=seed)
    n_hints = int(rng.choice([2, 5, adata.n_obs // 2, adata.n_obs]))
    codes = np.full(adata.n_obs, -1)
    codes[rng.choice(adata.n_obs, n_hints, replace=False)] = np.arange(n_hints) % rng.integers(2, 6)
    adata.obs["drawn"] = pd.Categorical.from_codes(codes, NAMES)
    k = codes.max() + 1 + int(rng.integers(3)) * (n_hints < adata.n_obs)
    model = sw.tl.domains(adata, k, labels_key="drawn", smoothing=rng.choice([0, 1, 3]))
    assert adata.obs["domain"].nunique() == k
    np.testing.assert_array_equal(adata.obs["domain"].cat.codes[codes >= 0], codes[codes >= 0])
    assert adata.obs["domain_confidence"].between(0, 1).all()
    np.testing.assert_allclose(model.predict(tissue(50, seed=seed), soft=True).sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "Give n_domains=.*labels_key="),
        ({"labels_key": "absent"}, KeyError, "no column 'absent'"),
        ({"labels_key": ["pia"]}, TypeError, "name of a column"),
        ({"labels_key": "empty"}, ValueError, "gives no spot a name"),
        ({"labels_key": "single"}, ValueError, "only the name 'pia'.*n_domains=2"),
        ({"labels_key": "tinted"}, ValueError, "tinted_colors'. must list a colour"),
        ({"labels_key": "numbers"}, ValueError, "900 different values"),
        ({"labels_key": "drawn", "n_domains": 4}, ValueError, "5 names, which is more than n_domains=4"),
        ({"labels_key": "truth", "n_domains": 6}, ValueError, "leaves 0 spots without a name"),
        ({"labels_key": "drawn", "method": "kmeans"}, ValueError, "Leave out method='kmeans'"),
    ],
)
def test_bad_hints_are_refused_before_training(adata, monkeypatch, options, error, message):
    adata.obs["empty"] = None
    adata.obs["tinted"] = adata.obs["drawn"]
    adata.uns["tinted_colors"] = NAMES
    adata.obs["single"] = adata.obs["drawn"].where(adata.obs["drawn"] == "pia")
    adata.obs["numbers"] = np.arange(adata.n_obs) / 7
    monkeypatch.setattr(sw.model.Spectral, "train", None)
    with pytest.raises(error, match=message):
        sw.tl.domains(adata, **options)


def test_names_and_colours_reach_new_slices_after_saving(tmp_path, model_options):
    both = tissue(n_slices=2)
    first, new = (both[both.obs["slice"] == name].copy() for name in both.obs["slice"].cat.categories)
    first.uns["drawn_colors"] = COLORS
    model = sw.tl.domains(click(first), labels_key="drawn", **model_options)
    model.save(tmp_path)
    loaded = sw.model.load(tmp_path)
    loaded.annotate(new)
    assert share_right(new.obs["domain"], new.obs["truth"]) > 0.85
    assert new.uns["domain_colors"] == COLORS
    pd.testing.assert_frame_equal(loaded.predict(new, soft=True), model.predict(new, soft=True))
    pd.testing.assert_series_equal(loaded.predict(first), model.predict())


def test_the_manual_names_the_saved_fields_of_a_guide(adata, tmp_path):
    sw.tl.domains(adata, labels_key="drawn").save(tmp_path)
    paths = []
    with h5py.File(tmp_path / "model.h5") as file:
        file["fit/division/partition/guide"].visit(paths.append)
    fields = {part for path in paths for part in path.split("settings/")[0].split("/") if part and not part.isdigit()}
    assert "states" in fields
    assert not fields - set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", FORMAT.read_text()))))


@pytest.mark.parametrize("guided", [False, True])
def test_a_model_is_relabelled_as_its_result_would_be(adata, guided, tmp_path):
    model = sw.tl.domains(adata, 5, labels_key="drawn" if guided else None)
    old = list(adata.obs["domain"].cat.categories)
    steps = [{old[0]: "cortex", old[2]: "cortex"}, {"cortex": old[1], old[1]: "cortex"}]
    for mapping in steps:
        assert model.relabel(mapping) is model
        sw.tl.relabel(adata, mapping)
    model.save(tmp_path)
    sw.model.load(tmp_path, adata).annotate(key_added="kept")
    pd.testing.assert_series_equal(adata.obs["kept"], adata.obs["domain"], check_names=False)
    np.testing.assert_allclose(adata.obs["kept_confidence"], adata.obs["domain_confidence"], atol=1e-6)
    np.testing.assert_allclose(model.predict(soft=True), adata.obsm["domain_probabilities"], atol=1e-6)
    assert not guided or adata.uns["kept_colors"] == adata.uns["domain_colors"]
    assert list(model.fit_domains(2).predict().cat.categories) == ["0", "1"]


def test_a_refused_relabelling_leaves_the_model_as_it_was(adata):
    model = sw.tl.domains(adata, 3).relabel({0: "cortex"})
    with pytest.raises(KeyError, match=r"no domain \['0'\]. Its domains are \['cortex', '1', '2'\]"):
        model.relabel({0: "pia", 1: "deep"})
    with pytest.raises(ValueError, match="one new name"):
        model.relabel({1: None})
    with pytest.raises(TypeError, match="by old name"):
        model.relabel(["a", "b", "c"])
    assert list(model.predict().cat.categories) == ["cortex", "1", "2"]


def test_hints_name_the_parts_of_a_split_domain(adata):
    adata.obs["coarse"] = adata.obs["drawn"].map(dict.fromkeys(NAMES[:2], "top") | dict.fromkeys(NAMES[2:], "rest"))
    adata.obs["coarse"] = adata.obs["coarse"].astype("category")
    adata.uns["coarse_colors"] = ["#aa0000", "#00aa00"]
    sw.tl.domains(adata, labels_key="coarse")
    sw.tl.domains(adata, labels_key="drawn", restrict_to="top")
    assert list(adata.obs["domain"].cat.categories) == ["rest", *NAMES[:2]]
    assert adata.uns["domain_colors"] == ["#aa0000", *COLORS[:2]]
    sw.tl.domains(adata, 2, restrict_to="rest")
    assert list(adata.obs["domain"].cat.categories) == [*NAMES[:2], "rest,0", "rest,1"]
    assert adata.uns["domain_colors"][:2] == COLORS[:2]


def test_the_analyses_and_files_take_named_domains(tmp_path):
    adata = click(tissue(500, n_slices=2))
    sw.tl.domains(adata, labels_key="drawn")
    assert list(sw.tl.diagnose(adata).index) == NAMES
    sw.tl.markers(adata)
    sw.tl.hierarchy(adata)
    sw.report(adata, tmp_path / "report.html")
    assert "deep, inner" in (tmp_path / "report.html").read_text()
    adata.write_h5ad(tmp_path / "named.h5ad")
    assert list(sw.read(tmp_path / "named.h5ad").obs["domain"].cat.categories) == NAMES
