"""The labelled spots, or tiles of them, embedded again for a diagnosis."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from spotweave.data import (
    DEFAULT_BUDGET,
    Expression,
    Layout,
    Setup,
    Tissue,
    in_memory,
    main_table,
    panel_groups,
    parse_budget,
)
from spotweave.partition import EmbeddedTissue
from spotweave.pipeline import PipelineSettings, closed_form
from spotweave.result import Labels

from ._restrict import Restriction

_MOST_SPOTS = 50_000
_MOST_ADDED_SPOTS = 30_000
_TILE = 2**10
_SMALL_TILE = 2**8
_SPOTS_OF_EACH_DOMAIN = 600
_SPOTS_PER_DIMENSION = 4


def labelled_setup(labels: Labels, given: dict[str, Any]) -> Setup:
    """Where the inputs are: as given, as recorded with the labels, or else as detected."""
    keys = Restriction(labels.table, (labels.key, labels.names)).inherit(given | {"spatial_key": "spatial"})
    if "model" in labels.params and keys.get("views") is None:
        # The other modalities of a MuData would be taken for views, and the model used none.
        keys["views"] = {}
    if keys.get("layer") == "X" and "X" not in main_table(labels.table, labels.modality()).layers:
        keys["layer"] = None
    return Setup.resolve(labels.table, **keys)


class Sample(NamedTuple):
    """Labelled spots in canonical order.

    Attributes
    ----------
    tissue
        Their embedding by the default model, whichever model found the domains. It needs no training, and it does not
        smooth the spots' own vectors, on which the evidence rests.
    codes
        Their domains.
    depths
        Their counts over the median of their slice; NaN if the values do not come from counts.
    """

    tissue: EmbeddedTissue
    codes: np.ndarray
    depths: np.ndarray

    @classmethod
    def embed(cls, labels: Labels, setup: Setup, settings: PipelineSettings) -> Self:
        """Read and embed all spots, or tiles of large data."""
        table = labels.table
        codes = labels.values.codes.astype(int)
        if table.n_obs > _MOST_SPOTS:
            layout = Layout.read(table, replace(setup, graph_key=None), np.zeros(table.n_obs))
            rows = np.sort(layout.order[_tiles(layout, codes[layout.order])])
            table = in_memory(table[rows])
            codes = codes[rows]
        if setup.layer is not False and setup.expression is None:
            # Users normalise in place, so the scale is detected afresh; but they have been told of the recorded one.
            expected = labels.params.get("expression")
            main = main_table(table, setup.modality)
            measured = Expression.from_anndata(main, setup.layer, expected=expected, groups=panel_groups(table, setup))
            setup = replace(setup, expression=measured.scale)
        tissue = Tissue.read(table, setup, parse_budget(DEFAULT_BUDGET))
        # With nearly as many dimensions as spots, any two groups of spots lie far apart.
        most_components = np.count_nonzero(codes >= 0) // (_SPOTS_PER_DIMENSION * (1 + len(tissue.views)))
        n_components = int(np.clip(most_components, 1, settings.projection.n_components))
        settings = replace(settings, projection=replace(settings.projection, n_components=n_components))
        embedded = closed_form(tissue, settings)

        codes = codes[tissue.layout.order]
        labelled = np.flatnonzero(codes >= 0)
        if len(labelled) < len(codes):
            embedded = embedded.select(labelled)
        return cls(embedded, codes[labelled], _relative_depths(tissue)[labelled])


def _tiles(layout: Layout, codes: np.ndarray) -> np.ndarray:
    """Which spots are in tiles that are spread evenly, or in those that are richest in a domain that these lack."""
    is_taken = np.zeros(len(layout), bool)
    is_taken[layout.sample(_MOST_SPOTS, _TILE)] = True
    tiles = np.arange(len(layout)) // _SMALL_TILE
    n_domains = codes.max() + 1
    most_tiles = max(_MOST_ADDED_SPOTS // (n_domains * _SMALL_TILE), 1)
    for domain in range(n_domains):
        members = codes == domain
        n_lacking = _SPOTS_OF_EACH_DOMAIN - np.count_nonzero(members & is_taken)
        if n_lacking <= 0:
            continue
        counts = np.bincount(tiles[members & ~is_taken], minlength=1)
        richest = np.argsort(-counts, kind="stable")[: min(most_tiles, np.count_nonzero(counts))]
        n_needed = np.searchsorted(counts[richest].cumsum(), n_lacking) + 1
        is_taken |= np.isin(tiles, richest[:n_needed])
    return is_taken


def _relative_depths(tissue: Tissue) -> np.ndarray:
    layout = tissue.layout
    if tissue.expression.depths is None:
        return np.full(len(layout), np.nan)
    depths = pd.Series(tissue.expression.depths[layout.order], dtype=float)
    # Empty spots can be most of a slice.
    medians = depths.where(depths > 0).groupby(layout.slices).transform("median")
    return (depths / medians).fillna(0).to_numpy()
