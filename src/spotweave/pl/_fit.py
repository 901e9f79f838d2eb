"""Plots of how a fit went."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from spotweave.data import Container
from spotweave.result import Labels

from ._figure import Panels, Save, finish, make_panels

if TYPE_CHECKING:
    from spotweave.model import DomainModel


def history(
    model: "DomainModel", *, keys: str | Sequence[str] | None = None, ax: Panels = None, save: Save = None
) -> Axes | list[Axes]:
    """Plot a model's losses over its training, a panel for each.

    Parameters
    ----------
    model
        A trained model, such as the one that :func:`~spotweave.tl.domains` returns.
    keys
        The entries of ``model.history`` to draw. By default, all.
    ax
        Axes to draw on, one for each entry.
    save
        Path of a picture to write.

    Returns
    -------
    The axes: a list if there are several.
    """
    if not hasattr(model, "history"):
        raise TypeError("Pass the model that sw.tl.domains returned, not the data.")
    curves = model.history
    if not curves:
        raise ValueError("This model has no training history: it is untrained, or was fitted in closed form.")
    if isinstance(keys, str):
        keys = [keys]
    names = list(curves if keys is None else keys)
    if unknown := [name for name in names if name not in curves]:
        raise KeyError(f"The history has no {unknown}. It holds {list(curves)}.")
    axes = make_panels(len(names), ax, ncols=3, size=(3.6, 2.8))
    for panel, name in zip(axes, names, strict=True):
        curve = curves[name]
        panel.plot(curve.index, curve.to_numpy(float), marker="o" if len(curve) < 20 else "")
        panel.set(title=name.replace("_", " "), xlabel=curve.index.name or "epoch")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return finish(axes, save)


def n_domains(
    data: Container, key: str = "domain", *, table_key: str | None = None, ax: Panels = None, save: Save = None
) -> Axes | list[Axes]:
    """Plot the score of each number of domains under ``n_domains="auto"``, with its choice and the other levels.

    The other levels are the coarser and finer divisions that the data support. ``obsm["<key>_levels"]`` holds them.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    table_key
        The table of a SpatialData.
    ax
        Axes to draw on.
    save
        Path of a picture to write.

    Returns
    -------
    The axes.
    """
    labels = Labels(data, key, table_key)
    record = labels.table.uns[key] if labels.params else {}
    if "n_domains_scores" not in record:
        raise ValueError(f"There is no score curve for {key!r}. Run sw.tl.domains with n_domains='auto' first.")
    table = record["n_domains_scores"].set_index("n_domains").sort_index()
    scores = table["score"]
    best = scores.idxmax()
    # The first release recorded no levels.
    if "level" in table:
        name = "other levels"
        others = scores[table["level"]].drop(best, errors="ignore")
    else:
        name = "runners-up"
        others = scores[scores.index.isin(np.ravel(record.get("runners_up", ())))].sort_values(ascending=False)
    (panel,) = make_panels(1, ax)
    panel.plot(scores.index, scores, marker=".", color="grey")
    panel.plot(best, scores[best], "o", color="C3", markersize=9, label=f"best: {best}")
    if len(others):
        panel.plot(others.index, others, "o", color="C0", label=f"{name}: {', '.join(map(str, others.index))}")
    if len(scores) == 1:
        panel.text(0.5, 0.3, "No division is supported.", ha="center", transform=panel.transAxes)
        panel.set(xlim=(best - 0.9, best + 0.9), yticks=scores)
    panel.set(xlabel="number of domains", ylabel="score (higher is better)")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.legend(frameon=False)
    return finish([panel], save)
