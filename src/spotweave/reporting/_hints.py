"""The hints that a drawing starts from, and the spots that stand in for a whole domain."""

from contextlib import suppress

import numpy as np
import pandas as pd

from spotweave.data import Layout, group_rows
from spotweave.partition import Hints
from spotweave.result import Labels, read_hints

from ._maps import Panel

SAMPLE_SIZE = 60


def earlier_hints(labels: Labels) -> Hints:
    """The hints that guided these domains. There are none if the run was unguided, or their column is gone or empty."""
    hints = None
    with suppress(KeyError, ValueError):
        hints = read_hints(labels.table, labels.params.get("labels_key"))
    return hints or Hints("", np.full(labels.table.n_obs, -1, np.int8), (), None)


def typical_rows(panels: list[Panel], domains: np.ndarray, confidence: np.ndarray | None) -> np.ndarray:
    """A few rows of each domain, from its surer half in each map, spread evenly over the maps and the tissue.

    As hints, these name a domain or keep it, and leave its borders to the model.
    """
    candidates = []
    for panel in panels:
        rows = panel.rows[Layout.of_points(panel.xy).order]
        rows = rows[domains[rows] >= 0]
        if confidence is not None:
            # A spot without a confidence got its label by hand.
            sureness = pd.Series(np.nan_to_num(confidence[rows], nan=1))
            rows = rows[sureness >= sureness.groupby(domains[rows]).transform("median")]
        candidates.append(rows)
    rows = np.concatenate(candidates)
    return rows[np.concatenate(group_rows(domains[rows], SAMPLE_SIZE))]
