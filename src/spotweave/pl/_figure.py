"""Panels, legends and saving, shared by all plots."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Literal, ParamSpec, TypeVar

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

Panels = Axes | Sequence[Axes] | np.ndarray | None
Save = str | os.PathLike[str] | None
P = ParamSpec("P")
T = TypeVar("T")

_LEGEND_ROWS = 14


def plain_text(plot: Callable[P, T]) -> Callable[P, T]:
    """Draw names as they are: matplotlib would read one with two dollar signs as a formula."""

    @wraps(plot)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        # Not rc_context: a notebook's first figure switches on "interactive", and undoing that hides all later ones.
        previous, plt.rcParams["text.parse_math"] = plt.rcParams["text.parse_math"], False
        try:
            return plot(*args, **kwargs)
        finally:
            plt.rcParams["text.parse_math"] = previous

    return wrapper


def make_panels(
    n: int,
    ax: Panels,
    *,
    ncols: int = 4,
    size: tuple[float, float] = (4.5, 3.5),
    layout: Literal["constrained"] | None = "constrained",
) -> list[Axes]:
    """The user's axes, or `n` new ones of `size` inches each, row by row."""
    if ax is not None:
        given = list(np.ravel(np.asarray(ax, dtype=object)))
        if len(given) != n:
            raise ValueError(f"This plot has {n} panel(s), so ax must hold {n} axes, not {len(given)}.")
        return given
    ncols = min(ncols, n)
    nrows = -(-n // ncols)
    figure = plt.figure(figsize=(size[0] * ncols, size[1] * nrows), layout=layout)
    return [figure.add_subplot(nrows, ncols, i + 1) for i in range(n)]


def add_legend(ax: Axes, colors: Mapping[str, str], title: str | None = None) -> None:
    """Put a key of coloured dots to the right of a panel."""
    dots = [Line2D([], [], marker="o", linestyle="", color=color) for color in colors.values()]
    ncols = -(-len(colors) // _LEGEND_ROWS)
    ax.legend(dots, list(colors), title=title, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, ncols=ncols)


def finish(axes: Sequence[Axes], save: Save) -> Axes | list[Axes]:
    """Save the figure if asked, and return one panel as it is and several as a list."""
    if save is not None and (figure := axes[0].get_figure(root=True)) is not None:
        Path(save).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(save, dpi=150, bbox_inches="tight")
    return axes[0] if len(axes) == 1 else list(axes)
