"""Plots of what samples and domains are made of."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from numpy.typing import ArrayLike

from spotweave import tl
from spotweave.data import Container
from spotweave.messages import option
from spotweave.result import Labels, choose_colors, count_types, read_column, type_colors

from ._figure import Colors, Panels, Save, add_legend, finish, make_panels, make_room, name_ticks, new_figure

# With more colours than these, a bar can no longer be matched with its legend. Domains are known from the maps.
_MOST_TYPES_IN_BARS = 10
_MOST_DOMAINS_IN_BARS = 20
_LARGEST_LOG2_FOLD = 3

_NAME_INCHES = 0.21
_PANEL_HEIGHT = 3.2
_LONGEST_PANEL = 30.0
_WIDEST_ROW = 11.0


def composition(
    data: Container,
    key: str = "domain",
    *,
    cell_types: Literal["auto", "shares", "enrichment"] = "auto",
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Draw the domains of each sample, and where they were computed, cell types by domain and the test of conditions.

    :func:`spotweave.tl.composition` runs first if it is given keywords, or has no stored results for these labels.
    The shares of up to 20 domains are stacked bars, and those of more are a heat map (or plain bars, for one sample).

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    cell_types
        ``"shares"`` draws each type's share of each domain as stacked bars. ``"enrichment"`` draws a heat map of
        log2((observed + 1) / (expected + 1)), where the expected number of cells is what the domain would hold if the
        types were mixed evenly within each slice. ``"auto"`` draws the shares of up to 10 types, and else the heat map.
    table_key
        The table of a SpatialData.
    ax
        Axes to draw on: one, and one more each for cell types and for conditions.
    save
        Path of a picture to write.
    kwargs
        Passed to :func:`spotweave.tl.composition`, such as ``sample_key``, ``cell_type_key`` and ``condition_key``.

    Returns
    -------
    The axes: a list if there are several.
    """
    if cell_types not in ("auto", "shares", "enrichment"):
        raise ValueError(f"cell_types must be 'auto', 'shares' or 'enrichment', not {cell_types!r}.")
    labels = Labels(data, key, table_key)
    if kwargs:
        tl.composition(labels.table, key, **kwargs)
    result = labels.result("composition", tl.composition)
    if cell_types != "auto" and "cell_types" not in result:
        raise ValueError(
            f"cell_types={cell_types!r} needs a column of cell types. Name it with {option('cell_type_key')}."
        )

    shares = _unpack(result["samples"])
    n_samples, n_domains = shares.shape
    domains_as_bars = n_domains <= _MOST_DOMAINS_IN_BARS
    sizes = [_panel_inches(n_samples, 0 if domains_as_bars else n_domains)]
    if "cell_types" in result:
        type_shares = _unpack(result["cell_types"])
        n_types = type_shares.shape[1]
        types_as_bars = n_types <= _MOST_TYPES_IN_BARS if cell_types == "auto" else cell_types == "shares"
        sizes.append(_panel_inches(n_domains, 0 if types_as_bars else n_types))
    if "test" in result:
        conditions = result["conditions"].set_index("sample")["condition"].sort_values(kind="stable")
        shares = shares.loc[conditions.index]
        sizes.append(_panel_inches(n_domains * conditions.nunique(), 0))
    axes = _panels(sizes) if ax is None else make_panels(len(sizes), ax)

    if domains_as_bars:
        _stacked_bars(axes[0], shares, labels.colors(), key)
    elif n_samples == 1:
        _plain_bars(axes[0], shares.iloc[0], labels.colors())
        axes[0].set_ylabel(key)
    else:
        _heat_map(axes[0], shares.T, "Blues", Normalize(vmin=0), "share of spots")
        axes[0].set_ylabel(key)
    if "cell_types" in result:
        type_key = result["cell_type_key"]
        title = type_key.removesuffix("_proportions")
        if types_as_bars:
            _stacked_bars(axes[1], type_shares, type_colors(labels.table, type_key), title)
        else:
            _draw_enrichment(axes[1], _enrichment(labels, type_key))
            axes[1].set_title(f"enrichment of {title}", fontsize="medium")
        axes[1].set_xlabel(key)
    if "test" in result:
        _conditions(axes[-1], shares, conditions, result["test"])
        axes[-1].set_xlabel(key)
    if ax is None:
        make_room(axes)
    return finish(axes, save)


def _unpack(packed: Mapping[str, ArrayLike]) -> pd.DataFrame:
    return pd.DataFrame(packed["shares"], index=packed["rows"], columns=packed["columns"])


def _enrichment(labels: Labels, type_key: str) -> pd.DataFrame:
    """Types x domains: log2 of the cells observed over those expected, and NaN where they share no slice."""
    slice_key = labels.slice_key()
    slices = read_column(labels.table, slice_key).codes.astype(int) if slice_key else 0
    n_domains = len(labels.names)
    codes = labels.values.codes
    places = pd.Categorical(np.where(codes >= 0, slices * n_domains + codes, np.nan))
    counts = count_types(labels.table, type_key, places)
    slice_codes, domain_codes = np.divmod(np.array(counts.index, int), n_domains)
    counts.index = pd.MultiIndex.from_arrays([slice_codes, domain_codes])

    observed = counts.groupby(level=1).sum().T
    types_by_slice = counts.groupby(level=0).sum().T
    domains_by_slice = counts.sum(axis=1).unstack(fill_value=0)
    expected = (types_by_slice / types_by_slice.sum()) @ domains_by_slice
    # Adding one cell to each keeps a rare type from looking strongly enriched or depleted by chance.
    enrichment = np.log2((observed + 1) / (expected + 1)).where(expected > 0)
    return enrichment.rename(columns=dict(enumerate(labels.names)))


