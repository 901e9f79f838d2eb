"""Sections that share one set of coordinates, fields of view, and piles of cells."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans

import spotweave as sw
from spotweave.data import Layout, Setup, Tissue, check_sections
from spotweave.graph import spatial_graph


def stacked(kind="cells", n_slices=2, n_spots=1200, seed=0):
    """Sections centred on one point, with no column for them. Also returns each spot's section."""
    adata = sw.datasets.simulate(n_spots, n_slices=n_slices, n_genes=100, depth=150, kind=kind, seed=seed)
    sections = adata.obs.pop("slice").astype(str)
    del adata.obs["condition"]
    xy = pd.DataFrame(adata.obsm["spatial"], adata.obs_names)
    adata.obsm["spatial"] = (xy - xy.groupby(sections).transform("mean")).to_numpy()
    return adata, sections


def shuffled(adata):
    return adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()


def accuracy(adata):
    return sw.metrics.ari(adata.obs["annotation"], adata.obs["domain"])


@pytest.mark.parametrize("kind", ["cells", "spots"])
@pytest.mark.parametrize("n_slices", [2, 5])
@pytest.mark.parametrize("arrange", [lambda adata: adata, shuffled], ids=["joined", "shuffled"])
def test_a_column_of_any_name_is_found_and_named(kind, n_slices, arrange):
    adata, sections = stacked(kind, n_slices, seed=n_slices)
    adata.obs["mouse"] = sections
    adata = arrange(adata)
    with pytest.raises(ValueError, match=r"on top of each other.*\['mouse'\].*slice_key='mouse'"):
        sw.tl.domains(adata, 5)
    assert "domain" not in adata.obs
    sw.tl.domains(adata, 5, slice_key="mouse")
    assert accuracy(adata) > 0.7


@pytest.mark.parametrize("shift", [0.3, 0.6])
def test_sections_that_overlap_in_part_are_found(shift):
    adata, sections = stacked(n_spots=3000)
    adata.obs["mouse"] = sections
    adata.obsm["spatial"][sections == "slice_1", 0] += shift * np.ptp(adata.obsm["spatial"][:, 0])
    with pytest.raises(ValueError, match="slice_key='mouse'"):
        sw.tl.domains(adata, 5)


def at_a_rim(kind, n_spots, shift, seed=0):
    """Two sections in obs["mouse"], of which the second is moved along x by a share of its width."""
    adata = sw.datasets.simulate(n_spots, n_slices=2, kind=kind, seed=seed)
    adata.obs = pd.DataFrame({"mouse": adata.obs["slice"]})
    first, second = np.split(adata.obsm["spatial"], 2)
    first -= first.mean(0)
    second -= second.mean(0)
    second[:, 0] += shift * np.ptp(second[:, 0])
    return adata


def check(adata):
    """Test for sections without fitting a model."""
    setup = Setup.resolve(adata)
    tissue = Tissue.read(adata, setup, 2**30)
    check_sections(adata, setup, tissue.layout, tissue.expression.normalized)


def test_sections_that_share_only_a_corner_are_found():
    adata = at_a_rim("cells", 20_000, 0.8)
    with pytest.raises(ValueError, match="slice_key='mouse'"):
        check(adata)
    del adata.obs["mouse"]
    with pytest.raises(ValueError, match="follow each other in the rows"):
        check(adata)


@pytest.mark.parametrize(
    ("n_spots", "seed", "shift"), [(20_000, 2, 0.7), (20_000, 2, 0.8), (8000, 3, 0.9), (8000, 12, 0.8)]
)
def test_sections_are_found_where_like_tissue_lies_on_like(n_spots, seed, shift):
    with pytest.raises(ValueError, match="slice_key='mouse'"):
        check(at_a_rim("cells", n_spots, shift, seed))


