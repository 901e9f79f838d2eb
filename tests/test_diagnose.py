"""The diagnosis of domains, on tissue whose truth is known."""

from pathlib import Path

import anndata as ad
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.ndimage import gaussian_filter
from sklearn.cluster import KMeans

import spotweave as sw
from spotweave.tl import _diagnose_tissue

SIDE = 36
XY = np.indices((SIDE, SIDE)).reshape(2, -1).T
X, Y = XY.T
BANDS = X // 12
NAMES = np.array(list("abcdefgh"), object)


def tissue(shares, depths=1.0, effect=0.4, xy=XY):
    """Spots that hold the given shares of some programmes, or one programme each."""
    rng = np.random.default_rng(0)
    shares = np.eye(shares.max() + 1)[shares] if shares.ndim == 1 else shares
    rates = shares @ np.exp(rng.normal(0, effect, (shares.shape[1], 60)))
    counts = rng.poisson(3 * rates * np.reshape(depths, (-1, 1)))
    return ad.AnnData(sp.csr_matrix(counts, dtype=np.float32), obsm={"spatial": xy.astype(float)})


def diagnose(adata, codes, **options):
    adata.obs["domain"] = pd.Categorical.from_codes(codes, NAMES)
    return sw.tl.diagnose(adata, **options)


def summary(adata, key="domain"):
    return list(adata.uns[f"{key}_diagnosis"]["summary"])


def kmeans(values, k):
    return KMeans(k, n_init=1, random_state=0).fit_predict(values)


@pytest.fixture(scope="module")
def result():
    adata = sw.datasets.simulate(500, n_genes=60, n_domains=4, depth=300)
    sw.tl.domains(adata, 4, slice_key="slice")
    return adata


@pytest.fixture(scope="module")
def expected(result):
    return sw.tl.diagnose(result.copy())


def test_true_domains_are_supported_and_stable():
    adata = tissue(BANDS)
    table = diagnose(adata, BANDS)
    assert list(table.index) == ["a", "b", "c"]
    assert list(table["n_spots"]) == [432] * 3
    assert list(table["verdict"]) == ["supported"] * 3
    assert table["evidence"].min() > 10
    assert table["stability"].min() > 0.95
    assert table["batch_share"].isna().all()
    assert summary(adata) == ["All 3 domains are supported by the data."]


@pytest.mark.parametrize("source", ["search", "single spots", "smoothed spots"])
def test_clusters_of_noise_are_not_supported(source):
    # Cells of three types lie at random, so clusters of single spots differ greatly, and still are no domains.
    adata = tissue(np.random.default_rng(1).integers(3, size=len(XY)))
    logs = np.log1p(adata.X.toarray())
    if source == "search":
        sw.tl.domains(adata, 5)
        table = sw.tl.diagnose(adata)
    else:
        width = 0 if source == "single spots" else 2
        smoothed = gaussian_filter(logs.reshape(SIDE, SIDE, -1), (width, width, 0))
        table = diagnose(adata, kmeans(smoothed.reshape(logs.shape), 5))
    assert table["evidence"].max() < 1
    assert not table["supported"].any()
    assert table["stability"].isna().all()
    assert summary(adata) == ["The data hold no spatial structure: the 5 domains differ by no more than chance."]


@pytest.mark.parametrize("n_spots", [30, 60])
def test_few_spots_of_noise_are_not_supported(n_spots):
    adata = tissue(np.zeros(n_spots, int), xy=XY[:n_spots])
    assert diagnose(adata, kmeans(adata.X.toarray(), 3))["evidence"].max() < 1


def test_random_labels_are_not_taken_for_a_lack_of_structure():
    adata = tissue(BANDS)
    table = diagnose(adata, np.random.default_rng(0).integers(4, size=len(XY)))
    assert not table["supported"].any()
    assert summary(adata) == ["None of the 4 domains is supported, although the data do hold spatial structure."]


