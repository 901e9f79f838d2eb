"""Splitting chosen domains further, and putting the parts back among the rest."""

import re
from typing import Any

import numpy as np
import pandas as pd

from spotweave.data import in_memory, make_writable

from ._labels import Settings, read_column


class Restriction:
    """The spots of some existing domains.

    Parameters
    ----------
    table
        An AnnData or MuData.
    restrict_to
        ``(column, domains)``, or only the domains of the column ``"domain"``.
    """

    def __init__(self, table: Any, restrict_to: Any) -> None:
        pair = isinstance(restrict_to, tuple | list) and len(restrict_to) == 2
        named = pair and (np.ndim(restrict_to[1]) > 0 or str(restrict_to[0]) in table.obs)
        self.key: str = restrict_to[0] if named else "domain"
        self.table, self.settings = table, Settings(table, self.key)
        self.labels = read_column(table, self.key)
        self.chosen = list(dict.fromkeys(map(str, np.atleast_1d(restrict_to[1] if named else restrict_to))))
        names = list(self.labels.remove_unused_categories().categories)
        if not self.chosen or not set(self.chosen) <= set(names):
            raise ValueError(
                f"restrict_to names {self.chosen}, but obs[{self.key!r}] holds {names}. Choose from those."
            )
        self.inside = self.labels.isin(self.chosen)

    def subset(self) -> Any:
        """A copy of the chosen spots."""
        return in_memory(self.table[self.inside])

    def inherit(self, keys: dict[str, Any]) -> dict[str, Any]:
        """The keys of a setup, with those that were left out taken from the run that found the domains."""
        recorded, keys = self.settings.params, dict(keys)
        # Slices are sought among all spots, since the chosen ones may lie in only one.
        keys["slice_key"] = self.settings.slice_key(keys["slice_key"]) or False
        # The scale of RNA is detected afresh, since users often normalise X in place after finding domains.
        if keys["expression"] is None and recorded.get("expression") in ("protein", "chromatin"):
            keys["expression"] = recorded["expression"]
        if keys["views"] is None and "views" in recorded:
            keys["views"] = dict(re.findall(r"(.+?) \((\w+)\)(?:, |$)", recorded["views"]))
        if keys["layer"] is None and "layer" in recorded:
            keys["layer"] = recorded["layer"] or False
        for name in ("group_key", "graph_key", "modality"):
            if keys[name] is None:
                keys[name] = recorded.get(name)
        if keys["batch_key"] is None and recorded.get("batch_key") != recorded.get("slice_key"):
            keys["batch_key"] = recorded.get("batch_key", False)
        if keys["spatial_key"] == "spatial":
            keys["spatial_key"] = recorded.get("spatial_key", "spatial")
        return keys

    def write(self, model: Any, key: str) -> None:
        """Write the model's domains for the chosen spots, named ``"2,0"`` as in scanpy, and the old ones elsewhere."""
        spots, table, inside = model.adata, self.table, self.inside
        part = f"{key}_part"
        spots.obs = spots.obs.drop(columns=part, errors="ignore")
        spots.uns.pop(part, None)
        model.annotate(key_added=part)
        parts, record = spots.obsm[f"{part}_probabilities"], spots.uns[part]
        kept = self.labels.copy()
        kept[inside] = np.nan
        kept = kept.remove_unused_categories()
        names = [*kept.categories, *(f"{'-'.join(self.chosen)},{k}" for k in range(parts.shape[1]))]
        codes = kept.codes.astype(int)
        codes[inside] = len(kept.categories) + parts.argmax(1)
        probabilities = np.hstack([self._probabilities_of(kept), np.zeros((table.n_obs, parts.shape[1]), np.float32)])
        probabilities[inside, len(kept.categories) :] = parts
        confidence = np.array(table.obs.get(f"{self.key}_confidence", self.labels.codes >= 0), np.float32)
        confidence[inside] *= spots.obs[f"{part}_confidence"].to_numpy()
        params = record["params"] | {"n_domains": len(names), "restrict_to": f"{self.key}: {', '.join(self.chosen)}"}
        # The parts' embedding covers only their spots, so later analyses use the embedding of all.
        del params["use_rep"]
        if use_rep := self.settings.params.get("use_rep"):
            params["use_rep"] = use_rep
        labels = pd.Categorical.from_codes(codes, names)

        make_writable(table)
        table.obs[key], table.obs[f"{key}_confidence"] = labels, confidence
        table.obsm[f"{key}_probabilities"] = probabilities
        table.uns.pop(f"{key}_colors", None)
        table.uns[key] = record | {"params": params}

    def _probabilities_of(self, kept: pd.Categorical) -> np.ndarray:
        """Each other spot's probabilities, given that it is in a domain that was not split; 0 for the chosen spots."""
        result = (kept.codes[:, None] == np.arange(len(kept.categories))).astype(np.float32)
        before = self.table.obsm.get(f"{self.key}_probabilities")
        if result.size and before is not None and before.shape[1:] == self.labels.categories.shape:
            before = np.asarray(before, np.float32)[:, self.labels.categories.get_indexer(kept.categories)]
            # Labels that the user has edited since are taken as certain.
            rows = (before.argmax(1) == kept.codes) & before.any(1)
            result[rows] = before[rows] / before[rows].sum(1, keepdims=True)
        return result
