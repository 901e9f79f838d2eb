"""Results in the user's data: how domains are written there, and how labels are read back."""

from ._cell_types import (
    PROPORTIONS_KEY,
    CellTypes,
    are_proportions,
    cell_type_source,
    check_cell_type_key,
    count_types,
    read_proportions,
    type_colors,
)
from ._colors import choose_colors, read_colors, with_further_colors
from ._columns import read_column
from ._graphs import GraphEntries
from ._hints import read_hints
from ._labels import Labels, Recorded
from ._markers import detected_genes, logged_spots, marker_rows
from ._renaming import Renames, colors_of_largest, new_names
from ._result import Params, Result, check_key, numbered_labels, numbered_levels, recorded_params

__all__ = [
    "PROPORTIONS_KEY",
    "CellTypes",
    "GraphEntries",
    "Labels",
    "Params",
    "Recorded",
    "Renames",
    "Result",
    "are_proportions",
    "cell_type_source",
    "check_cell_type_key",
    "check_key",
    "choose_colors",
    "colors_of_largest",
    "count_types",
    "detected_genes",
    "logged_spots",
    "marker_rows",
    "new_names",
    "numbered_labels",
    "numbered_levels",
    "read_colors",
    "read_column",
    "read_hints",
    "read_proportions",
    "recorded_params",
    "type_colors",
    "with_further_colors",
]
