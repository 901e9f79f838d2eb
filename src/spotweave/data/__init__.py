"""Checked, chunked access to expression, coordinates and slices."""

from ._blocks import allowed_threads, check_n_jobs, map_blocks, threads
from ._chunks import even_ranges, only_columns, row_range, row_ranges
from ._coverage import Panels
from ._expression import Expression, Reference, normalize
from ._genes import gene_names, match_names
from ._groups import centred_within, crossed
from ._identity import RowIdentity
from ._images import library_image
from ._individuals import individual_key
from ._layout import GOLDEN_RATIO, Layout, group_rows, spread
from ._matrix import DEFAULT_BUDGET, Matrix, parse_budget
from ._panels import measured_genes
from ._scale import unlog
from ._sections import check_sections
from ._setup import Setup, Views, slices_and_positions
from ._spots import read_codes, read_coordinates, resolve_slice_key
from ._tables import Container, Table, in_memory, main_modality, main_table, make_writable, resolve_table
from ._tissue import Tissue, panel_groups
from ._views import VIEW_KINDS

__all__ = [
    "DEFAULT_BUDGET",
    "GOLDEN_RATIO",
    "VIEW_KINDS",
    "Container",
    "Expression",
    "Layout",
    "Matrix",
    "Panels",
    "Reference",
    "RowIdentity",
    "Setup",
    "Table",
    "Tissue",
    "Views",
    "allowed_threads",
    "centred_within",
    "check_n_jobs",
    "check_sections",
    "crossed",
    "even_ranges",
    "gene_names",
    "group_rows",
    "in_memory",
    "individual_key",
    "library_image",
    "main_modality",
    "main_table",
    "make_writable",
    "map_blocks",
    "match_names",
    "measured_genes",
    "normalize",
    "only_columns",
    "panel_groups",
    "parse_budget",
    "read_codes",
    "read_coordinates",
    "resolve_slice_key",
    "resolve_table",
    "row_range",
    "row_ranges",
    "slices_and_positions",
    "spread",
    "threads",
    "unlog",
]
