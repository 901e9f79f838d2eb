"""One way to stream the rows of any matrix that an AnnData can hold."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
import scipy.sparse as sp
from dask.utils import parse_bytes

from spotweave.messages import option

from ._blocks import map_blocks
from ._chunks import BYTES_PER_ENTRY, chunk_entries, chunk_ranges, row_range, select_columns
from ._dask import for_cluster, map_dask
from ._tables import StoredMatrix

logger = logging.getLogger(__name__)

Outcome = TypeVar("Outcome")

DEFAULT_BUDGET = "2GB"


def parse_budget(budget: int | str) -> int:
    """Bytes in a memory budget such as ``"2GB"``."""
    size = parse_bytes(budget)
    if size < 10**5:
        raise ValueError(
            f"{option('memory_budget', budget)} is only {size} bytes. "
            f"Give a unit, as in {option('memory_budget', DEFAULT_BUDGET)}."
        )
    return size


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
    factor
        A factor on all values, which lets later steps treat logs of any base as natural ones.
    drops_nan
        Whether NaN marks a gene that was not measured, and is left out of the chunks.
    """

    def __init__(
        self, values: StoredMatrix, columns: np.ndarray, budget: int, factor: float = 1, *, drops_nan: bool = False
    ) -> None:
        if getattr(values, "format", "csr") != "csr":
            if not sp.issparse(values):
                logger.warning("The file stores its matrix by gene (CSC), so it is read whole. Store it as CSR.")
                values = values.to_memory()
            # Each chunk of rows would otherwise cost a pass over the whole matrix.
            values = values.tocsr()
        self.values = values
        self.columns = columns
        self.budget = budget
        self.factor = factor
        self.drops_nan = drops_nan
        self.n_rows = values.shape[0]

    def times(self, factor: float) -> "Matrix":
        """The matrix multiplied by a factor."""
        return Matrix(self.values, self.columns, self.budget, self.factor * factor, drops_nan=self.drops_nan)

    def without_nan(self) -> "Matrix":
        """The matrix with no entry in place of each NaN."""
        return Matrix(self.values, self.columns, self.budget, self.factor, drops_nan=True)

    def map(self, function: Callable[..., Outcome], *per_row: np.ndarray, label: str = "Reading") -> Iterator[Outcome]:
        """Yield ``function(chunk, *per_row values of the chunk)`` for each chunk in turn.

        The function owns its chunk and may change it. A Dask matrix runs on the active Dask scheduler, and so does
        a matrix on disk while a ``dask.distributed`` client is active.
        """
        return self._map_stored(partial(_apply, function, self._to_chunk), per_row, label)

    def stack(self, function: Callable[..., np.ndarray], *per_row: np.ndarray, to: np.ndarray) -> np.ndarray:
        """Gather what `map` yields for each row ``i`` into row ``to[i]`` of one array."""
        start = 0
        result = np.empty(0)
        for part in self.map(function, *per_row, label="Projecting"):
            if start == 0:
                result = np.empty((self.n_rows, *part.shape[1:]), part.dtype)
            result[to[start : start + len(part)]] = part
            start += len(part)
        return result

    def take(self, rows: np.ndarray) -> sp.csr_array:
        """The given rows, in the given order."""
        if sp.issparse(self.values):
            return _keep_rows(self._to_chunk, self.values, rows)
        wanted = np.zeros(self.n_rows, bool)
        wanted[rows] = True
        parts = self._map_stored(partial(_keep_rows, self._to_chunk), (wanted,), "Sampling")
        place_among_wanted = np.cumsum(wanted) - 1
        return sp.vstack(list(parts), format="csr")[place_among_wanted[rows]]

    @property
    def _to_chunk(self) -> Callable[..., sp.csr_array]:
        """From stored rows to a chunk. It holds none of the values, so it can be sent to Dask's workers."""
        return partial(_as_chunk, columns=self.columns, factor=self.factor, drops_nan=self.drops_nan)

    def _map_stored(
        self, function: Callable[..., Outcome], per_row: tuple[np.ndarray, ...], label: str
    ) -> Iterator[Outcome]:
        """As `map`, on chunks in the form in which they are stored."""
        values = for_cluster(self.values, self.budget)
        if hasattr(values, "dask"):
            return map_dask(function, values, per_row, self.budget, label)
        ranges = chunk_ranges(values, self.budget)
        chunks = ((row_range(values, rows), *(array[rows] for array in per_row)) for rows in ranges)
        at_once = self.budget // (BYTES_PER_ENTRY * chunk_entries(self.budget))
        return map_blocks(lambda chunk: function(*chunk), chunks, label, len(ranges), at_once)


def _keep_rows(to_chunk: Callable[..., sp.csr_array], block: StoredMatrix, rows: np.ndarray) -> sp.csr_array:
    return to_chunk(block[rows], copy=False)


def _apply(
    function: Callable[..., Outcome], to_chunk: Callable[..., sp.csr_array], block: StoredMatrix, *per_row: np.ndarray
) -> Outcome:
    return function(to_chunk(block, copy=True), *per_row)


def _as_chunk(block: StoredMatrix, *, columns: np.ndarray, factor: float, drops_nan: bool, copy: bool) -> sp.csr_array:
    chunk = select_columns(block, columns, copy=copy)
    if drops_nan:
        chunk.data[np.isnan(chunk.data)] = 0
        chunk.eliminate_zeros()
    if factor != 1:
        chunk.data *= factor
    return chunk