def test_a_cut_through_a_domain_is_named():
    adata = tissue(BANDS)
    table = diagnose(adata, np.where((BANDS == 2) & (Y >= 18), 3, BANDS))
    assert list(table["verdict"]) == ["supported", "supported", "not distinct from d", "not distinct from c"]
    assert summary(adata) == [
        "2 of the 4 domains are supported by the data.",
        "Domains c and d do not differ from other domains clearly enough to rule out chance.",
        "Joining the domains that do not differ would leave 3.",
    ]


def test_clusters_of_the_noise_in_deep_spots_are_not_supported():
    adata = tissue(BANDS, depths=10, effect=1)
    within = kmeans(np.log1p(adata.X.toarray())[BANDS == 0], 4)
    table = diagnose(adata, np.concatenate([within, 3 + BANDS[BANDS > 0]]))
    assert list(table["supported"]) == [False] * 4 + [True] * 2


def test_a_splinter_counts_only_against_itself():
    codes = np.where((X < 3) & (Y < 3), 3, BANDS)
    codes[-1] = 4
    table = diagnose(tissue(BANDS), codes)
    assert list(table["verdict"]) == ["supported"] * 3 + ["not distinct from a", "scattered among other domains"]


def test_a_pattern_as_fine_as_the_spots_is_supported():
    field = gaussian_filter(np.random.default_rng(0).normal(size=(SIDE, SIDE)), 0.8).ravel()
    ranks = field.argsort().argsort() / len(field)
    table = diagnose(tissue(np.column_stack([ranks, 1 - ranks]), depths=5), (2 * ranks).astype(int))
    assert list(table["verdict"]) == ["supported"] * 2


