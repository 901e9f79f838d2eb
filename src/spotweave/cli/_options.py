"""The options that several commands share."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]

EXISTING = click.Path(exists=True, path_type=Path)
_AS_JSON = {"True": "true", "False": "false", "None": "null"}


def _together(*decorators: Decorator) -> Decorator:
    def apply(function: Callback) -> Callback:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _n_domains(_context: click.Context, _param: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text == "auto":
        return text
    if not text.isdecimal() or int(text) < 2:
        raise click.BadParameter(f"{text!r} is neither 'auto' nor a whole number from 2 up.")
    return int(text)


def _keywords(_context: click.Context, _param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, object] | None:
    keywords: dict[str, object] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"Write {name!r} as NAME=VALUE.")
        keywords[name] = text
        with suppress(ValueError):
            keywords[name] = json.loads(_AS_JSON.get(text, text))
    return keywords or None


def _views(
    _context: click.Context, _param: click.Parameter, views: tuple[str, ...]
) -> dict[str, str] | list[str] | None:
    kinds = dict(view.split("=", 1) for view in views if "=" in view)
    if kinds and len(kinds) < len(views):
        raise click.BadParameter("Give a kind for every view or for none.")
    return kinds or list(views) or None


def _labels(
    context: click.Context, param: click.Parameter, texts: tuple[str, ...]
) -> dict[str, Path] | list[Path] | None:
    pairs = [text.split("=", 1) for text in texts if "=" in text and not Path(text).exists()]
    if not pairs:
        return [EXISTING(text, param, context) for text in texts] or None
    if len(dict(pairs)) < len(texts):
        raise click.BadParameter("Give a different slice for every file, or a slice for none.")
    return {name: EXISTING(text, param, context) for name, text in pairs}


def n_domains(*, help: str) -> Decorator:
    """The number of domains."""
    return click.option("--n-domains", "-k", metavar="K", callback=_n_domains, help=help)


def keywords(flag: str, name: str, help: str) -> Decorator:
    """An option that gathers NAME=VALUE pairs into a dictionary."""
    return click.option(flag, name, metavar="NAME=VALUE", multiple=True, callback=_keywords, help=help)


overwrite = click.option("--overwrite", is_flag=True, help="Replace spotweave's earlier outputs.")
seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="Random seed.")
n_jobs = click.option("--n-jobs", type=click.IntRange(1), help="Threads to use; by default, all cores up to 8.")
lazy = click.option("--lazy", is_flag=True, help="Leave the counts of an h5ad or Zarr input on disk.")
table_key = click.option("--table-key", metavar="NAME", help="The table of a SpatialData store.")
key = click.option("--key", metavar="COLUMN", default="domain", show_default=True, help="The column of domains.")
key_added = click.option("--key-added", metavar="NAME", default="domain", show_default=True, help="Name of the result.")
with_report = click.option("--no-report", is_flag=True, help="Do not write report.html.")
views = click.option(
    "--view",
    "views",
    metavar="NAME[=KIND]",
    multiple=True,
    callback=_views,
    help="Also use a modality, an obsm entry such as protein, a column of cell types, or histology. Repeatable.",
)
out_folder = _together(
    click.option(
        "--out", "-o", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder for the outputs."
    ),
    overwrite,
)
inputs = _together(
    click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=EXISTING),
    click.option("--coordinates", multiple=True, type=EXISTING, help="Spot positions, once for each table of counts."),
    click.option("--bin-size", type=click.IntRange(1), help="Bins of Visium HD (microns) or of a GEM file (steps)."),
    click.option("--genes", type=click.Choice(["shared", "all"]), help="Which genes several inputs keep."),
    click.option("--drop-unmatched", is_flag=True, help="Leave out spots that lack counts or a position."),
    table_key,
    lazy,
    click.option("--layer", metavar="NAME", help="The layer with counts, if they are not in X."),
    click.option("--slice-key", metavar="COLUMN", help="The column that tells slices apart within an input."),
    click.option("--one-slice", is_flag=True, help="Treat each input as one slice, whatever its columns say."),
    click.option("--spatial-key", metavar="NAME", help="The coordinates in obsm, if they are not 'spatial'."),
)
pixel_size = click.option(
    "--pixel-size",
    metavar="LENGTH",
    type=click.FloatRange(0, min_open=True),
    help="The side of a pixel of the shapes, in the unit of the coordinates; by default 1, or 0.2125 for Xenium.",
)
labels = _together(
    click.option(
        "--labels",
        "path",
        metavar="[SLICE=]FILE",
        multiple=True,
        callback=_labels,
        help="Drawn regions that guide the domains: a GeoJSON or CSV file, or a folder of them. Repeatable.",
    ),
    click.option("--labels-column", "column", metavar="NAME", help="The column or property that names the regions."),
    pixel_size,
)
conditions = _together(
    click.option("--condition-key", metavar="COLUMN", help="Conditions to compare within each domain."),
    click.option("--sample-key", metavar="COLUMN", help="The column of animals or patients, which are the replicates."),
    click.option("--design", metavar="FORMULA", help="Covariates of that comparison, such as '~ sex + treatment'."),
)
reference = _together(
    click.option(
        "--reference",
        metavar="FILE|NAME",
        multiple=True,
        help="An .h5ad or .zarr of single cells to deconvolve with, or the condition that the others are compared "
        "with. Repeat it to give both.",
    ),
    click.option("--cell-type-key", metavar="COLUMN", help="The types of those cells, if not in 'cell_type'."),
    click.option("--reference-layer", metavar="NAME", help="The layer with their counts, if they are not in X."),
)
expression = click.option(
    "--expression",
    type=click.Choice(["counts", "log", "scaled", "protein", "chromatin"]),
    help="The scale of the values, if not as detected.",
)
