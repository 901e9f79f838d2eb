"""Domains, confidence and expression on the tissue."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from spotweave.tl._labels import Labels, Settings

from ._figure import Panels, Save, finish, plain_text
from ._maps import choose_names, draw_map, map_panels, read_slices, share_colorbar, share_legend, size_spots

_MOST_SLICES = 24


@plain_text
def domains(
    data: Any,
    key: str = "domain",
    *,
    groups: Any = None,
    slices: Any = None,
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
    drawn from one cell in each square of a fine grid.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``: domains, an annotation or cell types.
    groups
        The domain or domains to colour. The others are grey, as unlabelled spots are.
    slices
        The slice or slices to draw. By default, the first 24.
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
        Passed to :func:`squidpy.pl.spatial_scatter`, such as ``alpha`` or ``scalebar_dx``.

    Returns
    -------
    The axes: a list if there are several.
    """
    labels = Labels(data, key, table_key)
    pieces = read_slices(labels.table, labels.setup(slice_key, spatial_key), slices, image=image, most=_MOST_SLICES)
    colors = labels.colors()
    if groups is not None:
        colors = {name: colors[name] for name in choose_names(groups, labels.names, "groups")}
    axes = map_panels(len(pieces), ax, ncols)
    for panel, piece in zip(axes, pieces, strict=True):
        draw_map(panel, piece, labels.values[piece.rows], piece.name, colors, **kwargs)
    share_legend(axes, colors, key)
    size_spots(axes, pieces, size)
    return finish(axes, save)


@plain_text
def confidence(
    data: Any,
    key: str = "domain",
    *,
    slices: Any = None,
    image: bool = True,
    size: float = 1.0,
    ncols: int | None = None,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Map how sure each spot's domain is, from 0 to 1 in every slice.

    Parameters
    ----------
    data, key, slices, image, size, ncols, table_key, ax, save
        As in :func:`domains`.
    kwargs
        Passed to :func:`squidpy.pl.spatial_scatter`, such as ``cmap``.

    Returns
    -------
    The axes: a list if there are several.
    """
    labels = Labels(data, key, table_key)
    if f"{key}_confidence" not in labels.table.obs:
        raise KeyError(f"obs has no column '{key}_confidence'. Only sw.tl.domains and sw.tl.cluster write one.")
    values = labels.table.obs[f"{key}_confidence"].to_numpy(float)
    pieces = read_slices(labels.table, labels.setup(), slices, image=image, most=_MOST_SLICES)
    axes = map_panels(len(pieces), ax, ncols)
    for panel, piece in zip(axes, pieces, strict=True):
        draw_map(panel, piece, values[piece.rows], piece.name, None, **{"vmin": 0, "vmax": 1} | kwargs)
    share_colorbar(axes, "confidence")
    size_spots(axes, pieces, size)
    return finish(axes, save)


@plain_text
def denoised(
    model: Any,
    genes: str | Sequence[str],
    *,
    slices: Any = None,
    image: bool = False,
    size: float = 1.0,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Map genes as measured beside the model's denoised values: a row for each gene, on one colour scale.

    Both are log(1 + counts at the median library size), and the scale ends at their 99th percentile.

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
        Passed to :func:`squidpy.pl.spatial_scatter`, such as ``cmap``.

    Returns
    -------
    The axes, row by row.
    """
    if not hasattr(model, "get_normalized_expression"):
        raise TypeError("Pass the model that sw.tl.domains returned, not the data.")
    if model.adata is None:
        raise ValueError("This model was loaded without its data. Load it with adata= to draw them.")
    genes, setup = [genes] if isinstance(genes, str) else list(genes), model.setup
    if not genes:
        raise ValueError("Name at least one gene.")
    pieces = read_slices(model.adata, setup, slices, image=image, most=2, repeats=2 * len(genes))
    rows = np.concatenate([piece.rows for piece in pieces])
    smooth = np.log1p(model.get_normalized_expression(gene_list=genes, indices=rows).to_numpy())
    measured = Settings(model.adata, None).expression(setup.layer or "X", setup.modality, setup.expression)
    columns = [list(measured.names).index(gene) for gene in genes]
    raw = measured.normalized(rows)[:, columns].toarray()

    width = 2 * len(pieces)
    axes = map_panels(len(genes) * width, ax, width)
    owner = np.repeat(np.arange(len(pieces)), [len(piece.rows) for piece in pieces])
    for g, gene in enumerate(genes):
        row, both = axes[g * width : (g + 1) * width], {"measured": raw[:, g], "denoised": smooth[:, g]}
        scale = {"vmin": 0, "vmax": max(np.quantile(values, 0.99) for values in both.values()) or 1}
        for panel, ((i, piece), kind) in zip(row, product(enumerate(pieces), both), strict=True):
            draw_map(
                panel, piece, both[kind][owner == i], f"{gene}, {kind}\n{piece.name}".strip(), None, **scale | kwargs
            )
        share_colorbar(row, "log(1 + counts)")
    size_spots(axes, [piece for _ in genes for piece in pieces for _ in range(2)], size)
    return finish(axes, save)
