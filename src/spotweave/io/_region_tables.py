"""Regions in CSV files: the lists of Loupe, Xenium Explorer and our report, and Xenium Explorer's polygons."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from spotweave.messages import option

from ._csv import unescaped
from ._drawn import UNCLASSIFIED, Drawn, hex_color, name_column
from ._files import ReadError, some
from ._spots import SpotTable, find_column

_ID_COLUMNS = ("spot", "barcode", "cell_id", "cell id", "barcodes")
_NOT_NAMES = ("", "slice", "color", "x", "y", "row", *_ID_COLUMNS)
_SELECTION_NAME = re.compile(r"#Selection name ?:[\s,;\"]*(.*?)[\s,;\"]*$")


def read_region_table(path: Path, column: str | None) -> Drawn:
    """Read a list of spots or the corners of polygons, whichever the headings show."""
    table = SpotTable(path, comments=True)
    texts = {name: _texts(table, name) for name in ("color", "slice")}
    items = pd.DataFrame(texts)
    items["color"] = items["color"].map({color: hex_color(color) for color in items["color"].unique()})
    id_column = next((name for name in _ID_COLUMNS if _has(table, name)), None)
    if id_column is not None:
        items["spot"] = _texts(table, id_column)
    elif _has(table, "row"):
        items[["row", "x", "y"]] = _numbers(table, "row", "x", "y")
    elif _has(table, "x") and _has(table, "y"):
        return _polygons(table, items, column)
    else:
        raise ReadError(
            f"{path} has the columns {some(table.columns, 6)}, so it is not a file of regions. The first row must be "
            "like 'Barcode,Regions' (Loupe), 'cell_id,group' or 'Selection,X,Y' (Xenium Explorer), or "
            "'spot,slice,label,color' (the report)."
        )
    items["label"] = _spot_labels(table, column)
    if (items["label"] == "").all():
        raise ReadError(f"{path} gives no spot a name. Name the regions, and export them again.")
    return Drawn(str(path), items[items["label"] != ""])


def _has(table: SpotTable, name: str) -> bool:
    return find_column(table.columns, name) is not None


def _texts(table: SpotTable, name: str) -> pd.Index:
    """A column as the user wrote it, or empty texts if there is no such column."""
    column = find_column(table.columns, name)
    return pd.Index([""] * len(table)) if column is None else unescaped(table.labels(column))


def _numbers(table: SpotTable, *names: str) -> np.ndarray:
    rows = np.arange(len(table))
    return table.coordinates(table.require(*names), "row " + pd.Index(rows + 1).astype(str), rows)


def _selection_name(table: SpotTable) -> str | None:
    """Xenium Explorer names a single selection in a comment above its table."""
    return next((match[1] for line in table.preamble if (match := _SELECTION_NAME.search(line))), None)


def _spot_labels(table: SpotTable, column: str | None) -> pd.Index | str:
    # The table of a selection's cells also lists their clusters, which are not what was drawn.
    if column is None and (selection := _selection_name(table)):
        return selection
    others = [name for name in table.columns if name.lower() not in _NOT_NAMES]
    column = name_column(str(table.path), table.columns, column)
    if column is None and len(others) != 1:
        raise ReadError(
            f"{table.path} must have one column of names beside its spots, but has {others}. "
            f"Keep one, head it 'label', or choose it with {option('column')}."
        )
    return _texts(table, column or others[0])


def _polygons(table: SpotTable, items: pd.DataFrame, column: str | None) -> Drawn:
    """A polygon for each run of rows with one name, which is its class if it has one."""
    selections = _texts(table, "selection")
    labels = _texts(table, name_column(str(table.path), table.columns, column) or "selection")
    items["label"] = labels.where(labels != UNCLASSIFIED, "")
    items["label"] = items["label"].where(items["label"] != "", selections)
    if (items["label"] == "").all():
        items["label"] = _selection_name(table) or table.path.stem
    keys = items[["label", "slice"]].assign(selection=selections)
    starts = np.flatnonzero((keys != keys.shift()).any(axis=1))
    rings = np.split(_numbers(table, "x", "y"), starts[1:])
    for start, ring in zip(starts, rings, strict=True):
        if len(ring) < 3:
            raise ReadError(
                f"{table.path}: {items['label'].iloc[start]!r} has only {len(ring)} corner(s) from row {start + 1}. "
                "List the corners of each selection together and in order, as Xenium Explorer does."
            )
    return Drawn.of_shapes(str(table.path), items.iloc[starts].assign(shape=[shapely.Polygon(ring) for ring in rings]))
