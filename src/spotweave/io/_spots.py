"""Tables with a row for each spot, and joining them to counts by name."""

import io
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData

from spotweave.messages import option

from ._files import ReadError, format_of, reading, some, unpacked
from ._text import TextTable

logger = logging.getLogger(__name__)

_TOTAL = re.compile(
    r"transcript_counts?|total_counts|nCount_(RNA|Spatial|Xenium|Vizgen|Nanostring)|nUMI", re.IGNORECASE
)
# Among 100 cells that are matched at random, the correlation is 0 with a standard deviation of 0.1.
_FEWEST_TO_CORRELATE = 100
_LEAST_CORRELATION = 0.25


class SpotTable:
    """A text or Parquet table of spots, their coordinates and whatever else is known of them.

    Columns are addressed by position, since their names may be empty or repeated.
    """

    def __init__(self, path: Path, frame: pd.DataFrame | None = None, *, comments: bool = False) -> None:
        self.path = path
        self._text = None
        if frame is not None:
            self._frame = frame
        elif format_of(path) == ".parquet":
            with reading(path):
                stored = pd.read_parquet(io.BytesIO(unpacked(path)))
            self._frame = stored.reset_index(drop=isinstance(stored.index, pd.RangeIndex) and not stored.index.name)
        else:
            self._text = TextTable(path, optional_header=True, comments=comments)
            self._frame = self._text.frame()
        self.columns = [str(name) for name in self._frame.columns]
        self.preamble = self._text.preamble if self._text else []

    def __len__(self) -> int:
        return len(self._frame)

    def require(self, *names: str) -> list[int]:
        """The positions of columns that must be there."""
        return require_columns(self.path, self.columns, names)

    def labels(self, column: int) -> pd.Index:
        """A column as names."""
        # Early Xenium releases store names as bytes.
        values = self._frame.iloc[:, column].tolist()
        return pd.Index([value.decode() if isinstance(value, bytes) else str(value) for value in values])

    def numbers(self, column: int) -> np.ndarray:
        """A column as floats, with NaN for whatever is not a number."""
        values = self._frame.iloc[:, column]
        return self._text.numbers(values) if self._text else pd.to_numeric(values, errors="coerce").to_numpy(float)

    def coordinates(self, axes: Sequence[int], names: pd.Index, rows: np.ndarray) -> np.ndarray:
        """The finite coordinates of the given rows."""
        values = np.column_stack([self.numbers(axis)[rows] for axis in axes])
        bad = ~np.isfinite(values)
        if bad.any():
            row, axis = np.argwhere(bad)[0]
            raise ReadError(
                f"{self.path}: {bad.any(axis=1).sum():,} spots ({some(names[rows[bad.any(axis=1)]])}) lack a plain "
                f"number as a coordinate; the first has {some([self._frame.iat[rows[row], axes[axis]]])}. "
                "Correct them, without units or thousands separators, or take those spots out of the counts."
            )
        if self._text:
            # The third axis often counts sections, so it says nothing of how the first two are written.
            self._text.check_ungrouped(self._written(axes[:2]))
            self._text.check_ungrouped(self._written(axes[2:]))
        return values

    def _written(self, columns: Sequence[int]) -> list[pa.Array]:
        return [pa.array(self._frame.iloc[:, column]) for column in columns]

    def annotations(self, skip: Sequence[int], rows: np.ndarray) -> dict[str, np.ndarray | pd.Categorical]:
        """The remaining named columns of the given rows, as numbers where they hold nothing else."""
        result: dict[str, np.ndarray | pd.Categorical] = {}
        for column, name in enumerate(self.columns):
            if column in skip or not name:
                continue
            numbers = self.numbers(column)[rows]
            # Identifiers too long for a float stay text.
            exact = np.abs(numbers) < 2**53
            if self._text and self._text.grouped_example(self._written([column])):
                exact[:] = False  # so do numbers that have two readings
            if exact.all():
                values = numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers
            else:
                text = self.labels(column)[rows]
                missing = text.isin(["", "NA", "NaN", "nan", "None", "<NA>"])
                values = numbers if (exact | missing).all() else pd.Categorical(text.where(~missing))
            result[name.replace("/", "_")] = values  # HDF5 and Zarr read a slash as a folder
        return result


