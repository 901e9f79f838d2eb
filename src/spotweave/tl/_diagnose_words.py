"""A diagnosis in plain words."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from spotweave.messages import option

LEAST_STABILITY = 0.5
_MOST_NAMES = 8

# What is said of one domain and of several, for each column of findings.
_SENTENCES = {
    "scattered": (
        "is scattered among other domains, and is no region",
        "are scattered among other domains, and are no regions",
    ),
    "border": ("is only the border between two others", "are only borders between others"),
    "shallow": (
        "may differ from another domain only in having fewer counts",
        "may differ from other domains only in having fewer counts",
    ),
    "indistinct": (
        "does not differ from another domain clearly enough to rule out chance",
        "do not differ from other domains clearly enough to rule out chance",
    ),
    "unstable": (
        "is not found again when the search is repeated on a random part of the spots",
        "are not found again when the search is repeated on a random part of the spots",
    ),
    "private": (
        "lies almost wholly in one batch, which may be real biology or a batch effect",
        "each lie almost wholly in one batch, which may be real biology or a batch effect",
    ),
    "individual": (
        "lies almost wholly in one sample, so it may not hold for others",
        "each lie almost wholly in one sample, so they may not hold for others",
    ),
}


def verdict(row: pd.Series, findings: set[str], owner: str) -> str:
    """What a domain's row of the table, its findings and the batch or sample that owns it, if any, come to."""
    if "scattered" in findings:
        judgement = "scattered among other domains"
    elif "border" in findings:
        judgement = f"only the border between {row['between']}"
    elif "shallow" in findings:
        judgement = f"may be only the shallow spots of {row['shallow_part_of']}"
    elif "indistinct" in findings:
        judgement = f"not distinct from {row['closest'] or 'the rest'}"
    elif "unstable" in findings:
        judgement = "supported, but not found again"
    else:
        judgement = "supported" if row["supported"] else "not judged"
    return f"{judgement}; almost only in {owner}" if owner else judgement


def summary(opening: str, findings: pd.DataFrame) -> list[str]:
    """The opening, and then a sentence for each finding that any domain has."""
    sentences = [opening]
    for finding, found in findings.items():
        names = list(findings.index[found])
        of_one, of_several = _SENTENCES[finding]
        if len(names) == 1:
            sentences.append(f"Domain {names[0]} {of_one}.")
        elif names:
            sentences.append(f"Domains {_listed(names)} {of_several}.")
    return sentences


def sharing(n_present: pd.Series, n_samples: int) -> list[str]:
    """Sentences on the domains that all samples hold, and on those that several do. One sample needs none."""
    if n_samples < 2 or len(n_present) < 2:
        return []
    everyone = "both samples" if n_samples == 2 else f"all {n_samples} samples"
    if (n_present == n_samples).all():
        return [f"Every domain is shared by {everyone}."]
    holders = {everyone: n_present == n_samples, "only some of the samples": n_present.between(2, n_samples - 1)}
    sentences = []
    for who, is_held in holders.items():
        names = list(n_present.index[is_held])
        if len(names) == 1:
            sentences.append(f"Domain {names[0]} is shared by {who}.")
        elif names:
            sentences.append(f"Domains {_listed(names)} are shared by {who}.")
    return sentences or ["No domain is shared between samples."]


def supported_share(is_supported: np.ndarray) -> str:
    """How many of several domains are supported, in data that have spatial structure."""
    n_domains = len(is_supported)
    n_supported = np.count_nonzero(is_supported)
    if n_supported == n_domains:
        return f"{'Both' if n_domains == 2 else f'All {n_domains}'} domains are supported by the data."
    if n_supported == 0:
        return f"None of the {n_domains} domains is supported, although the data do hold spatial structure."
    return f"{n_supported} of the {n_domains} domains {'is' if n_supported == 1 else 'are'} supported by the data."


def without_evidence(n_domains: int, *, has_structure: bool) -> str:
    """What to make of one domain, or of several of which none differs from the others."""
    if has_structure and n_domains == 1:
        return f"There is one domain, but the data hold spatial structure. {option('n_domains', 'auto')} finds it."
    if has_structure:
        return supported_share(np.zeros(n_domains, bool))
    if n_domains == 1:
        return "The data hold no spatial structure: no region differs from the rest by more than chance."
    return f"The data hold no spatial structure: the {n_domains} domains differ by no more than chance."


def _listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}"
