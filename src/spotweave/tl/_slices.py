"""The slices of a data set by name, for the tools that work on one at a time."""

import re
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from spotweave.geometry import read_sections
from spotweave.result import Recorded, read_column

_LONGEST_STEM = 60  # Characters take up to 4 of the 255 bytes that a file's name may have.
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


class Slices:
    """Where the spots lie.

    Attributes
    ----------
    xy
        The first two coordinates of every spot.
    sections
        The flat pieces of all slices. A lone slice has the name in ``obs["slice"]``, or else an empty one.
    """

    def __init__(self, settings: Recorded, slice_key: str | Literal[False] | None, spatial_key: str | None) -> None:
        self.table = settings.table
        if self.table.n_obs == 0:
            raise ValueError("The data hold no spots. Check the filter that made them.")
        self.setup = settings.setup(slice_key, spatial_key)
        coordinates = self.setup.coordinates(self.table)
        # This refuses a column of slices with gaps.
        self.setup.codes(self.table, self.setup.slice_key)
        self.xy = coordinates[:, :2]
        self.sections = read_sections(self.table, self.setup, coordinates)
        if self.setup.slice_key is None and "slice" in self.table.obs and self.table.obs["slice"].nunique() == 1:
            for section in self.sections:
                section.slice_name = read_column(self.table, "slice").dropna()[0]

    @cached_property
    def rows(self) -> dict[str, np.ndarray]:
        """The rows of each slice, ascending."""
        parts: dict[str, list[np.ndarray]] = {}
        for section in self.sections:
            parts.setdefault(section.slice_name, []).append(section.rows)
        return {name: np.sort(np.concatenate(rows)) for name, rows in parts.items()}

    @cached_property
    def named_rows(self) -> dict[str, np.ndarray]:
        """The rows of each slice, and of each section of a slice that has several."""
        return {section.title: section.rows for section in self.sections} | self.rows

    @cached_property
    def stems(self) -> dict[str, str]:
        """For each of those names, one that any file system takes and that differs from the others in any case."""
        stems: dict[str, str] = {}
        taken: set[str] = set()
        for name in sorted(self.named_rows, key=lambda name: (_plain(name) != name, name)):
            stem = _plain(name)
            while stem.casefold() in taken:
                stem += "_"
            taken.add(stem.casefold())
            stems[name] = stem
        return stems

    def named_in(self, text: str) -> str | None:
        """The slice or section that a file is named after: wholly, or with other words before or after it."""
        spellings = {spelling: name for name, stem in self.stems.items() for spelling in (stem, name) if name}
        if text in spellings:
            return spellings[text]
        # A bare number in a longer name is as likely to count versions as slices.
        words = [word for word in spellings if not word.isdigit()]
        found = [word for word in words if re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", text)]
        longest = {spellings[word] for word in found if not any(word in other and word != other for other in found)}
        return longest.pop() if len(longest) == 1 else None

    def per_spot(self, values: np.ndarray | pd.Categorical, name: str) -> pd.Series:
        """Values for every spot, under the spots' names."""
        return pd.Series(values, index=self.table.obs_names, name=name)


def _plain(name: str) -> str:
    stem = re.sub(r"[^\w.-]+", "_", name)[:_LONGEST_STEM].strip(".") or "slice"
    return f"_{stem}" if _WINDOWS_DEVICE.fullmatch(stem) else stem
