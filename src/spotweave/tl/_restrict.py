"""Splitting chosen domains further, and putting the parts back among the rest."""

from typing import Any

import numpy as np
import pandas as pd

from ._labels import read_column

_KEY = "part"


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
        named = isinstance(restrict_to, tuple | list) and len(restrict_to) == 2 and str(restrict_to[0]) in table.obs
        self.key, chosen = restrict_to if named else ("domain", restrict_to)
        self.table, self.labels = table, read_column(table, self.key)
        self.chosen = [str(name) for name in np.atleast_1d(chosen)]
        if not self.chosen or not set(self.chosen) <= set(self.labels.remove_unused_categories().categories):
            raise ValueError(f"restrict_to names {self.chosen}; choose from {list(self.labels.categories)}.")
        self.inside = self.labels.isin(self.chosen)

    def subset(self) -> Any:
        """A copy of the chosen spots."""
        spots = self.table[self.inside]
        return spots.to_memory() if getattr(spots, "isbacked", False) else spots.copy()

    def write(self, model: Any, key: str) -> None:
        """Write the model's domains for the chosen spots, named ``"2,0"`` as in scanpy, and the old ones elsewhere."""
        spots, table, old = model.adata, self.table, self.labels.categories
        spots.obs = spots.obs.drop(columns=_KEY, errors="ignore")
        model.annotate(key_added=_KEY)
        parts, record = spots.obsm[f"{_KEY}_probabilities"], spots.uns[_KEY]
        before = table.obsm.get(f"{self.key}_probabilities")
        if before is None or before.shape[1] != len(old):
            before = self.labels.codes[:, None] == np.arange(len(old))
        before, split = np.asarray(before, np.float32), old.isin(self.chosen)
        # The model never saw the other spots, so their share in the split domains is dealt out evenly.
        shares = np.full((table.n_obs, parts.shape[1]), 1 / parts.shape[1], np.float32)
        shares[self.inside] = parts
        mass = before[:, split].sum(1)
        names = [*old[~split], *(f"{'-'.join(self.chosen)},{part}" for part in range(parts.shape[1]))]
        codes = pd.Index(names).get_indexer(np.asarray(self.labels, object))
        codes[self.inside] = (~split).sum() + parts.argmax(1)
        confidence = np.array(table.obs.get(f"{self.key}_confidence", before.max(1)), np.float32)
        confidence[self.inside] *= spots.obs[f"{_KEY}_confidence"].to_numpy()
        params = record["params"] | {"n_domains": len(names), "restrict_to": f"{self.key}: {', '.join(self.chosen)}"}
        # The parts' embedding covers only their spots, so later analyses use the embedding of all.
        del params["use_rep"]
        if use_rep := table.uns.get(self.key, {}).get("params", {}).get("use_rep"):
            params["use_rep"] = use_rep

        table.obs[key], table.obs[f"{key}_confidence"] = pd.Categorical.from_codes(codes, names), confidence
        table.obsm[f"{key}_probabilities"] = np.hstack([before[:, ~split], shares * mass[:, None]])
        table.uns.pop(f"{key}_colors", None)
        table.uns[key] = record | {"params": params}
