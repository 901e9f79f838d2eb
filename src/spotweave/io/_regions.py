"""Reading a file or a table of regions, of any format."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import shapely

from ._drawn import Drawn, hex_color, name_column
from ._files import ReadError, format_of, reading
from ._geojson import read_geojson
from ._region_tables import read_region_table

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_GEOJSON = (".geojson", ".json")
_TEXT = (".csv", ".tsv", ".txt")
_FORMATS = (*_GEOJSON, *_TEXT, ".parquet")


def region_files(folder: Path) -> list[Path]:
    """The files of a folder that may hold regions."""
    visible = (path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    files = sorted(path for path in visible if format_of(path) in _FORMATS)
    if not files:
        raise ReadError(f"{folder} holds no GeoJSON, CSV or GeoParquet file. Give the file of regions itself.")
    return files


def read_regions(path: Path, column: str | None) -> Drawn:
    """Read a file by its extension. ``column`` is the column or property that names the regions."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the spelling and the working folder.")
    if format_of(path) in _GEOJSON:
        return read_geojson(path, column)
    if format_of(path) in _TEXT:
        return read_region_table(path, column)
    if format_of(path) == ".parquet":
        import geopandas

        with reading(path):
            frame = geopandas.read_parquet(path)
        return read_shapes(str(path), frame, column)
    raise ReadError(f"{path} is not a GeoJSON, CSV or GeoParquet file. Export the regions as one of those.")


def read_shapes(source: str, frame: "GeoDataFrame", column: str | None) -> Drawn:
    """The regions of a GeoDataFrame, such as the shapes of a SpatialData. Its index may hold their names."""

    def texts(values: pd.Series | None) -> list[str] | str:
        return "" if values is None else ["" if pd.isna(value) else str(value) for value in values]

    shapes = frame.geometry.to_numpy()
    if "radius" in frame:
        shapes = shapely.buffer(shapes, frame["radius"].fillna(0).to_numpy())
    column = name_column(source, list(map(str, frame.columns)), column)
    labels = frame.get(column)
    if labels is None and not pd.api.types.is_numeric_dtype(frame.index):
        labels = frame.index.to_series()
    items = pd.DataFrame({"shape": shapes, "label": texts(labels), "slice": texts(frame.get("slice"))})
    items["color"] = list(map(hex_color, frame["color"])) if "color" in frame else ""
    return Drawn.of_shapes(source, items)
