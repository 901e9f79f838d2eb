"""The section on genes that differ between conditions."""

import pandas as pd

from spotweave import pl
from spotweave.result import Labels

from ._pictures import figure_picture
from ._sections import Content

_ALPHA = 0.05
_GENES_LISTED = 8
_MOST_PANELS = 24


def differential_expression(labels: Labels) -> Content | None:
    """The stored test of these labels, if there is one. A report cannot know the design, so it runs none."""
    stored = labels.stored("differential_expression")
    if stored is None:
        return None
    tested = stored["table"].dropna(subset="pval")
    comparisons = [_comparison(genes) for _, genes in tested.groupby(["domain", "condition"], observed=True)]
    picture = None
    if len(comparisons) <= _MOST_PANELS:
        picture = figure_picture(pl.differential_expression(labels.table, labels.key, alpha=_ALPHA, n_genes=3))
    return {
        "key": labels.key,
        "sample_key": stored["sample_key"],
        "design": stored["design"],
        "reference": tested["reference"].iloc[0],
        "notes": list(stored["notes"]),
        "alpha": _ALPHA,
        "comparisons": comparisons,
        "picture": picture,
    }


def _comparison(genes: pd.DataFrame) -> Content:
    significant = genes[genes["pval_adj"] < _ALPHA]
    return {
        "domain": genes["domain"].iloc[0],
        "condition": genes["condition"].iloc[0],
        "n_samples": genes["n_samples"].max(),
        "n_reference_samples": genes["n_reference_samples"].max(),
        "n_tested": len(genes),
        "n_higher": (significant["log2_fold_change"] > 0).sum(),
        "n_lower": (significant["log2_fold_change"] < 0).sum(),
        "best": significant.head(_GENES_LISTED).to_dict("records"),
    }
