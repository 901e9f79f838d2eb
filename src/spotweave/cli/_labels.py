"""Drawn regions that guide a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spotweave as sw

from ._status import step

if TYPE_CHECKING:
    from spotweave.data import Table


def take_drawing(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the options that describe the regions from those of a command, and return the ones that were given."""
    taken = {name: given.pop(name) for name in ("path", "column", "pixel_size")}
    drawing = {name: value for name, value in taken.items() if value is not None}
    if "path" not in drawing and drawing:
        raise click.UsageError("--labels-column and --pixel-size need --labels, the file of regions.")
    if "path" not in drawing and given["n_domains"] is None:
        raise click.UsageError(
            "Missing option '--n-domains' / '-k'. Give a number or 'auto', or regions with --labels."
        )
    return drawing


def drawn_files(drawing: dict[str, Any]) -> list[Path]:
    """The files of regions, which no output may replace."""
    paths = drawing.get("path", [])
    return list(paths.values() if isinstance(paths, dict) else paths)


def read_drawing(data: "Table", drawing: dict[str, Any], keywords: dict[str, Any]) -> dict[str, str]:
    """Keep the regions in the data; returns the keywords with which they guide the domains."""
    if not drawing:
        return {}
    labels_key = f"{keywords['key_added']}_drawn"
    keys = {key: keywords[key] for key in ("slice_key", "spatial_key") if key in keywords}
    with step("Reading the regions"):
        # The slices are those of this run, not those recorded with any earlier domains.
        sw.tl.regions(data, key_added=labels_key, key=None, **drawing, **keys)
    return {"labels_key": labels_key}
