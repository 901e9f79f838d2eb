"""GeoJSON as QuPath and Xenium Explorer read and write it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import shapely
from shapely.geometry import shape

from spotweave.messages import option

from ._drawn import UNCLASSIFIED, Drawn, hex_color, name_column
from ._files import ReadError, unpacked

Node = dict[str, Any]


def read_geojson(path: Path, column: str | None) -> Drawn:
    """Read a collection of features, a list of them, one feature or a bare geometry."""
    try:
        features = list(_features(json.loads(unpacked(path))))
        rows = [_row(str(path), feature, column) for feature in features]
    except ReadError:
        raise
    except (ValueError, KeyError, IndexError, TypeError, AttributeError, shapely.errors.ShapelyError) as error:
        raise ReadError(
            f"{path} is cut short, or is not GeoJSON ({type(error).__name__}: {str(error)[:200]}). Export it again."
        ) from error
    items = pd.DataFrame(rows, columns=["shape", "label", "color", "slice"])
    if column is not None and (items["label"] == "").all():
        raise ReadError(f"No shape in {path} has the property {column!r}. Correct {option('column')}.")
    return Drawn.of_shapes(str(path), items, in_pixels=True)


def write_geojson(path: Path, shapes: Mapping[str, shapely.Geometry], colors: Mapping[str, str]) -> None:
    """Write an annotation for each name, classified by that name. The colours are like ``#1f77b4``."""
    features = []
    for name, geometry in shapes.items():
        # QuPath refuses a class without a colour.
        classification = {"name": name, "color": list(bytes.fromhex(colors[name][1:]))}
        properties = json.dumps({"objectType": "annotation", "classification": classification})
        features.append(
            f'{{"type": "Feature", "properties": {properties}, "geometry": {shapely.to_geojson(geometry)}}}'
        )
    listed = ",\n".join(features)
    path.write_text(f'{{"type": "FeatureCollection", "features": [\n{listed}\n]}}\n', encoding="utf-8")


def _features(node: Node | list[Node]) -> Iterator[Node]:
    if isinstance(node, list):
        for item in node:
            yield from _features(item)
    elif "features" in node:
        yield from _features(node["features"])
    elif "geometry" in node:
        yield node
        # QuPath can export its hierarchy, with the objects inside an annotation among its properties.
        yield from _features((node.get("properties") or {}).get("childObjects", []))
    else:
        yield {"geometry": node}


def _row(source: str, feature: Node, column: str | None) -> tuple[shapely.Geometry | None, str, str, str]:
    properties = {name: value for name, value in (feature.get("properties") or {}).items() if value is not None}
    label, color = _classification(properties.get("classification", {}))
    if column not in (None, "classification"):
        label = properties.get(column, "")
        color = None
    elif label in ("", UNCLASSIFIED):
        label = properties.get(name_column(source, list(properties), None), "")
        color = properties.get("color")
    geometry = shape(feature["geometry"]) if feature["geometry"] else None
    return geometry, str(label).strip(), hex_color(color), str(properties.get("slice", ""))


def _classification(entry: Node | str) -> tuple[str, object]:
    """The name and colour of a class. QuPath lists the parts of a derived class, and packed its colour before 0.4."""
    if isinstance(entry, str):
        return entry, None
    return entry.get("name") or ": ".join(entry.get("names", [])), entry.get("color", entry.get("colorRGB"))
