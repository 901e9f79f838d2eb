"""One way to stream the rows of any matrix that an AnnData can hold."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
from tqdm.auto import tqdm

logger = logging.getLogger(__name__)

T = TypeVar("T")

DEFAULT_BUDGET = "2GB"
_BYTES_PER_ENTRY = 64  # A value and its index, and the copies that normalising a chunk makes.
_ENTRIES_PER_ROW = 8  # What a row costs even when it is empty: its totals and its components.
_MOST_ENTRIES = 2**20  # Larger chunks only fall out of the cache.
_BLOCKS_AT_ONCE = 64
_PATIENCE = 3  # Seconds before a loop shows its progress.


def parse_budget(budget: int | str) -> int:
    """Bytes in a memory budget such as ``"2GB"``."""
    from dask.utils import parse_bytes

    size = parse_bytes(budget)
    if size < 10**5:
        raise ValueError(f"memory_budget={budget!r} is only {size} bytes. Give a unit, as in memory_budget='2GB'.")
    return size


def progress(steps: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Show a progress bar once a loop has run for long enough to need one."""
    return tqdm(steps, desc=label, total=total, delay=_PATIENCE, leave=False)


def row_ranges(costs: np.ndarray, most: int) -> list[slice]:
    """Cut rows into ranges that each cost at most ``most``, or are one row. ``costs`` is cumulative, from 0."""
    borders = [0]
    while (start := borders[-1]) < len(costs) - 1:
        borders.append(max(start + 1, int(np.searchsorted(costs, int(costs[start]) + most, "right")) - 1))
    return [slice(start, end) for start, end in pairwise(borders)]


def row_range(values: Any, rows: slice) -> Any:
    """A range of rows, which may share memory with ``values``."""
    if not sp.issparse(values):
        return values[rows]
    # SciPy's own slicing inspects every entry; a range of rows is a range of the arrays.
    pointers = values.indptr[rows.start : rows.stop + 1]
    entries = slice(pointers[0], pointers[-1])
    part = sp.csr_array((len(pointers) - 1, values.shape[1]), dtype=values.dtype)
    # The constructor would copy arrays that are a small part of a larger one.
    part.data, part.indices, part.indptr = values.data[entries], values.indices[entries], pointers - pointers[0]
    return part


