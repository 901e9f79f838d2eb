"""The units of a comparison: the spots of one sample in one condition."""

import logging
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from spotweave.data import Table
from spotweave.result import read_column

logger = logging.getLogger(__name__)


class Units(NamedTuple):
    """Samples, of which one that gave several conditions is divided by condition.

    Attributes
    ----------
    codes
        The unit of each spot, or -1 if it has no sample or no condition.
    table
        The ``sample`` and the ``condition`` of each unit, by its name.
    """

    codes: np.ndarray
    table: pd.DataFrame

    @classmethod
    def read(cls, table: Table, sample_key: str | None, condition_key: str | None) -> Self:
        """Group the spots. Without a key, all have one sample or one condition."""
        same = pd.Categorical.from_codes(np.zeros(table.n_obs, int), ["all"])
        samples = same if sample_key is None else read_column(table, sample_key)
        conditions = same if condition_key is None else read_column(table, condition_key)
        for key, column in ((sample_key, samples), (condition_key, conditions)):
            if column.isna().all():
                raise ValueError(f"obs[{key!r}] holds no values. Fill it in, or name another column.")
            if column.isna().any():
                logger.warning("Leaving out %d spots that have no value in obs[%r].", column.isna().sum(), key)
        groups = pd.DataFrame({"sample": samples, "condition": conditions}).groupby(
            ["sample", "condition"], observed=True
        )
        units = groups.size().index.to_frame(index=False)
        units = units.apply(lambda column: column.cat.remove_unused_categories())
        names = units["sample"].astype(str)
        if names.duplicated().any():
            names = names + " (" + units["condition"].astype(str) + ")"
        codes = groups.ngroup().fillna(-1).to_numpy(int)
        return cls(codes, units.set_axis(make_index_unique(pd.Index(names.to_numpy()))))

    def of_spots(self) -> pd.Categorical:
        """The name of each spot's unit."""
        return pd.Categorical.from_codes(self.codes, self.table.index)

    def divided_by(self, column: pd.Series) -> pd.Index:
        """The units whose spots differ in a column. A gap counts as a value of its own."""
        # A column of objects may hold lists, which cannot be hashed.
        values = pd.factorize(column.astype(str) if column.dtype == object else column)[0]
        first_values = values[self._first_spots()]
        differs = (self.codes >= 0) & (values != first_values[self.codes])
        return self.table.index[np.unique(self.codes[differs])]

    def values(self, column: pd.Series) -> pd.Series:
        """Each unit's value in a column that does not divide any."""
        values = column.iloc[self._first_spots()].set_axis(self.table.index)
        return values.cat.remove_unused_categories() if isinstance(values.dtype, pd.CategoricalDtype) else values

    def _first_spots(self) -> np.ndarray:
        spots = pd.Series(self.codes).drop_duplicates().sort_values()
        return spots.index[spots >= 0].to_numpy()


def some(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    names = list(names)
    shown = ", ".join(map(repr, names[:5]))
    return shown if len(names) <= 5 else f"{shown} and {len(names) - 5} more"
