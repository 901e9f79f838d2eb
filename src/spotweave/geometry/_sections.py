"""The flat pieces of a data set: its slices, or the depths of those with three coordinates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from spotweave.data import Setup, Table
from spotweave.graph import split_by_depth
from spotweave.result import read_column


@dataclass
class Section:
    """Spots that lie in one plane: a slice, or one depth of a slice with three coordinates."""

    slice_name: str
    depth_name: str
    rows: np.ndarray

    @property
    def title(self) -> str:
        """The name of the slice and of the depth."""
        return ", ".join(filter(None, [self.slice_name, self.depth_name]))


def read_sections(table: Table, setup: Setup, coordinates: np.ndarray) -> list[Section]:
    """The sections of each slice in turn. Without a column of slices, the one slice has an empty name."""
    if setup.slice_key is None:
        slices = {"": np.arange(table.n_obs)}
    else:
        column = read_column(table, setup.slice_key)
        members = pd.Series(column.codes).groupby(column.codes).indices
        slices = {column.categories[code]: members[code] for code in sorted(members) if code >= 0}
    return [
        Section(name, depth_name, rows[part])
        for name, rows in slices.items()
        for depth_name, part in split_by_depth(coordinates[rows]).items()
    ]
