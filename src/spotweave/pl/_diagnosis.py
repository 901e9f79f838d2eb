"""The plot of a diagnosis."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from spotweave import tl
from spotweave.data import Container
from spotweave.io import located_table
from spotweave.result import Labels

from ._figure import Panels, Save, finish, make_panels, make_room

_TITLES = {
    "evidence": "evidence",
    "stability": "stability",
    "depth": "depth",
    "batch_share": "share in one batch",
    "sample_share": "samples that hold it",
}
_LEAST_EVIDENCE = 0.1  # Less is drawn as this much, since the scale is logarithmic.
_DOUBT_COLOR = "#a8500a"


def diagnosis(
    data: Container, key: str = "domain", *, table_key: str | None = None, ax: Panels = None, save: Save = None
) -> Axes | list[Axes]:
    """Plot each domain's evidence, stability, depth, share in one batch and samples that hold it, with its verdict.

    :func:`spotweave.tl.diagnose` runs first unless its results for these labels are stored. A measure that no domain
    has gets no panel.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    table_key
        The table of a SpatialData.
    ax
        Axes to draw on, one for each measure.
    save
        Path of a picture to write.

    Returns
    -------
    The axes: a list if there are several.
    """
    labels = Labels(located_table(data, table_key), key)
    result = labels.result("diagnosis", tl.diagnose)
    table = result["table"]
    measures = table[list(_TITLES)].assign(evidence=table["evidence"].clip(_LEAST_EVIDENCE)).dropna(axis=1, how="all")
    if measures.empty:
        raise ValueError(f"There is nothing to plot. {result['summary'][0]}")
    rows = np.arange(len(table))
    axes = make_panels(measures.shape[1], ax, ncols=len(_TITLES), size=(1.9, 0.3 + 0.28 * len(table)))
    for panel, (name, values) in zip(axes, measures.items(), strict=True):
        panel.scatter(values, rows, c=list(labels.colors().values()), s=60, clip_on=False, zorder=3)
        panel.set_yticks(rows, labels.names if panel is axes[0] else [])
        panel.set(title=_TITLES[name], ylim=(len(table) - 0.5, -0.5))
        panel.tick_params(axis="y", length=0, pad=7)
        panel.grid(axis="y", color="0.9")
        panel.spines[["left", "top", "right"]].set_visible(False)
        _set_scale(panel, name, values.max())
        if name == "sample_share":
            _count_samples(panel, table)
    for row, (verdict, is_supported) in enumerate(zip(table["verdict"], table["supported"], strict=True)):
        color = "black" if is_supported or len(table) == 1 else _DOUBT_COLOR
        axes[-1].text(1.1, row, verdict, color=color, va="center", transform=axes[-1].get_yaxis_transform())
    if ax is None:
        make_room(axes)
    return finish(axes, save)


def _count_samples(panel: Axes, table: pd.DataFrame) -> None:
    """Number an axis of shares in samples."""
    n_samples = round((table["n_samples"] / table["sample_share"]).max())
    numbers = np.unique([0, n_samples // 2, n_samples])
    panel.set_xticks(numbers / n_samples, list(map(str, numbers)))


def _set_scale(panel: Axes, measure: str, highest: float) -> None:
    """Shares run from 0 to 1. Evidence and depth are ratios, so 1 is marked."""
    if measure == "evidence":
        panel.set(xscale="log", xlim=(_LEAST_EVIDENCE, max(10, 1.5 * highest)))
        panel.xaxis.set_major_locator(LogLocator(numticks=5))
        panel.xaxis.set_minor_locator(NullLocator())
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    elif measure == "depth":
        panel.set_xlim(0, max(2, 1.1 * highest))
    else:
        panel.set(xlim=(0, 1), xticks=[0, 0.5, 1])
    if measure in ("evidence", "depth"):
        panel.axvline(1, color="grey", linestyle="--", linewidth=1)
