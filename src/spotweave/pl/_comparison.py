"""Plots of a comparison of methods."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.optimize import linear_sum_assignment

from spotweave.comparison import domain_labels
from spotweave.comparison._statistics import LOWER_IS_BETTER, choose_metrics, whole_runs
from spotweave.tl._composition import cross_table
from spotweave.tl._labels import Labels, Settings, choose_colors

from ._figure import Panels, Save, finish, make_panels, plain_text
from ._maps import draw_map, read_slices, share_legend, size_spots

_MOST_SLICES = 4
_MAP_INCHES = 2.7
_TITLES = {
    "ari": "ARI",
    "nmi": "NMI",
    "calinski_harabasz": "Calinski-Harabasz",
    "pas": "PAS",
    "chaos": "CHAOS",
    "ilisi": "iLISI",
    "memory_mb": "memory, MB",
}


@plain_text
def comparison(
    data: Any,
    results: pd.DataFrame | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    slices: Any = None,
    image: bool = False,
    size: float = 1.0,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
) -> Axes | list[Axes]:
    """Draw the methods' maps side by side, a row for each slice, above box plots of their scores.

    Each method's domains take the colours of the annotated domains that they overlap most, or of the first method's
    where there is no annotation. Maps show the first seed; in the box plots a dot is one seed on one slice.

    Parameters
    ----------
    data
        The data that were compared on. For the box plots alone, pass the results here and nothing else.
    results
        The table of :func:`spotweave.comparison.compare`.
    metrics
        The columns to draw box plots of. By default, those that :func:`~spotweave.comparison.rank_table` ranks by and
        the time. An empty list draws the maps alone.
    slices
        The slice or slices to map. By default, the first four.
    image, size, table_key, save
        As in :func:`domains`.
    ax
        Axes to draw on: the maps row by row, then the box plots.

    Returns
    -------
    The axes, in that order: a list if there are several.
    """
    if results is None:
        if not isinstance(data, pd.DataFrame):
            raise TypeError("Pass the table that sw.comparison.compare returned: sw.pl.comparison(adata, results).")
        data, results = None, data
    if results["pas"].isna().all():
        raise ValueError("Every method failed, so there is nothing to draw. See the column 'error' of the results.")
    shown = choose_metrics(results, metrics) if metrics is None or len(metrics) or data is None else []
    if metrics is None and results["seconds"].notna().any():
        shown.append("seconds")
    box_height = 1.2 + 0.3 * results["method"].nunique()

    maps: list[Axes] = []
    if data is None:
        boxes = make_panels(len(shown), ax, ncols=5, size=(3.4, box_height))
    else:
        settings = Settings(data, None, table_key)
        columns, colors = _matched_labels(settings.table, results)
        setup = settings.setup(results.attrs["slice_key"], results.attrs["spatial_key"])
        pieces = read_slices(settings.table, setup, slices, image=image, most=_MOST_SLICES, repeats=len(columns))
        maps, boxes = _panels(len(pieces), len(columns), len(shown), box_height, ax)
        cells = [(piece, name) for piece in pieces for name in columns]
        for panel, (piece, name) in zip(maps, cells, strict=True):
            draw_map(panel, piece, columns[name][piece.rows], _title(results, name, piece.name), colors[name])
            panel.title.set_fontsize("medium")
        first = next(iter(columns))
        share_legend(maps, colors[first], first)
    for panel, metric in zip(boxes, shown, strict=True):
        _box_plot(panel, results, metric)
    if data is not None:
        size_spots(maps, [piece for piece, _ in cells], size)
    return finish([*maps, *boxes], save)


def _matched_labels(table: Any, results: pd.DataFrame) -> tuple[dict[str, pd.Categorical], dict[str, dict[str, str]]]:
    """The annotation's and each method's labels, and colours that follow the first of those one to one."""
    columns = {name: column.array for name, column in domain_labels(table, results).items()}
    if (key := results.attrs["label_key"]) is not None:
        annotation = Labels(table, key)
        columns, base = {key: annotation.values} | columns, annotation.colors()
    else:
        base = choose_colors(list(next(iter(columns.values())).categories))
    reference, colors = next(iter(columns.values())), {}
    for name, labels in columns.items():
        overlap = cross_table(labels, reference)
        own, theirs = linear_sum_assignment(overlap.to_numpy(), maximize=True)
        matched = {overlap.index[i]: base[overlap.columns[j]] for i, j in zip(own, theirs, strict=True)}
        palette = choose_colors([str(i) for i in range(len(base) + len(labels.categories))]).values()
        spare = cycle([color for color in palette if color not in base.values()] or ["black"])
        colors[name] = {domain: matched[domain] if domain in matched else next(spare) for domain in labels.categories}
    return columns, colors


def _panels(n_slices: int, n_maps: int, n_boxes: int, box_height: float, ax: Panels) -> tuple[list[Axes], list[Axes]]:
    if ax is not None or not n_boxes:
        axes = make_panels(n_slices * n_maps + n_boxes, ax, ncols=n_maps, size=(_MAP_INCHES + 0.3, _MAP_INCHES))
        return axes[: n_slices * n_maps], axes[n_slices * n_maps :]
    heights = [_MAP_INCHES * n_slices, box_height]
    figure = plt.figure(figsize=(max(_MAP_INCHES * n_maps + 1, 2.8 * n_boxes), sum(heights)), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=heights, squeeze=False).flat
    return list(np.ravel(top.subplots(n_slices, n_maps))), list(np.ravel(bottom.subplots(1, n_boxes, sharey=True)))


def _title(results: pd.DataFrame, method: str, slice_name: str) -> str:
    own = results[(results["method"] == method) & (results["slice"] == slice_name if results["pooled"].any() else True)]
    ari = own["ari"].dropna()
    return f"{method}\n" + ", ".join(filter(None, [slice_name, f"ARI {ari.iloc[0]:.2f}" if len(ari) else ""]))


def _box_plot(ax: Axes, results: pd.DataFrame, metric: str) -> None:
    rows = whole_runs(results) if metric in ("ilisi", "seconds", "memory_mb") else results[~results["pooled"]]
    methods = list(results["method"].unique())
    values = [rows.loc[rows["method"] == method, metric].dropna().to_numpy() for method in methods]
    style: dict[str, Any] = {"widths": 0.6, "showfliers": False, "medianprops": {"color": "black"}}
    ax.boxplot(values, positions=range(len(methods)), orientation="horizontal", manage_ticks=False, **style)
    for position, points in enumerate(values):
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(points))
        ax.plot(points, position + jitter, "o", color="C0", markersize=3.5, alpha=0.7)
    ax.set_yticks(range(len(methods)), methods)
    direction = "lower" if metric in LOWER_IS_BETTER else "higher"
    ax.set(ylim=(len(methods) - 0.5, -0.5), xlabel=f"{_TITLES.get(metric, metric)} ({direction} is better)")
    if metric == "seconds":
        ax.set_xlim(left=0)
