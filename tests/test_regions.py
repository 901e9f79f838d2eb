"""Regions in from other programs, and domains out to them."""

import json
from pathlib import Path

import anndata as ad
import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from matplotlib.path import Path as Outline
from shapely.geometry import mapping

import spotweave as sw

SIDE = 20
CORNER = 1000
LEFT = shapely.box(995, 995, 1095, 1195)
RIGHT = shapely.box(1095, 995, 1195, 1195)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def spelled(number, letters, length):
    return "".join(letters[number // len(letters) ** place % len(letters)] for place in range(length)) + "-1"


def grid(platform="visium", corner=CORNER):
    xy = corner + 10.0 * np.indices((SIDE, SIDE)).reshape(2, -1).T
    letters, length = {"visium": ("ACGT", 16), "xenium": ("abcdefghijklmnop", 8)}[platform]
    names = [spelled(number, letters, length) for number in range(len(xy))]
    return ad.AnnData(np.ones((len(xy), 2), np.float32), obs=pd.DataFrame(index=names), obsm={"spatial": xy})


def pair():
    """Two slices with the same barcodes, joined as sw.read joins them."""
    return sw.io.join_slices({"A1": grid(), "A10": grid()}, "shared", None)


def feature(shape, name=None, color=(255, 0, 0), **properties):
    if name is not None:
        properties["classification"] = {"name": name, "color": list(color)}
    return {"type": "Feature", "geometry": mapping(shape), "properties": {"objectType": "annotation", **properties}}


def write(name, text):
    Path(name).write_bytes(text.encode())
    return name


def geojson(*features, name="a.geojson"):
    return write(name, json.dumps({"type": "FeatureCollection", "features": features}))


def halves(factor=1.0, shift=0.0, name="a.geojson"):
    left, right = shapely.transform([LEFT, RIGHT], lambda xy: (xy + shift) * factor)
    return geojson(feature(left, "left"), feature(right, "right", (0, 0, 255)), name=name)


def counts(labels):
    return labels.value_counts().to_dict()


HALVES = ["left"] * 200 + ["right"] * 200


def test_qupath_classes_and_colours_survive_a_file():
    adata = grid()
    labels = sw.tl.regions(adata, halves(), key_added="mine")
    assert list(labels) == list(adata.obs["mine"]) == HALVES
    assert adata.uns["mine_colors"] == ["#ff0000", "#0000ff"]
    adata.write_h5ad("a.h5ad")
    sw.tl.regions(ad.read_h5ad("a.h5ad"), halves(), key_added="mine")


@pytest.mark.parametrize("seed", range(5))
def test_polygons_cover_what_matplotlib_finds_in_them(seed):
    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, 12))
    ring = 1100 + rng.uniform(30, 90, (12, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    adata = grid()
    labels = sw.tl.regions(adata, geojson(feature(shapely.Polygon(ring), "star")))
    assert np.array_equal(labels.notna(), Outline(ring).contains_points(adata.obsm["spatial"]))


def test_holes_details_strokes_clicks_and_a_crossed_lasso():
    path = geojson(
        feature(shapely.box(1045, 1045, 1065, 1065), "detail"),
        feature(LEFT.difference(shapely.box(1005, 1005, 1035, 1035)), "wide"),
        feature(shapely.LineString([(1101, 1001), (1191, 1001)]), "stroke"),
        feature(shapely.MultiPoint([(1152, 1052), (1002, 1188)]), "click"),
        feature(shapely.Polygon([(1104, 1105), (1144, 1195), (1144, 1105), (1104, 1195)]), "lasso"),
    )
    adata = grid()
    found = counts(sw.tl.regions(adata, path))
    assert found.pop("lasso") > 10
    assert found == {"wide": 200 - 9 - 4 - 1, "detail": 4, "stroke": 10, "click": 2}
    assert len(set(adata.uns["drawn_colors"])) == 5


@pytest.mark.parametrize(
    ("properties", "name", "color"),
    [
        ({"classification": {"name": "Tumor", "colorRGB": -3670016}}, "Tumor", "#c80000"),
        ({"classification": {"names": ["Tumor", "Positive"], "color": [1, 2, 3, 9]}}, "Tumor: Positive", "#010203"),
        ({"classification": "Stroma"}, "Stroma", "#1f77b4"),
        ({"name": "Selection 1", "color": [4, 5, 6]}, "Selection 1", "#040506"),
        ({}, "region 1", "#1f77b4"),
    ],
)
def test_the_ways_in_which_a_shape_is_named(properties, name, color):
    adata = grid()
    assert counts(sw.tl.regions(adata, write("a.json", json.dumps([feature(LEFT, **properties)])))) == {name: 200}
    assert adata.uns["drawn_colors"] == [color]


def test_an_unnamed_frame_around_named_shapes_is_left_out(notices):
    frame = feature(LEFT.union(RIGHT), childObjects=[feature(LEFT, "left")])
    assert counts(sw.tl.regions(grid(), geojson(frame))) == {"left": 200}
    assert "neither a class nor a name" in notices()[0]


def test_geojson_on_xenium_is_in_pixels_and_its_csv_in_microns():
    assert list(sw.tl.regions(grid("xenium"), halves(1 / 0.2125))) == HALVES
    rows = [f"Selection 1,{x},{y},left,#010203" for x, y in LEFT.exterior.coords]
    rows += [f"right,{x},{y},Unclassified,#c2c2c2" for x, y in RIGHT.exterior.coords]
    comments = ["#Selection names: Selection 1, right", "#Areas (µm^2): 2,2"]
    path = write("a.csv", "\r\n".join([*comments, "Selection,X,Y,Class,Color", *rows]))
    assert list(sw.tl.regions(grid("xenium"), path)) == HALVES


def test_a_single_selection_is_named_by_its_comment():
    adata = grid("xenium")
    comments = "#Selection name: crypt, deep\n#Area (µm^2): 2.5\n"
    corners = "".join(f"{x},{y}\n" for x, y in LEFT.exterior.coords)
    assert counts(sw.tl.regions(adata, write("a.csv", f"{comments}X,Y\n{corners}"))) == {"crypt, deep": 200}
    cells = "".join(f"{name},Cluster 1,5,20.1\n" for name in adata.obs_names[:7])
    path = write("b.csv", f"{comments}Cell ID,Cluster,Transcripts,Area (µm^2)\n{cells}")
    assert counts(sw.tl.regions(adata, path)) == {"crypt, deep": 7}


@pytest.mark.parametrize(
    ("platform", "corner", "factor", "shift", "message"),
    [
        ("visium", CORNER, 1, 5000, "misses the tissue"),
        ("visium", CORNER, 0.1, 0, "other units.* about 10 long"),
        ("visium", 0, 0.25, -CORNER, "other units"),
        ("visium", 0, 4.7, -CORNER, "other units"),
        ("xenium", CORNER, 1, 0, "other units.*microns.*pixel_size=1.0"),
        ("xenium", 0, 1, -CORNER, "other units.*microns"),
    ],
)
def test_shapes_elsewhere_or_in_other_units_are_refused(platform, corner, factor, shift, message, contents):
    adata = grid(platform, corner)
    before = contents(adata)
    with pytest.raises(ValueError, match=message):
        sw.tl.regions(adata, halves(factor, shift))
    assert contents(adata) == before
    if "units" in message:
        assert list(sw.tl.regions(adata, "a.geojson", pixel_size=1 / factor)) == HALVES


def test_the_scale_of_a_small_image_is_named():
    adata = grid()
    adata.uns["spatial"] = {"A1": {"scalefactors": {"tissue_hires_scalef": 0.125}}}
    with pytest.raises(ValueError, match=r"hires image.*pixel_size=8\.0"):
        sw.tl.regions(adata, geojson(feature(shapely.box(130, 130, 135, 135), "small")))


def test_files_find_their_slices(tmp_path):
    adata = pair()
    with pytest.raises(ValueError, match="which of the slices"):
        sw.tl.regions(adata, halves())
    with pytest.raises(ValueError, match="no slice 'B'"):
        sw.tl.regions(adata, {"B": halves()})
    (tmp_path / "drawn").mkdir()
    for path in ({"A10": halves()}, halves(name="drawn/A10 annotations.geojson"), "drawn"):
        labels = sw.tl.regions(adata, path)
        assert labels[:400].isna().all() and list(labels[400:]) == HALVES


def test_a_folder_of_other_slices_is_not_laid_on_this_one(notices):
    Path("drawn").mkdir()
    halves(name="drawn/A1.geojson")
    geojson(feature(LEFT, "other"), name="drawn/A1_2.geojson")
    adata = grid()
    adata.obs["slice"] = "A1"
    assert list(sw.tl.regions(adata, "drawn")) == HALVES
    assert "left out 'A1_2.geojson'" in notices()[0]
    adata.obs["slice"] = "B1"
    with pytest.raises(ValueError, match="No file in drawn"):
        sw.tl.regions(adata, "drawn")


def test_names_that_look_like_slips_are_pointed_out(notices):
    names = ["Tumour", "tumour.", "NA", "CD4+", "CD4-"]
    rows = "".join(f"{spot};{name}\r\n" for spot, name in zip(grid().obs_names, names, strict=False))
    assert len(counts(sw.tl.regions(grid(), write("a.csv", "Barcode;Regions\r\n" + rows)))) == 5
    alike, blank = notices()
    assert "names 'Tumour', 'tumour.' are" in alike and blank.startswith("'NA'")


def test_loupe_barcodes_need_their_slice_and_outlive_any_joining(notices):
    first, second, third = grid().obs_names[:3]
    text = f"Barcode,My regions\n{first},white matter\n{second},\n{third},NA\nTTTTTTTTTTTTTTTT-1,gone\n"
    suffixed = ad.concat({"A1": grid(), "A10": grid()}, label="slice", index_unique="-")
    made_unique = suffixed.copy()
    made_unique.obs_names = [*grid().obs_names, *(grid().obs_names + "-1")]
    for adata in (pair(), suffixed, made_unique):
        with pytest.raises(ValueError, match=r"more than once.*after its slice"):
            sw.tl.regions(adata, write("regions.csv", text))
        labels = sw.tl.regions(adata, write("A10.csv", text))
        assert labels.reset_index(drop=True).dropna().to_dict() == {400: "white matter", 402: "NA"}
        assert any("1 of its 3 spots" in notice for notice in notices())


def test_the_reports_hints_by_name():
    adata = pair()
    names = adata.obs_names
    text = f"spot,slice,label,color\n{names[0]},A1,\"'=a, b\",#112233\n{names[401]},A10,Grüße;'-x,#445566\n"
    labels = sw.tl.regions(adata, write("hints.csv", "\ufeff" + text))
    assert labels.dropna().to_dict() == {names[0]: "=a, b", names[401]: "Grüße;-x"}
    assert adata.uns["drawn_colors"] == ["#112233", "#445566"]
    alone = grid()
    alone.obs["slice"] = "A10"
    assert sw.tl.regions(alone, "hints.csv").dropna().to_dict() == {alone.obs_names[1]: "Grüße;-x"}
    alone.obs["slice"] = "B1"
    with pytest.raises(ValueError, match="drawn on 'A1', 'A10'"):
        sw.tl.regions(alone, "hints.csv")


def test_the_reports_hints_by_row_are_checked_against_the_positions():
    adata = pair()
    path = write("hints.csv", "row,slice,label,color,x,y\n1,A1,a,#112233,1000.002,1010\n420,A10,b,#445566,1010,1000\n")
    assert sw.tl.regions(adata, path).reset_index(drop=True).dropna().to_dict() == {1: "a", 420: "b"}
    for other in (adata[1:].copy(), adata[:410].copy(), adata[::-1].copy()):
        with pytest.raises(ValueError, match="drawn on other data"):
            sw.tl.regions(other, path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.geojson", '{"type": "FeatureCollection", "features": [{"type"', "cut short"),
        ("a.geojson", '{"type": "FeatureCollection", "features": []}', "holds no shape"),
        ("a.json", '{"tissue_hires_scalef": 0.1}', "not GeoJSON"),
        ("a.csv", "gene,count\nA,1\n", "not a file of regions"),
        ("a.csv", "cell_id,group\nnobody,1\n", "misses the tissue"),
        ("a.csv", "Barcode,a,b\nAAAAAAAAAAAAAAAA-1,1,2\n", "column="),
        ("a.csv", "Barcode,a\nAAAAAAAAAAAAAAAA-1,x\nAAAAAAAAAAAAAAAA-1,y\n", "more than one name"),
        ("a.csv", "Barcode,a\nAAAAAAAAAAAAAAAA-1,\n", "no spot a name"),
        ("a.csv", "Selection,X,Y\na,1,2\na,2,3\n", "only 2 corner"),
        ("a.csv", "Selection,X,Y\na,1,2\na,2,3\na,4,5 µm\n", "plain number"),
        ("a.qpdata", "x", "not a GeoJSON, CSV"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(name, text, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        sw.tl.regions(grid(), write(name, text))


def test_a_column_of_the_user_is_kept():
    adata = grid()
    adata.obs["drawn"] = "mine"
    with pytest.raises(ValueError, match="not replaced"):
        sw.tl.regions(adata, halves())


def test_a_table_of_shapes_with_circles():
    frame = geopandas.GeoDataFrame({"radius": [11.0]}, geometry=[shapely.Point(1100, 1100)], index=["dot"])
    assert counts(sw.tl.regions(grid(), frame)) == {"dot": 5}


def with_domains(adata):
    """A ring around a core, with a speck in the rest, under names that are awkward in files."""
    radii = np.linalg.norm(adata.obsm["spatial"] - 1100, axis=1)
    labels = np.select([radii < 30, radii < 60], ["=core", "ring, β"], "rest").astype(object)
    labels[[21, 22]] = ["=core", None]
    adata.obs["domain"] = pd.Categorical(labels)
    adata.uns["domain_colors"] = ["red", "#00ff0080", "tab:blue"]
    return adata


@pytest.mark.parametrize("to", ["qupath", "xenium", "loupe", "spatialdata"])
def test_an_export_comes_back_whole(to, contents):
    adata = with_domains(pair())
    adata.obs["slice"] = adata.obs["slice"].cat.rename_categories(["../a b", "CON"])
    before = contents(adata)
    paths = sw.export(adata, "out", to=to)
    assert contents(adata) == before
    assert [path.with_suffix("") for path in paths] == [Path("out/_a_b"), Path("out/_CON")]
    assert list(sw.tl.regions(adata, "out").astype(str)) == list(adata.obs["domain"].astype(str))
    assert to == "loupe" or adata.uns["drawn_colors"] == ["#ff0000", "#00ff00", "#1f77b4"]


def test_each_viewer_gets_its_own_format():
    (_, loupe) = sw.export(with_domains(pair()), "loupe", to="loupe")
    assert loupe.read_text().splitlines()[:2] == ["Barcode,domain", "AAAAAAAAAAAAAAAA-1,rest"]
    xenium = with_domains(grid("xenium"))
    lines = sw.export(xenium, "xenium", to="xenium")[0].read_text().splitlines()
    assert (lines[0], lines[22], len(lines)) == ("cell_id,group,color", "fbaaaaaa-1,'=core,#ff0000", 400)
    (path,) = sw.export(xenium, "qupath", to="qupath", min_size=2)
    core, rest, _ = json.loads(path.read_text())["features"]
    assert core["properties"] == {"objectType": "annotation", "classification": {"name": "=core", "color": [255, 0, 0]}}
    assert len(core["geometry"]["coordinates"]) == 1
    assert np.allclose(
        shapely.geometry.shape(rest["geometry"]).bounds, np.array([995, 995, 1195, 1195]) / 0.2125, atol=2
    )


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_only_an_unchanged_export_is_replaced(monkeypatch):
    adata = with_domains(pair())
    first, second = sw.export(adata, "out", to="loupe")
    sw.export(adata, "out", to="qupath")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        sw.export(adata, "out", to="loupe")
    adata.obs["domain"] = adata.obs["domain"].cat.rename_categories(["a", "b", "c"])
    sw.export(adata, "out", to="loupe", overwrite=True)
    assert ",b" in first.read_text()

    second.write_text(second.read_text().replace(",b", ",mine"))
    before = files()
    with pytest.raises(FileExistsError, match="not as spotweave wrote it"):
        sw.export(adata, "out", to="loupe", overwrite=True)

    def fail_on_the_second(path, *_):
        path.write_text("half")
        if path.stem == "A10":
            raise KeyboardInterrupt

    monkeypatch.setattr(sw.io, "write_geojson", fail_on_the_second)
    with pytest.raises(KeyboardInterrupt):
        sw.export(adata, "out", to="qupath", overwrite=True)
    assert files() == before


@pytest.mark.parametrize("coordinates", ["own", "global", "none"])
def test_shapes_go_in_and_out_of_a_spatialdata(coordinates):
    import spatialdata as sd
    from spatialdata.models import ShapesModel, TableModel
    from spatialdata.transformations import Scale

    adata = with_domains(grid())
    xy = adata.obsm.pop("spatial")
    if coordinates != "none":
        adata.obsm["spatial"] = xy * {"own": 1, "global": 4}[coordinates]
    adata.obs = adata.obs.assign(region=pd.Categorical(["cells"] * 400), instance=range(400))
    cells = ShapesModel.parse(xy, geometry=0, radius=3, transformations={"global": Scale([4, 4], ("x", "y"))})
    drawn = geopandas.GeoDataFrame({"label": ["left", "right"]}, geometry=[LEFT, RIGHT])
    drawn = ShapesModel.parse(drawn.set_geometry(drawn.scale(4, 4, origin=(0, 0))))
    table = TableModel.parse(adata, region="cells", region_key="region", instance_key="instance")
    sdata = sd.SpatialData(shapes={"cells": cells, "halves": drawn}, tables={"table": table})

    assert list(sw.tl.regions(sdata, "halves")) == HALVES
    for _ in range(2):
        sw.tl.outlines(sdata)
    placed = sd.transform(sdata["domain_outlines"], to_coordinate_system="global")
    assert np.allclose(placed.total_bounds, 4 * np.array([995, 995, 1195, 1195]), atol=2)
    with pytest.raises(ValueError, match="not replaced"):
        sw.tl.outlines(sdata, key_added="halves")
    sdata.write("a.zarr")
    back = sw.tl.regions(sd.read_zarr("a.zarr"), "domain_outlines")
    assert list(back.astype(str)) == list(adata.obs["domain"].astype(str))
