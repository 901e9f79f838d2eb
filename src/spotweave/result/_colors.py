"""The colours of labels."""

from collections.abc import Sequence

import numpy as np

from spotweave.data import Table

from ._columns import read_column

# scanpy's palette of 28 has several colours like the grey of spots without a label, so its 20 are extended instead.
_BEYOND_TWENTY = ["#1b4400", "#0000a6", "#4a3b53", "#5a0007", "#00e5ff", "#ff34ff", "#ffe119", "#000035"]
_SPARE_COLORS = 5


def read_colors(table: Table, key: str) -> dict[str, str]:
    """The colour of each category of ``obs[key]``."""
    return choose_colors(list(read_column(table, key).categories), table.uns.get(f"{key}_colors", ()))


def choose_colors(names: Sequence[str], stored: Sequence[str] = ()) -> dict[str, str]:
    """A colour for each name: the stored ones if there are enough, or else those of scanpy's palettes."""
    from scanpy.plotting import palettes

    choices = (stored, palettes.vega_10_scanpy, [*palettes.default_20, *_BEYOND_TWENTY])
    palette = next((choice for choice in choices if len(choice) >= len(names)), palettes.default_102)
    return {name: palette[index % len(palette)] for index, name in enumerate(names)}


def with_further_colors(colors: Sequence[str] | None, n_domains: int) -> list[str] | None:
    """The colours of the first domains, followed by the most unlike ones for the others; None if there are none."""
    if colors is None or len(colors) == n_domains:
        return None if colors is None else list(colors)
    from matplotlib.colors import to_rgba_array

    palette = list(choose_colors([str(number) for number in range(n_domains + _SPARE_COLORS)]).values())
    chosen = list(colors)
    while len(chosen) < n_domains:
        differences = to_rgba_array(palette)[:, None] - to_rgba_array(chosen)
        chosen.append(palette[np.linalg.norm(differences, axis=2).min(1).argmax()])
    return chosen
