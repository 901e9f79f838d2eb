"""Tables with a row for each spot, and joining them to counts by name."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from ._files import ReadError, reading, some
from ._text import TextTable

logger = logging.getLogger(__name__)


class SpotTable:
    """A text or Parquet table of spots, their coordinates and whatever else is known of them.

    Columns are addressed by position, since their names may be empty or repeated.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = None if path.suffix.lower() == ".parquet" else TextTable(path, optional_header=True)
        if self._text:
            self._frame = self._text.frame()
        else:
            with reading(path):
                frame = pd.read_parquet(path)
            self._frame = frame.reset_index(drop=isinstance(frame.index, pd.RangeIndex) and not frame.index.name)
        self.columns = [str(name) for name in self._frame.columns]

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
        self.check_ungrouped(axes)
        return values

    def check_ungrouped(self, columns: Sequence[int]) -> None:
        """Refuse columns whose numbers, taken together, look as if their thousands were grouped."""
        if self._text:
            values = np.concatenate([self.numbers(column) for column in columns])
            self._text.check_ungrouped(values[np.isfinite(values)])

    def annotations(self, skip: Sequence[int], rows: np.ndarray) -> dict[str, np.ndarray | pd.Categorical]:
        """The remaining named columns of the given rows, as numbers where they hold nothing else."""
        result: dict[str, np.ndarray | pd.Categorical] = {}
        for column, name in enumerate(self.columns):
            if column in skip or not name:
                continue
            numbers = self.numbers(column)[rows]
            # Identifiers too long for a float stay text.
            exact = np.abs(numbers) < 2**53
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
    return next(iter(exact or (i for i, column in enumerate(columns) if column.lower() == name.lower())), None)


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
                    "If they were removed on purpose, pass drop_unmatched=True."
                )
            logger.warning("%s They are left out.", problem)
    if (rows < 0).any():
        adata, rows = adata[rows >= 0].copy(), rows[rows >= 0]
    adata.obsm["spatial"] = table.coordinates(axes, names, rows)
    adata.obs = adata.obs.assign(**table.annotations([*skip, *axes], rows))
    return adata
