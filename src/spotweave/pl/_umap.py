"""Plots of the embedding: its UMAP, and the PAGA graph of the domains."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from spotweave import tl
from spotweave.data import Container
from spotweave.graph import chain_order
from spotweave.messages import option
from spotweave.result import Labels, read_colors, read_column

from ._figure import Panels, Save, add_legend, finish, make_panels, make_room

_MOST_IN_LEGEND = 42


def trajectory(
    data: Container,
    key: str = "domain",
    *,
    threshold: float = 0.03,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Draw the UMAP of the domains beside their PAGA graph, in which thicker edges join domains that grade together.

    :func:`spotweave.tl.trajectory` runs first unless its results for these labels are stored. If it ran with
    ``umap=False``, the graph is drawn alone.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    threshold
        Leave out edges with a lower connectivity.
    table_key
        The table of a SpatialData.
    ax
        Axes to draw on, one for each panel.
    save
        Path of a picture to write.
    kwargs
        Passed to :func:`scanpy.pl.paga`.

    Returns
    -------
    The axes: a list if there are two.
    """
    labels = Labels(data, key, table_key)
    paga = labels.result("paga", tl.trajectory)
    colors = labels.colors()
    side = np.clip(1.2 * np.sqrt(len(colors)), 4, 8)
    axes = make_panels(1 + bool(paga["has_umap"]), ax, size=(side, side))
    sizes = labels.values.value_counts().to_numpy()
    nodes = AnnData(obs=pd.DataFrame({key: pd.Categorical(labels.names, labels.names)}, index=labels.names))
    nodes.uns = {"paga": dict(paga), f"{key}_colors": list(colors.values()), f"{key}_sizes": sizes}
    if paga["has_umap"]:
        layout = labels.table.obsm[f"X_umap_{key}"]
        _draw_umap(axes[0], layout, labels.values, colors, key)
        positions = pd.DataFrame(layout).groupby(labels.values.codes).median().loc[0:].to_numpy()
    else:
        order = chain_order(paga["connectivities"].toarray())
        angles = 2 * np.pi * np.argsort(order) / len(sizes)
        positions = np.column_stack([np.sin(angles), np.cos(angles)])
    options = {"pos": positions, "frameon": False, "title": "PAGA", "fontsize": 9}
    options |= {"node_size_scale": 2, "edge_width_scale": 0.5}
    if kwargs.keys() & {"layout", "layout_kwds", "init_pos", "root"}:
        # scanpy computes a layout only where it is given no positions.
        del options["pos"]
    sc.pl.paga(nodes, threshold=threshold, ax=axes[-1], show=False, **options | kwargs)
    for text in axes[-1].texts:
        text.set_path_effects([withStroke(linewidth=2, foreground="white")])
    axes[-1].margins(0.08)
    if ax is None:
        make_room(axes)
    return finish(axes, save)


def integration(
    data: Container,
    key: str = "domain",
    *,
    slice_key: str | Literal[False] | None = None,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
) -> Axes | list[Axes]:
    """Draw the UMAP of the embedding by slice and by domain: slices should mix, and domains stay apart.

    The embedding is the integrated one, and its UMAP is not stored. For labels that have none,
    :func:`spotweave.tl.trajectory` runs first unless its UMAP is stored.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    slice_key
        The column that colours the first panel. By default, the slices.
    table_key
        The table of a SpatialData.
    ax
        Two axes to draw on.
    save
        Path of a picture to write.

    Returns
    -------
    The two axes.
    """
    labels = Labels(data, key, table_key)
    table = labels.table
    column = labels.slice_key(slice_key)
    if column is None:
        raise ValueError(f"There is only one slice. Name a column of slices or batches with {option('slice_key')}.")
    slices = read_column(table, column)
    layout = _integrated_umap(labels)
    axes = make_panels(2, ax, size=(4.2, 4))
    _draw_umap(axes[0], layout, slices, read_colors(table, column), column)
    _draw_umap(axes[1], layout, labels.values, labels.colors(), key)
    if ax is None:
        make_room(axes)
    return finish(axes, save)


def _integrated_umap(labels: Labels) -> np.ndarray:
    table = labels.table
    use_rep = labels.params.get("integrated_rep")
    paga = labels.stored("paga") or {}
    if use_rep in table.obsm:
        # A copy, so that the user's own trajectory stays that of the smoothed embedding.
        table = AnnData(obs=pd.DataFrame({labels.key: labels.values}, table.obs_names), obsm={"X": table.obsm[use_rep]})
        tl.trajectory(table, labels.key, use_rep="X")
    elif not paga.get("has_umap"):
        tl.trajectory(table, labels.key, use_rep=paga.get("use_rep"))
    return table.obsm[f"X_umap_{labels.key}"]


def _draw_umap(ax: Axes, layout: np.ndarray, values: pd.Categorical, colors: Mapping[str, str], title: str) -> None:
    # In stored order the last slice would hide the others, and look unmixed.
    placed = np.flatnonzero(np.isfinite(layout[:, 0]))
    rows = np.random.default_rng(0).permutation(placed)
    values = values[rows].remove_unused_categories()
    colors = {name: colors[name] for name in values.categories}
    spots = AnnData(obs=pd.DataFrame({"value": values}, index=rows.astype(str)), obsm={"X_umap": layout[rows]})
    size = min(120_000 / len(rows), 60)
    options = {"legend_loc": None, "frameon": False, "show": False}
    sc.pl.umap(spots, color="value", palette=list(colors.values()), size=size, title=title, ax=ax, **options)
    if len(colors) <= _MOST_IN_LEGEND:
        add_legend(ax, colors)
