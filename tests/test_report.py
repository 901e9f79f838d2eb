"""The HTML report."""

import base64
import io
import re
import subprocess
import sys
from html.parser import HTMLParser

import anndata as ad
import matplotlib.pyplot as plt
import mudata
import numpy as np
import pandas as pd
import pytest
from harmonypy import compute_lisi
from PIL import Image

import spotweave as sw

HOSTILE = '"><script>document.title="run"</script><img src=x onerror=alert(1)>$a_b^$ {{7*7}}'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self._section = [], {}, None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self._section = dict(attrs)["id"] if tag == "section" else self._section

    def handle_data(self, data):
        self.text[self._section] = " ".join(f"{self.text.get(self._section, '')} {data}".split())

    def pictures(self, name):
        sources = [attrs["src"] for tag, attrs in self.tags if tag == "img" and attrs.get("class") == name]
        return [np.array(Image.open(io.BytesIO(base64.b64decode(x.split(",")[1]))).convert("RGBA")) for x in sources]


def render(data, folder, **options):
    return Page(sw.report(data, folder / "report.html", **options).read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def result():
    adata = sw.datasets.simulate(300, n_genes=40, n_domains=3)
    sw.tl.domains(adata, "auto", slice_key="slice")
    return adata


@pytest.fixture(scope="module")
def hostile_page(result, tmp_path_factory):
    adata = result.copy()
    adata.var_names = adata.var_names + HOSTILE
    for key in ("domain", "slice", "cell_type"):
        adata.obs[key] = adata.obs[key].cat.rename_categories(lambda name: name + HOSTILE)
    adata.uns["domain"]["params"]["note"] = adata.uns["source"] = HOSTILE
    return sw.report(adata, tmp_path_factory.mktemp("hostile") / "report.html", title=HOSTILE)


def test_all_sections_hold_the_results_and_nothing_is_changed(result, tmp_path):
    adata, figures = result.copy(), plt.get_fignums()
    page = render(adata, tmp_path)
    pd.testing.assert_frame_equal(adata.obs, result.obs)
    assert repr(adata) == repr(result)
    assert (adata.X != result.X).nnz == 0
    assert plt.get_fignums() == figures

    assert len(page.pictures("domains")) == len(page.pictures("confidence")) == 2
    for name, size in adata.obs["domain"].value_counts().items():
        assert f"{name} {size} {size / 600:.1%}" in page.text["domains"]
    assert f"{adata.obs['domain'].nunique()} scored best" in page.text["number"]
    for name, genes in sw.tl.markers(adata).groupby("group", observed=True):
        assert f"{name} {genes['names'].iloc[0]} " in page.text["markers"]
    share = (adata.obs["domain"][:300] == "0").mean()
    assert f"0: {share:.1%}" in [attrs.get("title") for _, attrs in page.tags]
    assert f"spotweave {sw.__version__}" in page.text["parameters"]
    links = [value for _, attrs in page.tags for name, value in attrs.items() if name in ("src", "href")]
    assert all(link.startswith(("data:", "#")) for link in links)


def test_the_verdicts_open_the_page_and_follow_the_labels(result, tmp_path):
    adata = result.copy()
    adata.obs["domain"] = adata.obs["annotation"]
    page = render(adata, tmp_path)
    assert "All 3 domains are supported by the data." in page.text[None]
    for name, row in sw.tl.diagnose(adata).iterrows():
        assert (
            f"{name} supported {row.sharing} {row.evidence:.2f} {row.closest} {row.stability:.2f}"
            in page.text["diagnosis"]
        )

    adata.uns["domain_diagnosis"]["summary"] = ["As it was stored."]
    assert "As it was stored." in render(adata, tmp_path, overwrite=True).text[None]
    adata.obs["domain"] = np.random.default_rng(0).permutation(adata.obs["domain"])
    assert "None of the 3 domains is supported" in render(adata, tmp_path, overwrite=True).text[None]


def test_patches_are_counted_without_the_specks(tmp_path):
    xy = np.indices((30, 30)).reshape(2, -1).T
    is_island = (np.abs(xy % 15 - 7) < 3).all(1) | (xy == 15).all(1)
    obs = pd.DataFrame({"domain": np.where(is_island, "island", "sea")}).rename(index=str)
    page = render(ad.AnnData(obs=obs, obsm={"spatial": xy}), tmp_path)
    assert "island 101 11.2% 4 25 sea 799 88.8% 1 799" in page.text["domains"]


def test_a_failed_diagnosis_leaves_the_rest_of_the_page(result, tmp_path, monkeypatch):
    monkeypatch.setattr(sw.tl.Diagnosis, "make", lambda *_, **__: 1 / 0)
    page = render(result, tmp_path)
    assert "could not be judged. division by zero" in page.text[None]
    assert len(page.pictures("domains")) == 2


def test_one_domain_in_noise(tmp_path):
    adata = sw.datasets.simulate(300, n_genes=40)
    adata.obsm["spatial"] = np.random.default_rng(0).random((600, 2))
    sw.tl.domains(adata, "auto", slice_key="slice")
    page = render(adata, tmp_path)
    assert "The data hold no spatial structure" in page.text[None]
    assert "1 scored best. No division" in page.text["number"]
    assert "A single domain" in page.text["markers"]


def test_the_other_levels_are_named(result, tmp_path):
    adata = result.copy()
    scores = pd.DataFrame({"n_domains": [1, 2, 3, 4], "score": [0, 2, 3, 1], "level": [False, True, True, True]})
    adata.uns["domain"] |= {"n_domains_scores": scores, "levels": np.array([2, 3, 4])}
    adata.obsm["domain_levels"] = pd.DataFrame({"2": "0", "4": "0"}, adata.obs_names, dtype="category")
    text = render(adata, tmp_path).text["number"]
    assert "3 scored best" in text
    assert 'also support 2, 4 domains. Those labels are in obsm["domain_levels"]' in text
    assert "runners-up" not in text


def listed_markers(table):
    """The text that the page should hold for each domain."""
    best = table.query("raised and pvals_adj < 0.05").groupby("group", observed=True).head(8)
    entries = best["names"] + best["logfoldchanges"].map(" {:.1f}".format)
    return [f"{name} {' '.join(genes)}" for name, genes in entries.groupby(best["group"], observed=True)]


def test_markers_are_those_of_the_tool_also_where_they_are_faint(tmp_path):
    rng, n = np.random.default_rng(0), 60_000
    domains, slices = rng.integers(2, size=n), rng.integers(2, size=n)
    domains[:500] = slices[:500] = 2
    rates = np.full((3, 20), 0.2)
    rates[:, :2] = [[0.012, 0.008], [0.008, 0.012], [0.1, 0.1]]
    obs = pd.DataFrame({"domain": domains, "slice": slices}).rename(index=str)
    adata = ad.AnnData(rng.poisson(rates[domains]).astype(np.float32), obs=obs, obsm={"spatial": rng.random((n, 2))})
    adata.var_names = [f"gene_{i}" for i in range(20)]
    text = render(adata, tmp_path).text["markers"]
    first, second = listed_markers(sw.tl.markers(adata))
    assert first.startswith("0 gene_0") and second.startswith("1 gene_1")
    assert f"{first} {second} 2 This domain shares no slice" in text
    assert "all 60,000 spots" in text


def test_markers_come_from_the_recorded_modality_and_layer(result, tmp_path):
    protein = ad.AnnData(obs=result.obs[[]], var=pd.DataFrame(index="cd_" + result.var_names), layers={"n": result.X})
    mdata = mudata.MuData({"rna": ad.AnnData(result.X, obs=result.obs[[]], var=result.var), "prot": protein})
    mdata.obs[["domain", "slice"]], mdata.obsm["spatial"] = result.obs[["domain", "slice"]], result.obsm["spatial"]
    mdata.uns["domain"] = {"params": {"n_domains": 3, "slice_key": "slice", "modality": "prot", "layer": "n"}}
    text = render(mdata, tmp_path).text["markers"]
    assert "cd_gene" in text and " ".join(listed_markers(sw.tl.markers(mdata))) in text


def test_mixing_is_the_ilisi_of_all_spots(tmp_path):
    xy = np.random.default_rng(0).random((20_000, 2))
    obs = pd.DataFrame({"domain": xy[:, 1] > 0.5, "slice": (xy[:, 0] * 16).astype(int) % 2}).rename(index=str)
    adata = ad.AnnData(obs=obs, obsm={"spatial": xy})
    adata.uns["domain"] = {"params": {"n_domains": 2, "slice_key": "slice", "use_rep": "spatial"}}
    shown = float(re.search(r"come from (\S+) slices", render(adata, tmp_path).text["mixing"])[1])
    assert shown == pytest.approx(np.median(compute_lisi(xy, obs, ["slice"])), abs=0.02)


def test_a_report_needs_no_torch(result, tmp_path):
    result.copy().write_h5ad(tmp_path / "result.h5ad")
    code = "import sys, spotweave as sw; sw.report(sw.read('result.h5ad'), 'report.html'); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not {"torch", "scvi"} & set(run.stdout.split())


def test_mixing_tells_a_batch_effect_from_none(result, tmp_path):
    adata, scores = result.copy(), []
    noise = np.random.default_rng(0).normal(size=(600, 5))
    for shift in (0, 50):
        adata.obsm["X_spectral_integrated"] = noise + shift * adata.obs["slice"].cat.codes.to_numpy()[:, None]
        scores.append(float(re.search(r"mixing is (\S+)", render(adata, tmp_path, overwrite=True).text["mixing"])[1]))
    assert scores[0] > 0.9
    assert scores[1] == 0


def test_domains_lie_over_their_own_part_of_the_image(tmp_path):
    x, y = np.mgrid[1000:3000:50, 2000:3000:50].reshape(2, -1)
    corner = (x < 1500) & (y < 2400)
    adata = ad.AnnData(obs=pd.DataFrame({"domain": np.where(corner, "b", "a")}, index=np.arange(len(x)).astype(str)))
    image = np.ones((400, 400, 3))
    image[:238, :148] = 0
    adata.obsm["spatial"], adata.uns["domain_colors"] = np.column_stack([x, y]), ["red", "blue"]
    adata.uns["spatial"] = {"any": {"images": {"lowres": image}, "scalefactors": {"tissue_lowres_scalef": 0.1}}}
    page = render(adata, tmp_path)
    (layer,), (tissue,) = page.pictures("domains"), page.pictures("tissue")
    tissue = np.array(Image.fromarray(tissue).resize(layer.shape[1::-1]))
    blue, red = (layer == [0, 0, 255, 255]).all(2), (layer == [255, 0, 0, 255]).all(2)
    assert blue.sum() / (blue | red).sum() == pytest.approx(corner.mean(), abs=0.005)
    assert tissue[blue, 0].mean() < 10
    assert tissue[red, 0].mean() > 245
    assert "no markers" in page.text["markers"]


def test_names_stay_text(hostile_page):
    page = Page(hostile_page.read_text(encoding="utf-8"))
    assert [tag for tag, _ in page.tags].count("script") == 2  # ours, and its data
    assert not [name for _, attrs in page.tags for name in attrs if name.startswith("on")]
    assert all(HOSTILE in page.text[section] for section in ("domains", "diagnosis", "markers", "composition"))
    assert HOSTILE in page.text["parameters"]


@pytest.mark.parametrize("n_slices", [8, 200])
def test_a_million_cells_of_noise_stay_under_20_mb(tmp_path, n_slices):
    rng, n = np.random.default_rng(0), 1_000_000
    obs = {"slice": pd.Categorical(np.arange(n) % n_slices + 100), "domain": pd.Categorical(rng.integers(0, 30, n))}
    obs = pd.DataFrame(obs | {"domain_confidence": rng.random(n)}, index=np.arange(n).astype(str))
    adata = ad.AnnData(obs=obs, obsm={"spatial": rng.random((n, 2))})
    library = {"images": {"lowres": rng.random((300, 300, 3))}, "scalefactors": {"tissue_lowres_scalef": 300}}
    adata.uns["spatial"] = {str(name + 100): library for name in range(n_slices)}
    path = sw.report(adata, tmp_path / "report.html")
    assert path.read_text(encoding="utf-8").count('class="tissue"') == n_slices
    assert path.stat().st_size < 20e6


def test_counts_on_disk_give_the_same_markers(result, tmp_path):
    result.copy().write_h5ad(tmp_path / "a.h5ad")
    forms = (result, ad.read_h5ad(tmp_path / "a.h5ad", backed="r"), sw.read(tmp_path / "a.h5ad", lazy=True))
    assert len({render(data, tmp_path, overwrite=True).text["markers"] for data in forms}) == 1


def test_refusals_write_nothing(result, tmp_path):
    with pytest.raises(KeyError, match=r"sw\.tl\.domains"):
        sw.report(result, tmp_path / "new" / "report.html", key="niche")
    assert not list(tmp_path.iterdir())
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        sw.report(result, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == "mine"


def test_stored_test_of_conditions_is_shown_until_the_labels_change(tmp_path):
    adata = sw.datasets.simulate(100, n_slices=4, n_genes=20, private_domain=True)
    adata.obs["condition"] = adata.obs["condition"].cat.rename_categories({"treated": "<drug>"})
    test = sw.tl.composition(adata, "annotation", sample_key="slice", condition_key="condition").test
    text = sw.report(adata, tmp_path / "with.html", key="annotation").read_text(encoding="utf-8")
    assert text.count("<td>&lt;drug&gt;</td>") == len(test)
    assert f'<td class="n">{test["pval_adj"].min():.2g}</td></tr>' in text
    adata.obs["annotation"] = adata.obs["annotation"].array[::-1]
    text = sw.report(adata, tmp_path / "without.html", key="annotation").read_text(encoding="utf-8")
    assert "<h3>Conditions</h3>" not in text


def test_stored_genes_between_conditions_are_shown_as_text_until_the_labels_change(tmp_path):
    adata = sw.datasets.simulate(150, n_slices=6, n_genes=30, n_domains=2, depth=300, batch_effect=0.1)
    adata.X = adata.X.toarray()
    adata.X[adata.obs["condition"] == "treated", 0] *= 8
    adata.var_names = [f"gene {HOSTILE}", *adata.var_names[1:]]
    adata.obs["condition"] = adata.obs["condition"].cat.rename_categories({"treated": HOSTILE})
    table = sw.tl.differential_expression(adata, "annotation", sample_key="slice", condition_key="condition")
    page = render(adata, tmp_path, key="annotation")
    assert f"3 against 3 30 1 0 gene {HOSTILE} {table['log2_fold_change'][0]:+.1f}" in page.text["conditions"]
    assert [tag for tag, _ in page.tags].count("script") == 2  # ours, and its data
    adata.obs["annotation"] = adata.obs["annotation"].array[::-1]
    assert "conditions" not in render(adata, tmp_path, key="annotation", overwrite=True).text
