"""Cutting a matrix into ranges of rows, and turning each into one standard form."""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from ._tables import StoredMatrix

BYTES_PER_ENTRY = 64  # A value and its index, and the copies that normalising a chunk makes.
ENTRIES_PER_ROW = 8  # What a row costs even when it is empty: its totals and its components.
_MOST_ENTRIES = 2**20  # Larger chunks only fall out of the cache.


def chunk_entries(budget: int) -> int:
    """The most entries in a chunk, under a memory budget in bytes."""
    return max(1, min(budget // BYTES_PER_ENTRY, _MOST_ENTRIES))


def chunk_ranges(values: StoredMatrix, budget: int) -> list[slice]:
    """Ranges of rows that each fit the budget, however unevenly the entries are spread over the rows."""
    n_rows, n_columns = values.shape
    most = chunk_entries(budget)
    if getattr(values, "format", None) != "csr":
        return even_ranges(n_rows, most // (n_columns + ENTRIES_PER_ROW))
    pointers = values.indptr if sp.issparse(values) else values.group["indptr"][:]
    return row_ranges(pointers + ENTRIES_PER_ROW * np.arange(n_rows + 1), most)


def even_ranges(n_rows: int, height: int) -> list[slice]:
    """Cut rows into ranges of this height, which is at least 1. The last may be shorter."""
    height = max(height, 1)
    return [slice(start, min(start + height, n_rows)) for start in range(0, n_rows, height)]


def row_ranges(costs: np.ndarray, most: int) -> list[slice]:
    """Cut rows into ranges that each cost at most ``most``, or are one row. ``costs`` is cumulative, from 0."""
    borders = [0]
    while (start := borders[-1]) < len(costs) - 1:
        end = int(np.searchsorted(costs, int(costs[start]) + most, "right")) - 1
        borders.append(max(end, start + 1))
    return [slice(start, end) for start, end in pairwise(borders)]


def row_range(values: StoredMatrix, rows: slice) -> StoredMatrix:
    """A range of rows, which may share memory with ``values``."""
    if not sp.issparse(values):
        return values[rows]
    # SciPy's own slicing inspects every entry; a range of rows is a range of the arrays.
    pointers = values.indptr[rows.start : rows.stop + 1]
    entries = slice(pointers[0], pointers[-1])
    # The constructor would copy arrays that are a small part of a larger one.
    part = sp.csr_array((len(pointers) - 1, values.shape[1]), dtype=values.dtype)
    part.data = values.data[entries]
    part.indices = values.indices[entries]
    part.indptr = pointers - pointers[0]
    return part


def select_columns(block: StoredMatrix, columns: np.ndarray, *, copy: bool = True) -> sp.csr_array:
    """The chosen columns as float32 CSR, with sorted indices and no stored zeros. Column -1 stays empty."""
    keeps_all = np.array_equal(columns, np.arange(block.shape[1]))
    chunk = sp.csr_array(block, dtype=np.float32, copy=copy and keeps_all) if sp.issparse(block) else _compress(block)
    if not keeps_all:
        present = np.flatnonzero(columns >= 0).astype(chunk.indices.dtype)
        chunk = chunk[:, columns[present]]
        chunk = sp.csr_array((chunk.data, present[chunk.indices], chunk.indptr), (chunk.shape[0], len(columns)))
    if not chunk.has_canonical_format:
        chunk = chunk.tocsc().tocsr()  # Transposing twice sorts in linear time.
        chunk.sum_duplicates()
    if not chunk.data.all():
        chunk.eliminate_zeros()
    return chunk


def only_columns(values: sp.csr_array, kept: np.ndarray) -> sp.csr_array:
    """The matrix with the columns outside a mask left empty."""
    if kept.all():
        return values
    return select_columns(values, np.where(kept, np.arange(len(kept)), -1))


def _compress(block: StoredMatrix) -> sp.csr_array:
    """A dense block as CSR. SciPy's conversion goes by way of coordinates, and takes several times as long."""
    block = np.ascontiguousarray(block, np.float32)
    index_type = sp.get_index_dtype(maxval=block.size)
    entries = np.flatnonzero(block != 0)
    pointers = np.searchsorted(entries, np.arange(len(block) + 1) * block.shape[1]).astype(index_type)
    indices = entries.astype(index_type) % max(block.shape[1], 1)
    return sp.csr_array((block.ravel()[entries], indices, pointers), block.shape)
