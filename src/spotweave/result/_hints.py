"""Reading the names that a person gave to some spots."""

from collections.abc import Sequence

import numpy as np

from spotweave.data import Table
from spotweave.messages import option
from spotweave.partition import Hints

from ._columns import column_holder, read_column

# What a missing value becomes when a column is turned into text.
_NO_NAME = ("", "nan", "None", "<NA>")


def read_hints(table: Table, key: str | None) -> Hints | None:
    """The names in ``obs[key]`` with their colours, in the order of the table's rows; None without a key."""
    if key is None:
        return None
    if not isinstance(key, str):
        raise TypeError(
            f"labels_key is the name of a column of obs, not a {type(key).__name__}. Store the names there."
        )
    column = read_column(table, key)
    stored = column_holder(table, key).uns.get(f"{key}_colors", ())
    named = column.remove_unused_categories()
    named = named.remove_categories([name for name in named.categories if name.strip() in _NO_NAME])
    if named.categories.empty:
        raise ValueError(f"obs[{key!r}] gives no spot a name. Name a few spots, or leave out {option('labels_key')}.")
    colors = None
    if len(stored) >= len(column.categories):
        stored = _as_text(stored, key)
        colors = tuple(stored[code] for code in column.categories.get_indexer(named.categories))
    return Hints(key, np.asarray(named.codes), tuple(named.categories), colors)


def _as_text(colors: Sequence[str], key: str) -> list[str]:
    from matplotlib.colors import is_color_like, to_hex

    if not all(map(is_color_like, colors)):
        raise ValueError(
            f"uns['{key}_colors'] must list a colour such as '#1f77b4' for each category of obs[{key!r}]. "
            "Correct it, or delete it."
        )
    return [str(color) if isinstance(color, str) else to_hex(color) for color in colors]