def find_column(columns: Sequence[str], name: str) -> int | None:
    """The position of the column with this name, in any letter case if there is none in this one."""
    exact = [index for index, column in enumerate(columns) if column == name]
    if exact:
        return exact[0]
    in_any_case = (index for index, column in enumerate(columns) if column.lower() == name.lower())
    return next(in_any_case, None)


def require_columns(path: Path, columns: Sequence[str], names: Sequence[str]) -> list[int]:
    """The positions of columns that must be there."""
    found = [find_column(columns, name) for name in names]
    if None in found:
        raise ReadError(
            f"{path} lacks the column {names[found.index(None)]!r}; its first row holds {some(columns, 6)}. "
            "Use the file as the instrument wrote it."
        )
    return [index for index in found if index is not None]


def place(
    adata: AnnData,
    table: SpotTable,
    names: pd.Index,
    axes: Sequence[int],
    *,
    skip: Sequence[int],
    expected: np.ndarray | bool,
    drop_unmatched: bool,
) -> AnnData:
    """Give each spot of ``adata`` the coordinates and annotations in its row of ``table``.

    ``names`` name the rows of ``table``, and ``expected`` marks those that must have counts.
    """
    for labels, where in ((names, table.path), (adata.obs_names, f"The counts for {table.path}")):
        if not labels.is_unique:
            raise ReadError(
                f"{where}: some spots are listed twice ({some(labels[labels.duplicated()])}), so they cannot be "
                "matched. Give each slice files of its own, or each spot a name of its own."
            )
    rows = names.get_indexer(adata.obs_names)
    if (rows < 0).all():
        raise ReadError(
            f"The counts name spots such as {some(adata.obs_names)}, but {table.path} names {some(names)}: none "
            "match. Check that both files come from one sample."
        )
    uncounted = ~names.isin(adata.obs_names) & expected
    for spots, what in ((adata.obs_names[rows < 0], "counts but no row"), (names[uncounted], "no counts but a row")):
        if len(spots):
            problem = f"{len(spots):,} spots ({some(spots)}) have {what} in {table.path}."
            if not drop_unmatched:
                raise ReadError(
                    f"{problem} A file may be cut short or come from another sample. "
                    f"If they were removed on purpose, pass {option('drop_unmatched', True)}."
                )
            logger.warning("%s They are left out.", problem)
    if (rows < 0).any():
        adata = adata[rows >= 0].copy()
        rows = rows[rows >= 0]
    adata.obsm["spatial"] = table.coordinates(axes, names, rows)
    adata.obs = adata.obs.assign(**table.annotations([*skip, *axes], rows))
    _check_totals(adata, table.path)
    return adata


def _check_totals(adata: AnnData, path: Path) -> None:
    """Refuse a join on numbers, which any two samples share, if the table states other totals than were counted."""
    stated = next((name for name in adata.obs if _TOTAL.fullmatch(name) and adata.obs[name].dtype.kind in "if"), None)
    if stated is None or adata.n_obs < _FEWEST_TO_CORRELATE or not adata.obs_names.str.fullmatch(r"[\d_]+").all():
        return
    if (adata.X.data[:100_000] % 1).any():
        return  # normalised values need not follow the totals
    totals = pd.DataFrame({"stated": adata.obs[stated].to_numpy(), "counted": np.ravel(adata.X.sum(axis=1))})
    correlation = totals.corr(method="spearman").iat[0, 1]
    if correlation < _LEAST_CORRELATION:
        raise ReadError(
            f"The column {stated!r} of {path} does not follow the counts of the cells with the same numbers "
            f"(correlation {correlation:.2f}). The files come from different samples, or one was numbered anew. "
            "Use the files of one run, or remove that column if it counts something else."
        )
