"""Domains, confidence and expression on the tissue."""

import logging
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.axes import Axes

from spotweave.data import Container
from spotweave.result import Labels, Recorded, Result

from ._drawing import (
    annotate_maps,
    draw_labels,
    draw_numbers,
    map_panels,
    share_colorbar,
    share_legend,
    size_figure,
)
from ._figure import COLORBAR_INCHES, Panels, Save, finish
from ._maps import Names, View, choose_names, read_views
from ._style import MapStyle

if TYPE_CHECKING:
    from spotweave.model import DomainModel

logger = logging.getLogger(__name__)

MOST_SLICES = 24
_RARE_GENE_HEADROOM = 10


def domains(
    data: Container,
    key: str = "domain",
    *,
    groups: Names | None = None,
    slices: Names | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    image: bool = True,
    size: float = 1.0,
    ncols: int | None = None,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Map the domains: a panel for each slice, with the same colours in all, on the Visium image if there is one.

    Colours come from ``uns["<key>_colors"]`` where that is set. A slice with more cells than the picture can show is
    drawn from one cell in each square of a fine grid. With three coordinates, each section gets a panel, and a volume
    is cut into slabs one cell thick.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``: domains, an annotation or cell types.
    groups
        The domain or domains to colour. The others are grey, as unlabelled spots are.
    slices
        The slice or slices to draw. By default, the first 24. Name one depth of a stack by its title.
    slice_key, spatial_key
        The column of slices and the coordinates. By default, those that the domains were found with.
    image
        Whether to draw the image.
    size
        A factor on the spots' diameter, which by default follows their spacing.
    ncols
        Panels in a row.
    table_key
        The table of a SpatialData.
    ax
        Axes to draw on, one for each slice.
    save
        Path of a picture to write.
    kwargs
        The look of the maps, under squidpy's names, such as ``palette``, ``crop_coord``, ``alpha`` or ``scalebar_dx``.
        :doc:`/plots` lists them all. Any other keyword is an error.

    Returns
    -------
    The axes: a list if there are several.
    """
    style = MapStyle.read(kwargs, "labels", ax)
    labels = Labels(data, key, table_key)
    colors = style.label_colors(labels.colors())
    if groups is not None:
        colors = {name: colors[name] for name in choose_names(groups, labels.names, "groups")}
    setup = labels.setup(slice_key, spatial_key)
    views = read_views(labels.table, setup, slices, style, image=image, most=MOST_SLICES)

    axes = map_panels(views, ax, ncols)
    for panel, view in zip(axes, views, strict=True):
        draw_labels(panel, view, labels.values[view.rows], colors, size, style)
    annotate_maps(axes, [view.title for view in views], style)
    has_missing = groups is None and any(labels.values[view.rows].isna().any() for view in views)
    share_legend(axes, colors, key, style, has_missing=has_missing)
    size_figure(axes, style, is_new=ax is None)
    return finish(axes, save, style.dpi)


def confidence(
    data: Container,
    key: str = "domain",
    *,
    slices: Names | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    image: bool = True,
    size: float = 1.0,
    ncols: int | None = None,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Map how sure each spot's domain is, from 0 to 1 in every slice.

    A spot whose label has been edited by hand has no confidence, and is grey.

    Parameters
    ----------
    data, key, slices, slice_key, spatial_key, image, size, ncols, table_key, ax, save
        As in :func:`domains`.
    kwargs
        The look of the maps, such as ``cmap``, ``vmax`` or ``crop_coord``: see :doc:`/plots`.

    Returns
    -------
    The axes: a list if there are several.
    """
    labels = Labels(data, key, table_key)
    values = Result.read(labels.table, key).confidence
    if values is None:
        raise KeyError(f"obs has no column '{key}_confidence'. Only sw.tl.domains and sw.tl.cluster write one.")
    if n_edited := np.count_nonzero(np.isnan(values) & (labels.values.codes >= 0)):
        logger.warning("%d spots are grey, because their labels were edited and so have no confidence.", n_edited)
    style = MapStyle.read(kwargs, "numbers", ax)
    setup = labels.setup(slice_key, spatial_key)
    views = read_views(labels.table, setup, slices, style, image=image, most=MOST_SLICES)
    axes = map_numbers(views, values, "confidence", style, size, ncols, ax)
    return finish(axes, save, style.dpi)


def map_numbers(
    views: list[View], values: np.ndarray, title: str, style: MapStyle, size: float, ncols: int | None, ax: Panels
) -> list[Axes]:
    """Map a number for every spot on one scale, which runs from 0 to 1 unless the style sets it."""
    norm = style.color_scale(values, top=1)
    axes = map_panels(views, ax, ncols)
    for panel, view in zip(axes, views, strict=True):
        draw_numbers(panel, view, values[view.rows], norm, size, style)
    annotate_maps(axes, [view.title for view in views], style)
    size_figure(axes, style, is_new=ax is None, extra_width=COLORBAR_INCHES * style.colorbar)
    share_colorbar(axes, title, style)
    return axes


def denoised(
    model: "DomainModel",
    genes: str | Sequence[str],
    *,
    slices: Names | None = None,
    image: bool = False,
    size: float = 1.0,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Map genes as measured beside the model's denoised values: a row for each gene, on one colour scale.

    Both are log(1 + counts at the median library size), and the scale ends at their 99th percentile. For a gene that
    is detected in under 1% of the spots, it ends no lower than ten times the mean denoised value.

    Parameters
    ----------
    model
        A trained model that has its data.
    genes
        One gene or several.
    slices
        The slice or slices to draw. By default, the first two.
    image, size, save
        As in :func:`domains`.
    ax
        Axes to draw on, row by row: two for each gene and slice.
    kwargs
        The look of the maps, such as ``cmap``, ``vmax`` or ``crop_coord``: see :doc:`/plots`.

    Returns
    -------
    The axes, row by row.
    """
    if not hasattr(model, "get_normalized_expression"):
        raise TypeError("Pass the model that sw.tl.domains returned, not the data.")
    if model.adata is None:
        raise ValueError("This model was loaded without its data. Load it with adata= to draw them.")
    genes = [genes] if isinstance(genes, str) else list(genes)
    if not genes:
        raise ValueError("Name at least one gene.")
    style = MapStyle.read(kwargs, "numbers", ax)
    setup = model.setup
    views = read_views(model.adata, setup, slices, style, image=image, most=2, repeats=2 * len(genes))
    rows = np.concatenate([view.rows for view in views])
    expression = model.get_normalized_expression(gene_list=genes, indices=rows)
    smooth = np.log1p(np.asarray(expression))
    measured = Recorded(model.adata, None).expression(
        setup.layer or "X", setup.modality, setup.expression, slice_key=setup.slice_key or False
    )
    columns = [list(measured.names).index(gene) for gene in genes]
    raw = measured.normalized(rows)[:, columns].toarray()
    raw[~measured.panels.at(rows, np.array(columns))] = np.nan

    ncols = 2 * len(views)
    axes = map_panels([view for _ in genes for view in views for _ in range(2)], ax, ncols)
    axes_of_genes = [axes[start : start + ncols] for start in range(0, len(axes), ncols)]
    view_of_row = np.repeat(np.arange(len(views)), [len(view.rows) for view in views])
    titles = []
    for column, gene in enumerate(genes):
        values = {"measured": raw[:, column], "denoised": smooth[:, column]}
        top = _top_of_scale(values["measured"], values["denoised"])
        norm = style.color_scale(np.concatenate(list(values.values())), top)
        for panel, ((i, view), kind) in zip(axes_of_genes[column], product(enumerate(views), values), strict=True):
            draw_numbers(panel, view, values[kind][view_of_row == i], norm, size, style)
            titles.append(f"{gene}, {kind}\n{view.title}".strip())
    annotate_maps(axes, titles, style)
    size_figure(axes, style, is_new=ax is None, extra_width=COLORBAR_INCHES * style.colorbar)
    for row in axes_of_genes:
        share_colorbar(row, "log(1 + counts)", style)
    return finish(axes, save, style.dpi)


def _top_of_scale(measured: np.ndarray, smooth: np.ndarray) -> float:
    has_value = ~np.isnan(smooth)
    if not has_value.any():
        return 1.0
    measured = measured[has_value]
    smooth = smooth[has_value]
    top = np.quantile(measured, 0.99)
    if top == 0:
        # Otherwise the faint, even background of a rare gene would fill the scale and look like strong expression.
        top = _RARE_GENE_HEADROOM * smooth.mean()
    return float(max(top, np.quantile(smooth, 0.99))) or 1.0
