"""Whether domains can be trusted."""

import logging
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from spotweave.data import Container, Setup, Views, make_writable, threads
from spotweave.io import located_table
from spotweave.messages import announce, option
from spotweave.partition import Assessment, Request
from spotweave.pipeline import PipelineSettings
from spotweave.result import Labels

from . import _diagnose_words as words
from ._diagnose_samples import batch_columns, sample_columns, sample_counts
from ._diagnose_tissue import Sample, labelled_setup

logger = logging.getLogger(__name__)

_MOST_DOMAINS = 200
_FEWEST_SPOTS = 30
_SPOTS_PER_DOMAIN = 5


def diagnose(
    data: Container,
    key: str = "domain",
    *,
    layer: str | Literal[False] | None = None,
    slice_key: str | Literal[False] | None = None,
    batch_key: str | Literal[False] | None = None,
    views: Views | None = None,
    sample_key: str | None = None,
    table_key: str | None = None,
    n_jobs: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Judge whether each domain can be trusted. The labels may come from any tool, or from an annotation.

    The spots are embedded again from their measurements, and unlabelled ones are then left out. Data of more than
    50,000 spots are judged on tiles, among which every domain is found. The ``table`` and a ``summary`` in a few
    sentences are kept in ``uns["<key>_diagnosis"]``. :doc:`/diagnose` explains the columns and their limits.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData with coordinates.
    key
        The column of labels in ``obs``.
    layer, slice_key, batch_key, views
        As in :func:`domains`. By default, those that the domains were found with; ``layer="X"`` asks for ``X``.
    sample_key
        The column of samples that may share a domain. By default, the animals or patients that
        :func:`find_sample_key` finds, and else the slices, whether or not they were corrected for.
    table_key
        The table of a SpatialData.
    n_jobs
        Threads to use, as in :func:`domains`.
    seed
        Seed of the spots that are left out, and of the searches.

    Returns
    -------
    A row for each domain. What cannot be measured is NaN, or empty text.

    ``n_spots``
        Its size.
    ``evidence``, ``closest``
        How much it differs from the domain that it is most like, over what chance could give; and that domain.
    ``stability``
        From 0 to 1, how well the search finds it again when a fifth of the spots is left out.
    ``depth``, ``shallow_part_of``
        The median of its spots' counts, over that of their slice; and a neighbour that may differ only in that.
    ``batch``, ``batch_share``
        The batch that holds most of it, and how much.
    ``n_samples``, ``sample_share``, ``sharing``
        How many samples hold it: as a number, as a share of all samples, and in words.
    ``border``, ``between``
        Whether it is only a thin blend of two neighbours, and their names.
    ``supported``
        Whether it has an evidence of at least 1, and is not scattered, a border or merely shallow.
    ``verdict``
        All of this in a few words.

    Examples
    --------
    >>> sw.tl.diagnose(adata)["verdict"]
    >>> print(*adata.uns["domain_diagnosis"]["summary"])
    """
    labels = Labels(located_table(data, table_key), key)
    keys = {"layer": layer, "slice_key": slice_key, "batch_key": batch_key, "views": views}
    with threads(n_jobs):
        diagnosis = Diagnosis.make(labels, keys, seed, sample_key)
    if not diagnosis.is_complete:
        logger.warning("%s", diagnosis.summary[0])
    make_writable(labels.table)
    labels.store("diagnosis", diagnosis._asdict() | {"table": diagnosis.table.copy()})
    return diagnosis.table


class Diagnosis(NamedTuple):
    """What :func:`~spotweave.tl.diagnose` finds and keeps."""

    table: pd.DataFrame
    """A row for each domain."""
    summary: list[str]
    """Whole sentences that sum up the table."""
    n_spots: int
    """The labelled spots on which the domains were judged; 0 if they could not be."""

    @property
    def is_complete(self) -> bool:
        """Whether the evidence could be measured. If not, the summary says why."""
        return self.n_spots > 0

    @classmethod
    def of(cls, data: Container, key: str = "domain", *, table_key: str | None = None) -> Self:
        """The kept diagnosis of these labels, or else one with the defaults, which is not kept."""
        labels = Labels(located_table(data, table_key), key)
        stored = labels.stored("diagnosis")
        if stored is None:
            return cls.make(labels, {}, seed=0)
        return cls(stored["table"], list(map(str, stored["summary"])), int(stored["n_spots"]))

    @classmethod
    @announce("Diagnosing the domains")
    def make(cls, labels: Labels, keys: dict[str, Any], seed: int, sample_key: str | None = None) -> Self:
        """Diagnose some labels, with the keys and the seed of :func:`~spotweave.tl.diagnose`."""
        _check(labels, seed)
        setup = labelled_setup(labels, keys)
        table = _unjudged_table(labels)
        batches, own_batch = batch_columns(labels, setup)
        table[batches.columns] = batches
        counts = sample_counts(labels, setup, sample_key)
        samples, own_sample = sample_columns(counts)
        table[samples.columns] = samples
        owners = own_batch.where(own_batch != "", own_sample)
        cautions = pd.DataFrame({"private": own_batch != "", "individual": owners != own_batch}, table.index)
        sharing = words.sharing(table["n_samples"], counts.shape[1])

        settings = PipelineSettings()
        sample = _sample_or_obstacle(labels, setup, settings, keys)
        if isinstance(sample, str):
            opening = f"The domains could not be judged. {sample}"
            return cls(_with_verdicts(table, cautions, owners), words.summary(opening, cautions) + sharing, 0)

        smoothing = labels.params.get("smoothing", 1.0)
        assessment = Assessment(sample.tissue, sample.codes, smoothing, seed, settings.ensemble, settings.refinement)
        table["depth"] = pd.Series(sample.depths).groupby(sample.codes).median().to_numpy()
        findings = cautions
        if len(table) > 1:
            measures, faults = _judged(assessment, table["depth"])
            table[measures.columns] = measures
            is_unstable = table["supported"] & (table["stability"] < words.LEAST_STABILITY)
            findings = faults.assign(unstable=is_unstable).join(cautions)
        n_distinct = assessment.n_distinct()
        if (table["evidence"] >= 1).any() or n_distinct > 1:
            summary = words.summary(words.supported_share(table["supported"].to_numpy()), findings)
            if findings["indistinct"].any() and 1 < n_distinct < len(table):
                summary.append(f"Joining the domains that do not differ would leave {n_distinct}.")
        else:
            summary = [words.without_evidence(len(table), has_structure=assessment.has_structure())]
        table = _with_verdicts(table, findings, owners)
        if len(table) == 1:
            table["verdict"] = "the only domain"
        return cls(table, summary + sharing, len(sample.codes))


def _check(labels: Labels, seed: int) -> None:
    n_domains = len(labels.names)
    if not 1 <= n_domains <= _MOST_DOMAINS:
        raise ValueError(
            f"obs[{labels.key!r}] holds {n_domains} different labels, and a diagnosis needs from 1 to {_MOST_DOMAINS}. "
            f"Name a column of domains with {option('key')}."
        )
    Request(n_domains, seed=seed).check(labels.table.n_obs)


def _unjudged_table(labels: Labels) -> pd.DataFrame:
    columns = {
        "n_spots": labels.values.value_counts().to_numpy(),
        "evidence": np.nan,
        "closest": "",
        "stability": np.nan,
        "depth": np.nan,
        "shallow_part_of": "",
        "batch": "",
        "batch_share": np.nan,
        "n_samples": 1,
        "sample_share": np.nan,
        "sharing": "",
        "border": False,
        "between": "",
        "supported": False,
    }
    # An index that is named after a column cannot be written to a file, and the labels' key may be any name.
    return pd.DataFrame(columns, pd.Index(labels.names, name="domain"))


def _sample_or_obstacle(labels: Labels, setup: Setup, settings: PipelineSettings, keys: dict[str, Any]) -> Sample | str:
    """The embedded spots, or why there are none.

    A stored embedding cannot stand in for the measurements. It may have been smoothed, and smoothed noise looks real.
    """
    n_labelled = np.count_nonzero(labels.values.codes >= 0)
    n_needed = max(_FEWEST_SPOTS, _SPOTS_PER_DOMAIN * len(labels.names))
    if n_labelled < n_needed:
        return f"That takes at least {n_needed} labelled spots, and there are {n_labelled}."
    try:
        return Sample.embed(labels, setup, settings)
    except ValueError as error:
        if keys.get("layer") is not None or keys.get("views") is not None:
            raise
        return f"That takes the spots' own measurements, which cannot be read: {error}"


def _judged(assessment: Assessment, depths: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The columns that compare several domains, and the first fault of each domain, if it has any."""
    names = np.array([*depths.index, ""], object)
    closest, evidence = assessment.evidence()
    ends = assessment.borders()
    is_border = ends[:, 0] >= 0
    twins = assessment.deeper_twins(depths.to_numpy())
    faults = pd.DataFrame(
        {
            "scattered": assessment.scattered(),
            "border": is_border,
            "shallow": twins >= 0,
            "indistinct": evidence < 1,
        },
        depths.index,
    )
    # The same noise gives the same patches again, so stability says nothing where there is no evidence at all.
    has_evidence = (evidence >= 1).any()
    measures = {
        "evidence": evidence,
        "closest": names[closest],
        "stability": assessment.stabilities() if has_evidence else np.nan,
        "shallow_part_of": names[twins],
        "border": is_border,
        "between": np.where(is_border, names[ends[:, 0]] + " and " + names[ends[:, 1]], ""),
        "supported": ~faults.any(axis=1),
    }
    return pd.DataFrame(measures, depths.index), faults & (faults.cumsum(axis=1) == 1)


def _with_verdicts(table: pd.DataFrame, findings: pd.DataFrame, owners: pd.Series) -> pd.DataFrame:
    verdicts = [
        words.verdict(row, set(findings.columns[findings.loc[name]]), owners[name]) for name, row in table.iterrows()
    ]
    return table.assign(verdict=verdicts)
