"""One way to stream the rows of any matrix that an AnnData can hold."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
from tqdm.auto import tqdm

T = TypeVar("T")

DEFAULT_BUDGET = "2GB"
_BYTES_PER_ENTRY = 64  # A value and its index, and the copies that normalising a chunk makes.
_MOST_ENTRIES = 2**22  # Larger chunks only fall out of the cache.


def parse_budget(budget: int | str) -> int:
    """Bytes in a memory budget such as ``"2GB"``."""
    from dask.utils import parse_bytes

    size = parse_bytes(budget)
    if size < 10**5:
        raise ValueError(f"memory_budget={budget!r} is only {size} bytes. Give a unit, as in memory_budget='2GB'.")
    return size


def progress(steps: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Show a progress bar once a loop has run for long enough to need one."""
    return tqdm(steps, desc=label, total=total, delay=3, leave=False)


class Matrix:
    """Rows of a dense, sparse, backed, Zarr or Dask matrix, as float32 CSR chunks.

    Parameters
    ----------
    values
        The matrix. It is never changed.
    columns
        For each column of a chunk, the column of ``values`` that fills it, or -1 to leave it empty.
    budget
        Bytes that the work on one chunk may take.
    """

    def __init__(self, values: Any, columns: np.ndarray, budget: int) -> None:
        if getattr(values, "format", "csr") != "csr":
            # Each chunk of rows would otherwise cost a pass over the whole matrix.
            values = (values if sp.issparse(values) else values.to_memory()).tocsr()
        self.values, self.columns, self.budget = values, columns, budget
        self.n_rows = values.shape[0]

    def map(self, function: Callable[..., T], *per_row: np.ndarray, label: str = "Reading") -> Iterator[T]:
        """Yield ``function(chunk, *per_row values of the chunk)`` for each chunk in turn.

        The function owns its chunk and may change it. A Dask matrix runs on the active Dask scheduler.
        """
        if hasattr(self.values, "dask"):
            import dask

            blocks = self.values.rechunk({1: -1})
            ends = np.cumsum(blocks.chunks[0])
            shared = dask.delayed(function, traverse=False), dask.delayed(self.columns)
            tasks = [
                dask.delayed(_apply)(*shared, block, *(values[end - size : end] for values in per_row))
                for block, size, end in zip(blocks.to_delayed().ravel(), blocks.chunks[0], ends, strict=True)
            ]
            yield from dask.compute(*tasks)
            return
        width = self.values.nnz / max(self.n_rows, 1) if sp.issparse(self.values) else self.values.shape[1]
        step = max(1, int(min(self.budget / _BYTES_PER_ENTRY, _MOST_ENTRIES) / max(width, 32)))
        for start in progress(range(0, self.n_rows, step), label):
            rows = slice(start, start + step)
            yield _apply(function, self.columns, _row_range(self.values, rows), *(values[rows] for values in per_row))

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
            return _select(self.values[rows], self.columns)
        wanted = np.zeros(self.n_rows, bool)
        wanted[rows] = True
        gathered = sp.vstack(list(self.map(_keep_rows, wanted)), format="csr")
        return gathered[(np.cumsum(wanted) - 1)[rows]]


def _row_range(values: Any, rows: slice) -> Any:
    if not sp.issparse(values):
        return values[rows]
    # SciPy's own slicing inspects every entry; a range of rows is a range of the arrays.
    pointers = values.indptr[rows.start : rows.stop + 1]
    entries = slice(pointers[0], pointers[-1])
    parts = values.data[entries], values.indices[entries], pointers - pointers[0]
    return sp.csr_array(parts, shape=(len(pointers) - 1, values.shape[1]))


def _keep_rows(chunk: sp.csr_array, wanted: np.ndarray) -> sp.csr_array:
    return chunk[wanted]


def _apply(function: Callable[..., T], columns: np.ndarray, block: Any, *per_row: np.ndarray) -> T:
    return function(_select(block, columns), *per_row)


def _select(block: Any, columns: np.ndarray) -> sp.csr_array:
    """A fresh float32 CSR copy of the chosen columns, with sorted indices and no stored zeros."""
    chunk = sp.csr_array(block if sp.issparse(block) else np.asarray(block, np.float32), dtype=np.float32, copy=True)
    if not np.array_equal(columns, np.arange(chunk.shape[1])):
        present = np.flatnonzero(columns >= 0).astype(chunk.indices.dtype)
        chunk = chunk[:, columns[present]]
        chunk = sp.csr_array((chunk.data, present[chunk.indices], chunk.indptr), (chunk.shape[0], len(columns)))
    chunk.sum_duplicates()
    if not chunk.data.all():
        chunk.eliminate_zeros()
    return chunk
