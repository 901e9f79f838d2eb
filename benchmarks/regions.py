"""Domains as objects: the round trip through GeoJSON, the depth of cortex, the count of follicles, and the time."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
import numpy as np
import pandas as pd
import shapely
from common import measure, parser, read_case, read_cases
from scipy.spatial import KDTree
from scipy.stats import spearmanr

import spotweave as sw


def round_trip(adata: ad.AnnData, key: str) -> dict[str, object]:
    """The share of labelled spots that come back with their label, and what the polygons are like."""
    with TemporaryDirectory() as folder:
        files = sw.export(adata, folder, to="qupath", key=key)
        back = sw.tl.regions(adata, folder, key=key)
        written = [shapely.get_parts(shapely.from_geojson(file.read_text())) for file in files]
    domains = np.concatenate(written)
    polygons = shapely.get_parts(domains)
    known = adata.obs[key].notna()
    return {
        "kept": np.mean(back[known].astype(str) == adata.obs[key][known].astype(str)),
        "valid": shapely.is_valid(domains).all(),
        "polygons": len(polygons),
        "holes": shapely.get_num_interior_rings(polygons).sum(),
    }


def round_trips(data: Path) -> pd.DataFrame:
    """Found domains and annotations of real tissue, and shapes that have holes and islands."""
    import hard_tissues

    rows = {}
    for case in read_cases(data):
        sw.tl.domains(case.adata, case.k)
        rows[case.name, "found"] = round_trip(case.adata, "domain")
        case.adata.obs["annotation"] = case.truth
        rows[case.name, "annotated"] = round_trip(case.adata, "annotation")
    for shape in ("follicles", "vessels", "rare", "many"):
        rows[shape, "annotated"] = round_trip(hard_tissues.tissue(shape), "annotation")
    spleen = ad.read_h5ad(data / "codex_spleen.h5ad")
    rows["codex_spleen", "annotated"] = round_trip(spleen, "annotation")
    rows["codex_spleen", "cell types"] = round_trip(spleen, "cell_type")
    marrow = ad.read_h5ad(data / "xenium_marrow.h5ad")
    sw.tl.domains(marrow, 8)
    rows["xenium_marrow", "found"] = round_trip(marrow, "domain")
    return pd.DataFrame.from_dict(rows, orient="index")


def depths(data: Path) -> pd.DataFrame:
    """Spearman's correlation of the depth with the annotated layer. No order is given."""
    rows = {}
    for file in ("dlpfc_151673.h5ad", "dlpfc_151674.h5ad", "dlpfc_pair.h5ad", "dlpfc_two_donors.h5ad"):
        case = read_case(data, file)
        sw.tl.domains(case.adata, case.k)
        case.adata.obs["annotation"] = case.truth
        layers = case.truth.cat.codes.where(case.truth.notna())
        # Shuffled names give no clue to the order.
        shuffled = np.random.default_rng(0).permutation(case.k).astype(str)
        case.adata.obs["shuffled"] = shuffled[case.truth.cat.codes]
        case.adata.obs["shuffled"] = case.adata.obs["shuffled"].where(case.truth.notna())
        row = {}
        for name, key in {"from the annotation": "shuffled", "from found domains": "domain"}.items():
            sw.tl.gradient(case.adata, key=key, genes=False)
            row[name] = abs(spearmanr(case.adata.obs[f"{key}_depth"], layers, nan_policy="omit").statistic)
        rows[case.name] = row
    return pd.DataFrame.from_dict(rows, orient="index")


def follicles(data: Path) -> pd.DataFrame:
    """Patches of the true follicles. Thirty discs are drawn, and two that touch are one on the map."""
    import hard_tissues
    from scipy.sparse.csgraph import connected_components

    rows = {}
    for seed in range(10):
        adata = hard_tissues.tissue("follicles", seed)
        table = sw.tl.patches(adata, "annotation")
        tree = KDTree(adata.obsm["spatial"][adata.obs["annotation"] == "2"])
        shown = connected_components(tree.sparse_distance_matrix(tree, 2.0))[0]
        rows[seed] = {"patches": (table["domain"] == "2").sum(), "groups of cells within 2 diameters": shown}
    return pd.DataFrame.from_dict(rows, orient="index")


def times(data: Path) -> pd.DataFrame:
    """A million cells in one slice: at random, on a grid, and as twelve copies of real bone marrow."""
    rng = np.random.default_rng(0)
    centres = KDTree(rng.uniform(0, 1000, (300, 2)))
    tissues = {}
    for name, xy in {
        "random": rng.uniform(0, 1000, (10**6, 2)),
        "grid": np.indices((1000, 1000)).reshape(2, -1).T,
    }.items():
        tissues[name] = (xy, centres.query(xy)[1] % 12)
    marrow = ad.read_h5ad(data / "xenium_marrow.h5ad")
    sw.tl.domains(marrow, 8)
    copies = np.vstack([marrow.obsm["spatial"] + [0, 9000 * copy] for copy in range(12)])
    tissues["marrow"] = (copies, np.tile(marrow.obs["domain"].cat.codes, 12))
    sw.tl.outlines(marrow)  # The libraries are imported before the clock starts.

    rows = {}
    for name, (xy, codes) in tissues.items():
        obs = pd.DataFrame({"domain": pd.Categorical(codes.astype(str))}).rename(index=str)
        adata = ad.AnnData(obs=obs, obsm={"spatial": xy.astype(float)})
        shapes, cost = measure(sw.tl.outlines, adata)
        rows[name] = {"polygons": len(shapes), "valid": shapes.is_valid.all(), **cost}
        rows[name]["border_distance_cpu_seconds"] = measure(sw.tl.border_distance, adata, "0")[1]["cpu_seconds"]
    return pd.DataFrame.from_dict(rows, orient="index")


PARTS = {part.__name__: part for part in (round_trips, depths, follicles, times)}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    options = arguments.parse_args()
    sys.path.append(str(options.data.resolve().parent))  # hard_tissues.py lies beside the data.
    for name in options.only:
        print(f"\n{name}\n{PARTS[name](options.data).round(4).to_string()}", flush=True)