def _panel_inches(n_columns: int, n_rows: int) -> tuple[float, float]:
    """A size that has room for the name of each column and row."""
    width = max(_NAME_INCHES * n_columns, min(0.9 + 0.45 * n_columns, 4.5))
    height = max(_NAME_INCHES * n_rows, _PANEL_HEIGHT)
    return min(width, _LONGEST_PANEL), min(height, _LONGEST_PANEL)


def _panels(sizes: Sequence[tuple[float, float]]) -> list[Axes]:
    """Panels of at least these sizes: side by side, or below each other if they are wide."""
    widths, heights = zip(*sizes, strict=True)
    if sum(widths) <= _WIDEST_ROW:
        axes = new_figure(sum(widths), max(heights)).subplots(1, len(sizes), width_ratios=widths, squeeze=False)
    else:
        axes = new_figure(max(widths), sum(heights)).subplots(len(sizes), 1, height_ratios=heights, squeeze=False)
    return list(axes.flat)


def _stacked_bars(ax: Axes, shares: pd.DataFrame, colors: Colors, title: str) -> None:
    starts = shares.cumsum(axis=1) - shares
    for name in shares:
        ax.bar(range(len(shares)), shares[name], bottom=starts[name], color=colors[name], width=0.85)
    name_ticks(ax, shares.index)
    ax.set(xlim=(-0.6, len(shares) - 0.4), ylim=(0, 1), ylabel="share of spots")
    add_legend(ax, {name: colors[name] for name in shares.columns[::-1]}, title)


def _plain_bars(ax: Axes, shares: pd.Series, colors: Colors) -> None:
    ax.barh(range(len(shares)), shares, color=[colors[name] for name in shares.index])
    name_ticks(ax, shares.index, "y")
    ax.set(ylim=(len(shares) - 0.5, -0.5), xlabel="share of spots")


def _heat_map(ax: Axes, table: pd.DataFrame, cmap: str, norm: Normalize, label: str, extend: str = "neither") -> None:
    colors = plt.get_cmap(cmap).with_extremes(bad="darkgrey")
    image = ax.imshow(table.to_numpy(float), cmap=colors, norm=norm, aspect="auto", interpolation="nearest")
    name_ticks(ax, table.columns, "x")
    name_ticks(ax, table.index, "y")
    # The bar is part of the panel, and is as wide beside a narrow one as beside a broad one.
    inch = ax.figure.dpi / ax.bbox.width
    bar = ax.inset_axes((1 + 0.12 * inch, 0.2, 0.15 * inch, 0.6))
    ax.figure.colorbar(image, cax=bar, label=label, extend=extend)


def _draw_enrichment(ax: Axes, enrichment: pd.DataFrame) -> None:
    """Draw the types in the order of the domain that each prefers, so that a domain's types stand together."""
    values = enrichment.fillna(-np.inf).to_numpy()
    order = np.lexsort((-values.max(axis=1), values.argmax(axis=1)))
    largest = enrichment.abs().max(axis=None)
    limit = np.clip(largest, 1, _LARGEST_LOG2_FOLD)
    label = "log2(observed / expected)"
    extend = "both" if largest > limit else "neither"
    _heat_map(ax, enrichment.iloc[order], "RdBu_r", Normalize(-limit, limit), label, extend=extend)


def _conditions(ax: Axes, shares: pd.DataFrame, conditions: pd.Series, test: pd.DataFrame) -> None:
    """A dot for each sample and a line at each condition's mean, under the adjusted p-value against the reference."""
    colors = choose_colors(list(conditions.unique()))
    step = 0.8 / len(colors)
    for i, (condition, color) in enumerate(colors.items()):
        x = np.arange(shares.shape[1]) - 0.4 + (i + 0.5) * step
        own = shares[conditions == condition]
        ax.plot(x, own.T, "o", color=color, markersize=4, alpha=0.7)
        ax.hlines(own.mean(), x - 0.4 * step, x + 0.4 * step, color=color)
        for at, top, p in zip(x, shares.max(), test.loc[test["condition"] == condition, "pval_adj"], strict=False):
            ax.annotate(
                f"{p:.2g}",
                (at, top),
                xytext=(0, 6),
                textcoords="offset points",
                ha="center",
                size=8,
                rotation=90,
                weight="bold" if p < 0.05 else "normal",
            )
    name_ticks(ax, shares.columns)
    top = shares.max(axis=None)
    ax.set(xlim=(-0.6, shares.shape[1] - 0.4), ylim=(-0.03 * top, 1.3 * top), ylabel="share of spots")
    ax.set_title(f"adjusted p against {test['reference'].iloc[0]}", fontsize="medium")
    add_legend(ax, colors)
