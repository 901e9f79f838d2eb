"""Putting the page together."""

import base64
import hashlib
import math
import os
import warnings
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from jinja2 import Environment, FunctionLoader, StrictUndefined, Template

import spotweave
from spotweave.data import Container, resolve_table
from spotweave.io import as_anndata, staged
from spotweave.messages import announce

from ._cell_types import cell_types
from ._conditions import differential_expression
from ._maps import overview, read_panels
from ._rerun import rerun
from ._sections import Sections
from ._viewer import viewer

# The files of script/, each after those that it uses.
_SCRIPTS = (
    "data",
    "tiles",
    "camera",
    "dots",
    "shapes",
    "drawing",
    "hints",
    "download",
    "stage",
    "tools",
    "toolbar",
    "classes",
    "marks",
    "gestures",
    "main",
)


@announce("Making the report")
def report(
    data: Container,
    path: str | os.PathLike[str],
    *,
    key: str = "domain",
    title: str | None = None,
    cell_type_key: str | None = None,
    table_key: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write one self-contained HTML page about the domains, to send to a colleague.

    The page opens with the verdicts of :func:`~spotweave.tl.diagnose`. It maps the domains and their confidence on each
    slice, and shows the choice of their number, their markers, their composition, how well the slices mix, and the
    parameters and versions. Tests between conditions are shown if they have been run. It needs no network, and
    ``data`` is not changed.

    The map zooms down to single cells. An expert can draw on it and rename domains, and save that as hints for a
    guided run: see :doc:`/drawing`.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData with the results of :func:`~spotweave.tl.domains`.
    path
        The file to write.
    key
        The column of labels in ``obs``. Labels from another tool get the sections that they have results for.
    title
        The heading of the page.
    cell_type_key
        A column of cell types, to show what each domain is made of. By default ``"cell_type"``, if there is one.
    table_key
        The table of a SpatialData.
    overwrite
        Replace the file if it exists.

    Returns
    -------
    The path of the page.
    """
    path = Path(path).expanduser()
    # This loads the backend. A notebook's switches on "interactive", which leaving ioff() would otherwise undo.
    plt.draw_if_interactive()
    with staged(path.parent, [path.name], overwrite=overwrite) as folder, plt.ioff(), warnings.catch_warnings():
        # Neither concerns the reader: spots are matched by position, and the text shows what a plot's font lacks.
        warnings.filterwarnings("ignore", "(Observation|Variable) names are not unique|Glyph .* missing")
        adata = as_anndata(data, table_key)
        sections = Sections(adata, key)
        params = sections.labels.params
        panels = read_panels(sections)
        table = resolve_table(data, table_key)
        modalities = getattr(table, "mod", {})
        # A MuData's domains can come from another modality than the one that is now in X.
        measured = modalities.get(params.get("modality"), adata)
        script = "\n".join(['"use strict";', *(_asset(f"script/{name}.js") for name in _SCRIPTS)])
        script_digest = hashlib.sha256(script.encode()).digest()
        page = _template().render(
            title=title or "Spatial domains",
            n_spots=adata.n_obs,
            n_genes=adata.n_vars,
            n_slices=len(sections.slices.categories),
            composition=sections.composition(cell_type_key),
            cell_types=cell_types(sections),
            maps=overview(sections, panels),
            n_maps=len(panels),
            viewer=viewer(sections, panels),
            rerun=rerun(sections.labels, sections.slice_key),
            domains=sections.domains(),
            patches=sections.patches(),
            diagnosis=sections.diagnosis(table),
            certainty=sections.certainty(),
            choice=sections.choice(),
            markers=sections.markers(measured),
            conditions=differential_expression(sections.labels),
            mixing=sections.mixing(),
            params={name: _as_text(value) for name, value in params.items()},
            versions=adata.uns[key].get("versions", {}) if params else {},
            source=adata.uns.get("source"),
            version=spotweave.__version__,
            style=_asset("page.css") + _asset("viewer.css"),
            script=script,
            script_hash=base64.b64encode(script_digest).decode(),
        )
        (folder / path.name).write_text(page, encoding="utf-8")
    return path


def _template() -> Template:
    loader = FunctionLoader(_asset)
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(number="{:,}".format, percent=_figure("{:.1%}"), fixed=_figure("{:.2f}"))
    return environment.get_template("page.html")


def _figure(template: str) -> Callable[[float], str]:
    """Format a number, with a dash for one that is not known."""
    return lambda value: "\N{EN DASH}" if math.isnan(value) else template.format(value)


def _as_text(value: object) -> str:
    """A parameter as people read it."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_as_text(item)}" for name, item in value.items())
    if isinstance(value, list | np.ndarray):
        return ", ".join(map(_as_text, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _asset(name: str) -> str:
    return (files("spotweave.reporting") / name).read_text(encoding="utf-8")