def test_three_organs_on_one_slide_are_not_refused():
    organs = [sw.datasets.simulate(2000, n_slices=1, kind="cells", n_domains=3, seed=seed) for seed in range(3)]
    for number, organ in enumerate(organs):
        organ.obsm["spatial"] += [10_000 * number, 0] - organ.obsm["spatial"].min(0)
        organ.obs = organ.obs[[]]
    check(ad.concat(organs, index_unique="-"))


def test_grids_that_share_a_thin_rim_are_found_in_any_order_of_the_rows():
    adata = sw.datasets.simulate(40_000, n_slices=2, n_genes=50)
    adata.obs = pd.DataFrame({"mouse": adata.obs["slice"]})
    # The simulated grid has 187 columns. The second lies upside down, on the last four columns of the first.
    row, column = np.divmod(np.arange(40_000), 187)
    grid = np.column_stack([column, row])
    adata.obsm["spatial"] = np.vstack([grid, grid * [1, -1] + [183.1, row.max()]])
    with pytest.raises(ValueError, match="slice_key='mouse'"):
        check(shuffled(adata))


def test_sections_side_by_side_are_not_refused():
    check(at_a_rim("cells", 10_000, 1.1))


@pytest.mark.parametrize("kind", ["cells", "spots"])
@pytest.mark.parametrize("seam", [0, 0.01, 0.02])
def test_fields_of_view_that_abut_or_share_a_seam_are_no_sections(kind, seam):
    slide = sw.datasets.simulate(16_000, n_slices=1, n_genes=100, kind=kind)
    xy = slide.obsm["spatial"] - slide.obsm["spatial"].min(0)
    xy /= xy.max()
    fields = {}
    for corner in np.ndindex(3, 3):
        start = np.array(corner) / 3
        inside = (xy >= start) & (xy < start + 1 / 3 + seam)
        fields[str(corner)] = slide[inside.all(1)]
    adata = ad.concat(fields, label="position", index_unique="-")
    adata.obsm["spatial"] += np.random.default_rng(0).normal(0, 5, (adata.n_obs, 2))
    check(adata)


def test_regions_whose_cells_mingle_at_the_borders_are_no_sections():
    adata = sw.datasets.simulate(20_000, n_slices=1, n_genes=100)
    adata.obsm["spatial"] += np.random.default_rng(0).normal(0, 300, (adata.n_obs, 2))
    adata.obs["compartment"] = adata.obs["annotation"].cat.codes % 2
    check(shuffled(adata))


def test_a_column_of_numbers_is_found():
    adata, sections = stacked()
    adata.obs["bregma"] = sections.map({"slice_0": -0.04, "slice_1": -0.09})
    with pytest.raises(ValueError, match="slice_key='bregma'"):
        sw.tl.domains(adata, 5)