class Matrix:
    """Rows of a dense, sparse, backed, Zarr or Dask matrix, as float32 CSR chunks.

    Parameters
    ----------
    values
        The matrix. It is never changed.
    columns
        For each column of a chunk, the column of ``values`` that fills it, or -1 to leave it empty.
    budget
        Bytes that the work on chunks may take at a time.
    """

    def __init__(self, values: Any, columns: np.ndarray, budget: int) -> None:
        if getattr(values, "format", "csr") != "csr":
            if not sp.issparse(values):
                logger.warning("The file stores its matrix by gene (CSC), so it is read whole. Store it as CSR.")
                values = values.to_memory()
            # Each chunk of rows would otherwise cost a pass over the whole matrix.
            values = values.tocsr()
        self.values, self.columns, self.budget = values, columns, budget
        self.n_rows = values.shape[0]

    def map(self, function: Callable[..., T], *per_row: np.ndarray, label: str = "Reading") -> Iterator[T]:
        """Yield ``function(chunk, *per_row values of the chunk)`` for each chunk in turn.

        The function owns its chunk and may change it. A Dask matrix runs on the active Dask scheduler, and so does
        a matrix on disk while a ``dask.distributed`` client is active.
        """
        return self._map_stored(partial(_apply, function, self.columns), per_row, label)

    def stack(self, function: Callable[..., np.ndarray], *per_row: np.ndarray, to: np.ndarray) -> np.ndarray:
        """Gather what `map` yields for each row ``i`` into row ``to[i]`` of one array."""
        start, result = 0, np.empty(0)
        for part in self.map(function, *per_row, label="Projecting"):
            if start == 0:
                result = np.empty((self.n_rows, *part.shape[1:]), part.dtype)
            result[to[start : start + len(part)]] = part
            start += len(part)
        return result

    def take(self, rows: np.ndarray) -> sp.csr_array:
        """The given rows, in the given order."""
        if sp.issparse(self.values):
            return _select(self.values[rows], self.columns, copy=False)
        wanted = np.zeros(self.n_rows, bool)
        wanted[rows] = True
        parts = self._map_stored(partial(_keep_rows, self.columns), (wanted,), "Sampling")
        return sp.vstack(list(parts), format="csr")[(np.cumsum(wanted) - 1)[rows]]

    def _map_stored(self, function: Callable[..., T], per_row: tuple[np.ndarray, ...], label: str) -> Iterator[T]:
        """As `map`, on chunks in the form in which they are stored."""
        values = _for_cluster(self.values, self.budget)
        if not hasattr(values, "dask"):
            for rows in progress(_chunks(values, self.budget), label):
                yield function(row_range(values, rows), *(array[rows] for array in per_row))
            return

        import dask
        from dask.system import CPU_COUNT

        blocks, borders = values.to_delayed(), np.cumsum([0, *values.chunks[0]])
        shared, run = dask.delayed(function, traverse=False), dask.delayed(_run_block)
        budget = self.budget // CPU_COUNT
        # Results, a few numbers for each row and each chunk's columns, wait in memory until their round ends.
        height, width = max(values.chunks[0]), values.shape[1]
        waiting = _BYTES_PER_ENTRY * (height * _ENTRIES_PER_ROW + width * (1 + height * width // _entries(budget)))
        step = int(np.clip(self.budget // waiting, CPU_COUNT, max(_BLOCKS_AT_ONCE, CPU_COUNT)))
        for first in progress(range(0, len(blocks), step), label):
            tasks = [
                run(shared, list(pieces), budget, *(array[start:end] for array in per_row))
                for pieces, (start, end) in zip(blocks[first : first + step], pairwise(borders[first:]), strict=False)
            ]
            for results in dask.compute(*tasks):
                yield from results


def _entries(budget: int) -> int:
    return max(1, min(budget // _BYTES_PER_ENTRY, _MOST_ENTRIES))


def _chunks(values: Any, budget: int) -> list[slice]:
    """Ranges of rows that each fit the budget, however unevenly the entries are spread over the rows."""
    (n_rows, n_columns), most = values.shape, _entries(budget)
    if getattr(values, "format", None) != "csr":
        step = max(1, most // (n_columns + _ENTRIES_PER_ROW))
        return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
    pointers = values.indptr if sp.issparse(values) else values.group["indptr"][:]
    return row_ranges(pointers + _ENTRIES_PER_ROW * np.arange(n_rows + 1), most)


def _for_cluster(values: Any, budget: int) -> Any:
    """A matrix on disk as a Dask array if a cluster is active, whose workers then read the file themselves.

    A matrix in memory stays here: sending it would cost more than the work on it.
    """
    import dask

    stored = getattr(values, "group", values)
    if dask.config.get("scheduler", None) != "dask.distributed" or "encoding-type" not in getattr(stored, "attrs", ()):
        return values
    if hasattr(stored, "file") and stored.file.mode != "r":
        return values  # HDF5 locks a file that is open for writing.
    from anndata.experimental import read_elem_lazy

    height = -(-values.shape[0] // len(_chunks(values, budget)))
    return read_elem_lazy(stored, chunks=(height, int(values.shape[1])))


def _run_block(function: Callable[..., T], pieces: list[Any], budget: int, *per_row: np.ndarray) -> list[T]:
    """Join the Dask blocks that lie side by side, and work through them in chunks that fit the budget."""
    if sp.issparse(pieces[0]):
        block = (sp.hstack(pieces) if len(pieces) > 1 else pieces[0]).tocsr()
    else:
        block = np.hstack(pieces) if len(pieces) > 1 else pieces[0]
    return [function(row_range(block, rows), *(array[rows] for array in per_row)) for rows in _chunks(block, budget)]


def _keep_rows(columns: np.ndarray, block: Any, wanted: np.ndarray) -> sp.csr_array:
    return _select(block[wanted], columns, copy=False)


def _apply(function: Callable[..., T], columns: np.ndarray, block: Any, *per_row: np.ndarray) -> T:
    return function(_select(block, columns), *per_row)


def _select(block: Any, columns: np.ndarray, *, copy: bool = True) -> sp.csr_array:
    """The chosen columns as float32 CSR, with sorted indices and no stored zeros."""
    whole = np.array_equal(columns, np.arange(block.shape[1]))
    chunk = sp.csr_array(block, dtype=np.float32, copy=copy and whole) if sp.issparse(block) else _compress(block)
    if not whole:
        present = np.flatnonzero(columns >= 0).astype(chunk.indices.dtype)
        chunk = chunk[:, columns[present]]
        chunk = sp.csr_array((chunk.data, present[chunk.indices], chunk.indptr), (chunk.shape[0], len(columns)))
    if not chunk.has_canonical_format:
        chunk = chunk.tocsc().tocsr()  # Transposing twice sorts in linear time.
        chunk.sum_duplicates()
    if not chunk.data.all():
        chunk.eliminate_zeros()
    return chunk


def _compress(block: Any) -> sp.csr_array:
    """A dense block as CSR. SciPy's conversion goes by way of coordinates, and takes several times as long."""
    block = np.ascontiguousarray(block, np.float32)
    entries, index = np.flatnonzero(block != 0), sp.get_index_dtype(maxval=block.size)
    pointers = np.searchsorted(entries, np.arange(len(block) + 1) * block.shape[1]).astype(index)
    indices = entries.astype(index) % max(block.shape[1], 1)
    return sp.csr_array((block.ravel()[entries], indices, pointers), block.shape)
