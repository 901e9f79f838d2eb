"""Splitting chosen domains further, and putting the parts back among the rest."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from spotweave.data import Table, in_memory
from spotweave.result import Recorded, Result, read_colors, with_further_colors

RestrictTo: TypeAlias = tuple[str, Sequence[str]] | Sequence[str] | str


class Restriction:
    """The spots of some existing domains.

    Parameters
    ----------
    table
        An AnnData or MuData.
    restrict_to
        ``(column, domains)``, or only the domains of the column ``"domain"``.
    """

    def __init__(self, table: Table, restrict_to: RestrictTo) -> None:
        is_pair = isinstance(restrict_to, tuple | list) and len(restrict_to) == 2
        names_column = is_pair and (np.ndim(restrict_to[1]) > 0 or str(restrict_to[0]) in table.obs)
        self.table = table
        self.key = str(restrict_to[0]) if names_column else "domain"
        self.whole = Result.read(table, self.key)
        wanted = np.atleast_1d(restrict_to[1] if names_column else restrict_to)
        self.chosen = list(dict.fromkeys(map(str, wanted)))
        names = list(self.whole.labels.remove_unused_categories().categories)
        if not self.chosen or not set(self.chosen) <= set(names):
            raise ValueError(
                f"restrict_to names {self.chosen}, but obs[{self.key!r}] holds {names}. Choose from those."
            )
        self.inside = self.whole.labels.isin(self.chosen)

    def subset(self) -> Table:
        """A copy of the chosen spots."""
        return in_memory(self.table[self.inside])

    def inherit(self, keys: dict[str, Any]) -> dict[str, Any]:
        """The keys of a setup, with those that were left out taken from the run that found the domains."""
        recorded = self.whole.params
        inherited = {name: recorded.get(name) for name in ("group_key", "graph_key", "modality", "views")}
        if "layer" in recorded:
            inherited["layer"] = recorded["layer"] or False
        # The scale of RNA is detected afresh, since users often normalise X in place after finding domains.
        if recorded.get("expression") in ("protein", "chromatin"):
            inherited["expression"] = recorded["expression"]
        if recorded.get("batch_key") != recorded.get("slice_key"):
            inherited["batch_key"] = recorded.get("batch_key", False)
        keys = inherited | {name: key for name, key in keys.items() if key is not None}
        # Slices are sought among all spots, since the chosen ones may lie in only one.
        keys["slice_key"] = Recorded(self.table, self.key).slice_key(keys.get("slice_key")) or False
        if keys["spatial_key"] == "spatial":
            keys["spatial_key"] = recorded.get("spatial_key", "spatial")
        return keys

    def joined(self, parts: Result) -> Result:
        """The domains of all spots: ``parts`` for the chosen ones, named ``"2,0"`` as in scanpy, and else the old.

        Parts that were named by hints keep that name, unless another domain has it.
        """
        kept = self.whole.labels.copy()
        kept[self.inside] = np.nan
        kept = kept.remove_unused_categories()
        n_kept = len(kept.categories)
        is_guided = parts.params.get("labels_key") is not None
        names = list(kept.categories)
        for part in parts.labels.categories:
            names.append(part if is_guided and part not in names else f"{'-'.join(self.chosen)},{part}")
        codes = kept.codes.astype(int)
        codes[self.inside] = n_kept + parts.labels.codes.astype(int)

        probabilities = np.zeros((len(codes), len(names)), np.float32)
        probabilities[~self.inside, :n_kept] = self._probabilities_of(kept)[~self.inside]
        probabilities[self.inside, n_kept:] = parts.probabilities
        confidence = np.array(codes >= 0 if self.whole.confidence is None else self.whole.confidence, np.float32)
        # Whoever put a spot among the chosen ones by hand is taken to be sure of it.
        confidence[self.inside] = np.nan_to_num(confidence[self.inside], nan=1) * parts.confidence

        params = parts.params | {"restrict_to": {"key": self.key, "domains": self.chosen}}
        # The parts' embedding covers only their spots, so later analyses use the embedding of all.
        params |= {key: self.whole.params.get(key) for key in ("use_rep", "integrated_rep")}
        labels = pd.Categorical.from_codes(codes, names)
        return Result(labels, probabilities, confidence, params, parts.scores, colors=self._colors(kept, parts))

    def _colors(self, kept: pd.Categorical, parts: Result) -> list[str] | None:
        """The colours of the kept domains and then of the parts, if hints gave any."""
        has_own = "labels_key" in self.whole.params and f"{self.key}_colors" in self.table.uns
        if not has_own and parts.colors is None:
            return None
        old = read_colors(self.table, self.key)
        colors = [old[name] for name in kept.categories] + (parts.colors or [])
        return with_further_colors(colors, len(kept.categories) + len(parts.labels.categories))

    def _probabilities_of(self, kept: pd.Categorical) -> np.ndarray:
        """Each spot's probabilities, given that it is in a domain that was not split."""
        if self.whole.probabilities is None:
            return kept.codes[:, None] == np.arange(len(kept.categories))
        before = self.whole.probabilities[:, self.whole.labels.categories.get_indexer(kept.categories)]
        return before / np.maximum(before.sum(1, keepdims=True), 1e-30)
