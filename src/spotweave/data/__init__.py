"""Checked, chunked access to expression, coordinates and slices."""

from ._expression import Expression, Reference, normalize
from ._matrix import DEFAULT_BUDGET, Matrix, parse_budget, progress, row_range, row_ranges
from ._setup import Setup, in_memory, main_modality, main_table, make_writable, resolve_table
from ._spots import read_codes, read_coordinates, resolve_slice_key
from ._tissue import Layout, Tissue, spread
from ._variable import variable_genes

__all__ = [
    "DEFAULT_BUDGET",
    "Expression",
    "Layout",
    "Matrix",
    "Reference",
    "Setup",
    "Tissue",
    "in_memory",
    "main_modality",
    "main_table",
    "make_writable",
    "normalize",
    "parse_budget",
    "progress",
    "read_codes",
    "read_coordinates",
    "resolve_slice_key",
    "resolve_table",
    "row_range",
    "row_ranges",
    "spread",
    "variable_genes",
]
