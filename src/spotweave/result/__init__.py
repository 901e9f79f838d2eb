"""Results in the user's data: how domains are written there, and how labels are read back."""

from ._colors import choose_colors, read_colors
from ._columns import read_column
from ._graphs import GraphEntries
from ._labels import Labels, Recorded
from ._markers import detected_genes, logged_spots, marker_rows
from ._result import Params, Result, check_key, numbered_labels, numbered_levels, recorded_params

__all__ = [
    "GraphEntries",
    "Labels",
    "Params",
    "Recorded",
    "Result",
    "check_key",
    "choose_colors",
    "detected_genes",
    "logged_spots",
    "marker_rows",
    "numbered_labels",
    "numbered_levels",
    "read_colors",
    "read_column",
    "recorded_params",
]