@pytest.mark.parametrize("pattern", ["B{spot}-1_{section}", "s{section}_B{spot}-1", "B{spot}-{section}"])
def test_sections_are_found_in_the_names_of_the_spots(pattern):
    adata, _ = stacked("spots")
    adata.obs_names = [pattern.format(spot=row % 1200, section=row // 1200) for row in range(2400)]
    with pytest.raises(ValueError, match="Only the spots' names tell them apart"):
        sw.tl.domains(shuffled(adata), 5)


@pytest.mark.parametrize(("kind", "n_slices"), [("cells", 2), ("spots", 3), ("spots", 6), ("spots", 60)])
def test_sections_are_found_in_the_order_of_the_rows(kind, n_slices):
    with pytest.raises(ValueError, match="follow each other in the rows"):
        sw.tl.domains(stacked(kind, n_slices)[0], 5)


def test_sections_within_named_slices_are_found():
    adata, sections = stacked("spots", 4)
    adata.obs["cut"] = sections.str[-1].astype(int) % 2
    adata.obs["patient"] = sections.str[-1].astype(int) // 2
    with pytest.raises(ValueError, match=r"Within obs\['patient'\], the columns \['cut'\]"):
        sw.tl.domains(adata, 5, slice_key="patient")


def test_cluster_and_new_slices_are_checked_too():
    adata, sections = stacked()
    adata.obs["mouse"] = sections
    adata.obsm["logs"] = np.log1p(adata.X.toarray())
    model = sw.tl.domains(adata[:1200].copy(), 5)
    with pytest.raises(ValueError, match="slice_key='mouse'"):
        model.predict(adata)
    with pytest.raises(ValueError, match="slice_key='mouse'"):
        sw.tl.cluster(adata, 5, use_rep="logs")


def test_whoever_insists_on_one_slice_gets_a_notice(notices):
    adata, sections = stacked()
    adata.obs["mouse"] = sections
    sw.tl.domains(adata, 5, slice_key=False)
    assert sum("on top of each other" in notice for notice in notices()) == 1


@pytest.mark.parametrize("slice_key", [None, False])
def test_z_in_another_unit_is_refused(slice_key):
    adata, sections = stacked()
    adata.obsm["spatial"] = np.column_stack([adata.obsm["spatial"], 0.05 * (sections == "slice_1")])
    with pytest.raises(ValueError, match="give z in the unit of x and y"):
        sw.tl.domains(adata, 5, slice_key=slice_key)


@pytest.mark.parametrize("step", [1.0, 10.0])
def test_aligned_sections_of_a_volume_are_one_slice(step):
    adata = sw.datasets.simulate(4000, n_slices=1, kind="cells")
    adata.obs["plane"] = np.arange(4000) // 1000
    adata.obsm["spatial"] = np.column_stack([adata.obsm["spatial"], step * adata.obs["plane"]])
    sw.tl.domains(adata, 5, slice_key=False, batch_key="plane")
    assert accuracy(adata) > 0.8


@pytest.mark.parametrize("kind", ["cells", "spots"])
@pytest.mark.parametrize("sort_by", [None, "cell_type", "annotation", "grid_column"])
def test_cell_types_regions_and_folds_are_no_sections(kind, sort_by, notices):
    adata = sw.datasets.simulate(2500, n_slices=1, kind=kind, seed=1)
    adata.obs["cluster"] = KMeans(3, n_init=1, random_state=0).fit_predict(np.log1p(adata.X.toarray()))
    adata.obs["fold"] = np.arange(2500) % 3
    adata.obs["grid_column"] = np.arange(2500) % 50
    adata.obs["genes_seen"] = (adata.X > 0).sum(1).A1
    adata.obs["notes"] = [[row] for row in range(2500)]
    if sort_by:
        adata = adata[np.argsort(adata.obs[sort_by].to_numpy(), kind="stable")].copy()
    sw.tl.domains(adata, 5)
    assert accuracy(adata) > 0.8 and not notices()


def in_fields_of_view(key, flip=False, seed=0):
    """One slide whose positions in "spatial" start again in each of 16 fields, as CosMx's readers leave it."""
    adata = sw.datasets.simulate(4000, n_slices=1, kind="cells", seed=seed)
    del adata.obs["slice"]
    on_slide = adata.obsm["spatial"] - adata.obsm["spatial"].min(0)
    square, local = np.divmod(on_slide, on_slide.max() / 4 + 1)
    adata.obs["fov"] = pd.Categorical((square @ [4, 1]).astype(int).astype(str))
    adata.obsm["spatial"] = np.round(local * [1, -1 if flip else 1])
    adata.uns["spatial"] = {name: {"images": {}} for name in adata.obs["fov"].cat.categories}
    if key:
        adata.obsm[key] = on_slide
    return adata


@pytest.mark.parametrize(("key", "flip"), [("spatial_fov", False), ("global", True)])
@pytest.mark.parametrize("slice_key", [None, False])
def test_fields_of_view_are_put_together(key, flip, slice_key):
    adata = in_fields_of_view(key, flip)
    model = sw.tl.domains(adata, 5, slice_key=slice_key)
    params = adata.uns["domain"]["params"]
    assert params["spatial_key"] == key and "slice_key" not in params and accuracy(adata) > 0.85
    # New data may come from another reader.
    new = in_fields_of_view("global" if key == "spatial_fov" else "spatial_fov")[::2].copy()
    assert sw.metrics.ari(new.obs["annotation"], model.predict(new)) > 0.8


def test_fields_are_put_together_whatever_the_unit_of_the_slide_and_the_case_of_the_column():
    adata = in_fields_of_view("spatial_fov")
    adata.obsm["spatial_fov"] *= 0.12e-3
    adata.obs = adata.obs.rename(columns={"fov": "FOV"})
    sw.tl.domains(adata, 5)
    assert adata.uns["domain"]["params"]["spatial_key"] == "spatial_fov" and accuracy(adata) > 0.85


def test_slides_that_are_read_together_are_not_cut_into_fields(tmp_path):
    for name in "ab":
        in_fields_of_view("spatial_fov").write_h5ad(tmp_path / f"{name}.h5ad")
    adata = sw.read([tmp_path / "a.h5ad", tmp_path / "b.h5ad"])
    sw.tl.domains(adata, 5)
    assert list(adata.obs["slice"].cat.categories) == ["a", "b"] and accuracy(adata) > 0.85


def test_analyses_of_given_labels_use_the_slides_positions():
    adata = in_fields_of_view("spatial_fov")
    scores = sw.comparison.compare(adata, ["annotation"], label_key="annotation")
    assert scores["pas"].item() == sw.metrics.pas(adata.obsm["spatial_fov"], adata.obs["annotation"])


def test_image_features_are_taken_from_each_fields_own_image():
    adata = in_fields_of_view("spatial_fov")
    side = int(adata.obsm["spatial"].max()) + 2
    for name, library in adata.uns["spatial"].items():
        library["images"]["hires"] = np.full((side, side, 3), 10 * int(name), dtype=np.uint8)
        library["scalefactors"] = {"tissue_hires_scalef": 1, "spot_diameter_fullres": 3}
    sw.tl.image_features(adata)
    brightness = adata.obsm["histology"].iloc[:, 0]
    assert np.corrcoef(brightness, adata.obs["fov"].astype(int))[0, 1] > 0.999


def test_fields_that_are_named_as_slices_keep_their_own_positions():
    adata = in_fields_of_view("spatial_fov")
    sw.tl.domains(adata, 5, slice_key="fov")
    assert adata.uns["domain"]["params"]["spatial_key"] == "spatial"


def test_fields_without_the_slides_positions_are_refused_as_one_slice():
    with pytest.raises(ValueError, match=r"local to each field of view in obs\['fov'\]"):
        sw.tl.domains(in_fields_of_view(None), 5, slice_key=False)


def test_the_notice_of_the_slices_is_given_once_for_each_object(notices):
    adata = sw.datasets.simulate(600, n_domains=3)
    for data in (adata, adata, adata.copy()):
        sw.tl.domains(data, 3)
    assert notices() == 2 * ["Using obs['slice'] as slice_key: 2 slices."]


def test_a_pile_of_cells_has_no_hubs_and_leaves_the_other_cells_alone():
    others = 1 + np.random.default_rng(0).random((500, 2))
    layout = Layout.of_points(np.vstack([others, np.zeros((40_000, 2))]))
    graph = spatial_graph(layout)[layout.rank][:, layout.rank]
    # Hubs are what made the search and all later products quadratic.
    assert graph[500:].sum(1).min() >= 6 and graph.sum(1).max() < 30
    alone = Layout.of_points(others)
    assert (graph[:500, :500] != spatial_graph(alone)[alone.rank][:, alone.rank]).nnz == 0


def test_a_saved_model_does_not_refuse_the_data_that_it_was_trained_on(monkeypatch, tmp_path):
    adata, _ = stacked()
    with monkeypatch.context() as patch:
        patch.setattr("spotweave.model._base.check_sections", lambda *_: None)  # As in the first release
        sw.tl.domains(adata, 5).save(tmp_path)
    model = sw.model.load(tmp_path, adata)
    assert model.predict().equals(adata.obs["domain"]) and model.predict(adata.copy()).equals(adata.obs["domain"])