def test_a_blend_is_a_border_only_if_it_is_thin_and_has_nothing_of_its_own():
    def verdicts(width, own):
        codes = np.digitize(X, [18 - width // 2, 18 + width // 2])
        middle = [0.5 - own / 2, 0.5 - own / 2, own]
        return list(diagnose(tissue(np.array([[1, 0, 0], middle, [0, 1, 0]])[codes], depths=3), codes)["verdict"])

    assert verdicts(2, own=0) == ["supported", "only the border between a and c", "supported"]
    assert verdicts(2, own=1) == verdicts(14, own=0) == ["supported"] * 3


def test_shallow_spots_are_a_fault_only_if_they_differ_in_nothing_else():
    depths = np.where(BANDS == 0, 0.25, 1)
    alike = diagnose(tissue(BANDS // 2, depths), BANDS)
    assert alike.loc["a", "verdict"] == "may be only the shallow spots of b"
    assert alike.loc["a", "depth"] / alike.loc["b", "depth"] == pytest.approx(0.25, abs=0.01)
    assert list(diagnose(tissue(BANDS, depths), BANDS)["verdict"]) == ["supported"] * 3


def test_a_domain_of_one_batch_is_pointed_out_but_stays_supported():
    codes = np.concatenate([BANDS, BANDS % 2])
    adata = tissue(codes, np.repeat([1, 4], len(XY)), xy=np.vstack([XY, XY]))
    adata.obs["slice"] = np.repeat(["first", "second"], len(XY))
    table = diagnose(adata, codes)
    assert list(table["verdict"]) == ["supported", "supported", "supported; almost only in first"]
    np.testing.assert_allclose(table["batch_share"], [2 / 3, 1 / 2, 1])
    np.testing.assert_allclose(table["depth"], 1, atol=0.15)
    assert "may be real" in summary(adata)[1]

    # A batch that holds nearly everything holds nearly all of every domain.
    adata = adata[: len(XY) + 20].copy()
    assert list(diagnose(adata, codes[: adata.n_obs])["verdict"]) == ["supported"] * 3


def test_domains_are_shared_or_belong_to_a_sample(tmp_path):
    # a is everywhere; b is in two mice, and has three stray spots in the third; c is in both slices of one mouse.
    strays = np.where(np.arange(len(XY)) < 3, 1, 0)
    codes = np.concatenate([BANDS, BANDS, BANDS % 2, strays])
    adata = tissue(codes, xy=np.vstack([XY] * 4))
    adata.obs["slice"] = np.repeat(list("1234"), len(XY))
    by_slice = diagnose(adata, codes, batch_key=False)
    assert list(by_slice["sharing"]) == ["shared by all 4 samples", *(f"shared by {n} of 4 samples" for n in (3, 2))]
    assert list(by_slice["verdict"]) == ["supported"] * 3

    adata.obs["mouse"] = np.repeat(list("xxyz"), len(XY))
    table = diagnose(adata, codes, batch_key=False)
    assert list(table["n_samples"]) == [3, 2, 1]
    assert list(table["sharing"]) == ["shared by all 3 samples", "shared by 2 of 3 samples", "belongs to x"]
    assert table.loc["c", "verdict"] == "supported; almost only in x"
    assert summary(adata)[1:] == [
        "Domain c lies almost wholly in one sample, so it may not hold for others.",
        "Domain a is shared by all 3 samples.",
        "Domain b is shared by only some of the samples.",
    ]
    axes = sw.pl.diagnosis(adata)
    np.testing.assert_allclose(axes[-1].collections[0].get_offsets()[:, 0], [1, 2 / 3, 1 / 3])
    assert "<td>belongs to x</td>" in sw.report(adata, tmp_path / "report.html").read_text(encoding="utf-8")
    assert list(diagnose(adata, codes, sample_key="slice")["n_samples"]) == [4, 3, 2]


def test_a_real_domain_that_the_search_passes_over_is_unstable():
    # Asked for two domains, the search draws the strong border between the halves, and not the faint patch.
    patch = (X < 10) & (Y < 10)
    shares = np.column_stack([X < 18, X >= 18, 0.4 * patch])
    table = diagnose(tissue(shares / shares.sum(1, keepdims=True), depths=3), patch.astype(int))
    assert table.loc["b", "verdict"] == "supported, but not found again"
    assert table.loc["b", "stability"] == pytest.approx(2 * 100 / (100 + 648), abs=0.05)


def test_one_domain_says_whether_there_is_more():
    for truth, start in [(BANDS, "There is one domain, but"), (0 * BANDS, "The data hold no spatial structure")]:
        adata = tissue(truth)
        assert list(diagnose(adata, 0 * BANDS)["verdict"]) == ["the only domain"]
        assert summary(adata)[0].startswith(start)


def test_unlabelled_spots_are_left_out():
    codes = np.where((BANDS == 1) | (np.random.default_rng(0).random(len(XY)) < 0.3), -1, BANDS)
    table = diagnose(tissue(BANDS), codes)
    assert table["n_spots"].to_dict() == {"a": np.sum(codes == 0), "c": np.sum(codes == 2)}
    assert list(table["verdict"]) == ["supported"] * 2


def test_tiles_of_large_data_hold_a_rare_domain(monkeypatch, tmp_path):
    monkeypatch.setattr(_diagnose_tissue, "_MOST_SPOTS", 4096)
    xy = np.indices((160, 160)).reshape(2, -1).T
    codes = np.where(np.hypot(*(xy - [100, 37]).T) < 7, 2, xy[:, 0] // 80)
    adata = tissue(codes, xy=xy)
    table = diagnose(adata, codes)
    assert list(table["verdict"]) == ["supported"] * 3
    assert list(table["n_spots"]) == list(np.bincount(codes))
    assert adata.uns["domain_diagnosis"]["n_spots"] < 6000

    adata.write_h5ad(tmp_path / "a.h5ad")
    forms = [ad.read_h5ad(tmp_path / "a.h5ad", backed="r"), sw.read(tmp_path / "a.h5ad", lazy=True)]
    mdata = mudata.MuData({"rna": adata})
    mdata.obs["domain"] = adata.obs["domain"]
    for data in [*forms, mdata]:
        pd.testing.assert_frame_equal(sw.tl.diagnose(data), table)


def test_it_is_stored_and_survives_a_file(result, expected, tmp_path, contents):
    adata = result.copy()
    sw.tl.diagnose(adata)["verdict"] = "edited"
    adata.write_h5ad(tmp_path / "a.h5ad")
    stored = sw.tl.Diagnosis.of(ad.read_h5ad(tmp_path / "a.h5ad"))
    pd.testing.assert_frame_equal(stored.table, expected)
    assert stored.summary == ["All 4 domains are supported by the data.", "Every domain is shared by both samples."]
    del adata.uns["domain_diagnosis"]
    assert contents(adata) == contents(result)


def test_the_order_of_rows_and_the_names_do_not_matter(result, expected):
    adata = result[np.random.default_rng(0).permutation(result.n_obs)]
    np.testing.assert_allclose(sw.tl.diagnose(adata)["stability"], expected["stability"])
    assert "domain_diagnosis" in adata.uns
    sw.tl.relabel(adata, {0: "L2/3", 1: "<b>"})
    table = sw.tl.diagnose(adata)
    assert list(table.index) == ["L2/3", "<b>", "2", "3"]
    np.testing.assert_allclose(table["evidence"], expected["evidence"], rtol=1e-3)


def test_the_recorded_keys_are_used(result, expected, notices):
    adata = ad.AnnData(obs=result.obs[["slice"]].set_axis(["part"], axis=1), var=result.var, layers={"n": result.X})
    adata.obsm["places"] = result.obsm["spatial"]
    sw.tl.domains(adata, 4, layer="n", slice_key="part", spatial_key="places")
    pd.testing.assert_frame_equal(sw.tl.diagnose(adata), expected)
    assert not notices()


def test_views_count_as_they_did_for_the_domains():
    protein = tissue(BANDS)
    mdata = mudata.MuData({"rna": tissue(0 * BANDS), "prot": protein})
    sw.tl.domains(mdata, 3, views={"prot": "protein"})
    assert sw.tl.diagnose(mdata)["supported"].all()
    sw.tl.domains(mdata, 3, views=[])
    assert not sw.tl.diagnose(mdata)["supported"].any()

    alone = ad.AnnData(obs=protein.obs, obsm={"spatial": XY, "prot": protein.X})
    sw.tl.domains(alone, 3, views={"prot": "protein"})
    table = sw.tl.diagnose(alone)
    assert table["supported"].all()
    assert table["depth"].isna().all()


def test_an_embedding_alone_is_not_judged(notices):
    adata = ad.AnnData(obs=pd.DataFrame(index=range(len(XY))).rename(index=str), obsm={"spatial": XY})
    adata.obsm["X_own"] = np.log1p(tissue(BANDS).X.toarray())
    sw.tl.cluster(adata, 3, use_rep="X_own")
    table = sw.tl.diagnose(adata)
    assert table["evidence"].isna().all()
    assert list(table["verdict"]) == ["not judged"] * 3
    assert notices() == summary(adata)
    assert "the spots' own measurements" in summary(adata)[0]
    assert sw.tl.diagnose(adata, views={"X_own": "features"})["supported"].all()


def test_a_spatialdata_is_judged_by_its_table(result, expected):
    spatialdata = pytest.importorskip("spatialdata")
    sdata = spatialdata.SpatialData(tables={"spots": spatialdata.models.TableModel.parse(result.copy())})
    pd.testing.assert_frame_equal(sw.tl.diagnose(sdata), expected)
    assert "domain_diagnosis" in sdata["spots"].uns


def test_a_released_result_is_judged():
    adata = ad.read_h5ad(Path(__file__).parent / "released/format_1/result.h5ad")
    table = sw.tl.diagnose(adata)
    assert table["n_spots"].to_dict() == adata.obs["domain"].value_counts().to_dict()
    assert table[["evidence", "batch_share"]].notna().all(axis=None)


def test_mistakes_are_named_and_write_nothing(result):
    adata = result.copy()
    adata.obs["barcode"] = adata.obs_names
    adata.obs["nothing"] = np.nan
    for options, error, text in [
        ({"key": "niche"}, KeyError, "no column 'niche'"),
        ({"key": "barcode"}, ValueError, "1000 different labels"),
        ({"key": "nothing"}, ValueError, "0 different labels"),
        ({"layer": "raw"}, ValueError, "no layer 'raw'"),
        ({"seed": -1}, ValueError, "seed must be"),
    ]:
        with pytest.raises(error, match=text):
            sw.tl.diagnose(adata, **options)
    assert list(adata.uns) == list(result.uns)
