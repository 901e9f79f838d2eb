"""The design of a study: its units, pairs and covariates. The tests of genes and of shares both start from it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from spotweave.data import Container
from spotweave.messages import option
from spotweave.result import Labels, Recorded

from ._formula import covariate_terms, quoted, term_matrix
from ._samples import find_sample_key, independent_samples, spot_columns
from ._units import Units, some

logger = logging.getLogger(__name__)

_TOLERANCE = 1e-8


def check_design(
    data: Container,
    *,
    condition_key: str,
    sample_key: str | None = None,
    design: str | None = None,
    reference: str | float | None = None,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Check that conditions can be compared, before any domains are found.

    It raises the errors that :func:`differential_expression` and :func:`composition` would raise about the design.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    condition_key, sample_key, design, reference
        As in :func:`differential_expression`.
    table_key
        The table of a SpatialData.

    Returns
    -------
    A row for each replicate, with its ``sample``, its ``condition`` and ``n_spots``.
    """
    units = Design.read(Recorded(data, None, table_key), sample_key, condition_key, design, reference).units
    return units.table.assign(n_spots=np.bincount(units.codes[units.codes >= 0]))


class LinearModel(NamedTuple):
    """What a design can estimate from some of its units.

    Attributes
    ----------
    rows
        The units that take part.
    matrix
        Their design matrix, of full rank, shape (rows, coefficients).
    conditions
        The condition of each row.
    columns
        For each condition that can be compared with the reference, the coefficient that is the difference.
    """

    rows: np.ndarray
    matrix: np.ndarray
    conditions: np.ndarray
    columns: dict[str, int]


@dataclass(frozen=True)
class Design:
    """A checked design.

    Attributes
    ----------
    units
        The replicates.
    sample_key, condition_key
        The columns that define them.
    reference
        The condition that the others are compared with.
    covariates
        For each term that is adjusted for, the pairs included, its columns of the design matrix.
    """

    units: Units
    sample_key: str
    condition_key: str
    reference: str
    covariates: Mapping[str, np.ndarray]

    @classmethod
    def read(
        cls,
        settings: Recorded,
        sample_key: str | None,
        condition_key: str,
        formula: str | None,
        reference: str | float | None,
    ) -> Self:
        """Read a design from ``obs``, and refuse it unless every condition can be compared with the reference."""
        if isinstance(settings, Labels) and condition_key == settings.key:
            raise ValueError(
                f"obs[{condition_key!r}] holds the domains, so it cannot be the conditions too. "
                "To compare domains with each other, call sw.tl.markers."
            )
        sample_key = independent_samples(settings, sample_key, condition_key)
        units = Units.read(settings.table, sample_key, condition_key)
        _check_replicates(units, sample_key, condition_key)
        reference = _find_reference(units, reference)
        columns = spot_columns(settings.table)
        individual_key = find_sample_key(settings.table)
        # Animals are often numbered, and their numbers measure nothing.
        columns |= {key: columns[key].astype("category") for key in (sample_key, individual_key) if key in columns}
        if formula is not None:
            covariates = _covariates(formula, units, columns, condition_key)
        elif units.table["sample"].duplicated().any():
            covariates = {quoted(sample_key): _indicators(units.table["sample"])}
        else:
            covariates = {}
        design = cls(units, sample_key, condition_key, reference, covariates)
        design._check_estimable()
        design._tell_of_pairs()
        if individual_key is not None:
            design._tell_of_shared_individuals(individual_key, columns[individual_key])
        return design

    @property
    def formula(self) -> str:
        """The design as it is fitted."""
        return "~ " + " + ".join([*self.covariates, quoted(self.condition_key)])

    @property
    def compared(self) -> list[str]:
        """The conditions other than the reference."""
        return list(self.units.table["condition"].cat.categories.drop(self.reference))

    def record(self) -> dict[str, object]:
        """What is kept of the design beside a result."""
        return {"sample_key": self.sample_key, "condition_key": self.condition_key, "design": self.formula}

    def model(self, is_usable: np.ndarray) -> LinearModel:
        """The model of some units, such as those that hold a domain. It may compare no condition."""
        rows = np.flatnonzero(is_usable)
        # A unit that is fitted exactly, such as half of a pair or the only one of its condition, is no replicate.
        rows = rows[_leverages(self._matrix()[rows]) < 1 - _TOLERANCE]
        matrix = self._matrix()[rows]
        conditions = self.units.table["condition"].to_numpy(str)[rows]
        kept = _independent_columns(matrix)
        columns = {}
        for column, name in enumerate(self.compared, start=matrix.shape[1] - len(self.compared)):
            is_estimable = _rank(np.delete(matrix, column, axis=1)) < len(kept)
            if is_estimable and min(np.sum(conditions == name), np.sum(conditions == self.reference)) > 1:
                columns[name] = kept.index(column)
        return LinearModel(rows, matrix[:, kept], conditions, columns)

    def _matrix(self) -> np.ndarray:
        """The intercept, the covariates, and last an indicator of each compared condition."""
        indicators = [self.units.table["condition"] == name for name in self.compared]
        return np.column_stack([np.ones(len(self.units.table)), *self.covariates.values(), *indicators])

    def _accounts_for(self, groups: pd.Series) -> bool:
        """Whether the covariates give each group of units a level of its own."""
        known = np.column_stack([np.ones(len(groups)), *self.covariates.values()])
        return _rank(np.column_stack([known, _indicators(groups)])) == _rank(known)

    def _check_estimable(self) -> None:
        n_units = len(self.units.table)
        estimable = self.model(np.ones(n_units, bool)).columns
        lost = [name for name in self.compared if name not in estimable]
        if not lost:
            return
        problem = f"The design {self.formula!r} cannot compare {some(lost)} with {self.reference!r}"
        samples = self.units.table["sample"]
        if samples.duplicated().any() and self._accounts_for(samples):
            unpaired = option("design", f"~ {quoted(self.condition_key)}")
            raise ValueError(
                f"{problem}: too few samples of obs[{self.sample_key!r}] gave both, or a covariate changes with the "
                f"condition in all of them. Leave out that covariate, or pass {unpaired} to ignore the pairs."
            )
        for term, matrix in self.covariates.items():
            alone = Design(self.units, self.sample_key, self.condition_key, self.reference, {term: matrix})
            if len(alone.model(np.ones(n_units, bool)).columns) < len(self.compared):
                raise ValueError(
                    f"{problem}: the condition is confounded with {term!r}, so the effect of one cannot be told from "
                    f"that of the other. Leave {term!r} out of {option('design')}; a difference may then be due to it."
                )
        raise ValueError(
            f"{problem}: its covariates together are confounded with the condition, or use up all {n_units} samples. "
            f"Leave some of them out of {option('design')}."
        )

    def _tell_of_pairs(self) -> None:
        samples = self.units.table["sample"]
        is_paired = samples.duplicated(keep=False)
        if not is_paired.any():
            return
        found = f"{samples[is_paired].nunique()} samples of obs[{self.sample_key!r}] gave several conditions"
        if not self._accounts_for(samples):
            logger.warning("%s, but the design ignores that. Add + %s to pair them.", found, quoted(self.sample_key))
        elif is_paired.all():
            logger.warning("%s, so the test is paired: %s.", found, self.formula)
        else:
            lone = some(samples[~is_paired])
            logger.warning("%s, so the test is paired: %s. It leaves out %s, with only one.", found, self.formula, lone)

    def _tell_of_shared_individuals(self, key: str, column: pd.Series) -> None:
        if len(self.units.divided_by(column)):
            return
        units = self.units.table.assign(individual=self.units.values(column))
        if units.duplicated(["individual", "condition"]).any():
            consequence = "the p-values are too small"
        elif units["individual"].nunique() < units["sample"].nunique() and not self._accounts_for(units["individual"]):
            consequence = "they should be paired"
        else:
            return
        logger.warning(
            "obs[%r] suggests that some samples of obs[%r] come from one individual. If so, %s: pass %s.",
            key,
            self.sample_key,
            consequence,
            option("sample_key", key),
        )


def _check_replicates(units: Units, sample_key: str, condition_key: str) -> None:
    sizes = units.table["condition"].value_counts(sort=False)
    if len(sizes) < 2 or sizes.min() < 2:
        fewest = dict(sizes.sort_values(kind="stable")[:10].items())
        raise ValueError(
            f"The test needs two or more conditions with two or more samples each, and obs[{condition_key!r}] has "
            f"{fewest} samples of obs[{sample_key!r}]. Spots and slices of one sample are not replicates. Check both "
            "columns, or leave out the spots of a condition that has only one sample."
        )


def _find_reference(units: Units, reference: str | float | None) -> str:
    names = units.table["condition"].cat.categories
    if reference is None:
        return names[0]
    if str(reference) in names:
        return str(reference)
    # A column of doses may hold 0.0 where the user writes 0.
    is_same_number = pd.to_numeric(names, errors="coerce") == pd.to_numeric(str(reference), errors="coerce")
    if is_same_number.sum() != 1:
        raise KeyError(f"{option('reference', reference)} is not among the conditions {list(names)}.")
    return names[is_same_number][0]


def _covariates(
    formula: str, units: Units, columns: Mapping[str, pd.Series], condition_key: str
) -> dict[str, np.ndarray]:
    covariates = {}
    for term, names in covariate_terms(formula, columns, condition_key).items():
        values = {name: _covariate(units, name, columns[name]) for name in names}
        spelling = ":".join(quoted(factor.expr) if factor.expr in names else factor.expr for factor in term.factors)
        covariates[spelling] = term_matrix(term, values)
        if len(names) == 1 and spelling == quoted(names[0]) and _may_be_groups(values[names[0]]):
            logger.warning("The design takes %s as a quantity. If it numbers groups, write C(%s).", spelling, spelling)
    return covariates


def _covariate(units: Units, name: str, column: pd.Series) -> pd.Series:
    if len(divided := units.divided_by(column)):
        raise ValueError(
            f"A covariate needs one value for each sample and condition, because their spots are pooled, but "
            f"obs[{name!r}] varies within {some(divided)}. Give each one value, or leave it out of {option('design')}."
        )
    values = units.values(column)
    if values.isna().any():
        raise ValueError(
            f"obs[{name!r}] has no value for {some(values.index[values.isna()])}. Fill it in, leave out those "
            f"samples, or leave it out of {option('design')}."
        )
    return values.astype(float) if pd.api.types.is_numeric_dtype(values) else values.astype(str).astype("category")


def _may_be_groups(values: pd.Series) -> bool:
    """Whether a column counts 1, 2, 3 and so on, as one of batches would. With two values it makes no difference."""
    if not pd.api.types.is_numeric_dtype(values):
        return False
    levels = np.unique(values)
    return 2 < len(levels) < len(values) and bool((np.diff(levels) == 1).all())


def _indicators(groups: pd.Series) -> np.ndarray:
    return pd.get_dummies(groups, drop_first=True).to_numpy(float)


def _rank(matrix: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(matrix, tol=_TOLERANCE)) if matrix.size else 0


def _leverages(matrix: np.ndarray) -> np.ndarray:
    """How much each row's own value decides its fitted value, from 0 to 1."""
    return np.einsum("ij,ji->i", matrix, np.linalg.pinv(matrix, rtol=_TOLERANCE))


def _independent_columns(matrix: np.ndarray) -> list[int]:
    """The columns that those before them do not determine. Sex, for one, adds nothing to a level for each patient."""
    kept = []
    remainder = matrix.astype(float)
    for column in range(matrix.shape[1]):
        length = np.linalg.norm(remainder[:, column])
        if length > _TOLERANCE:
            kept.append(column)
            direction = remainder[:, column] / length
            remainder -= np.outer(direction, direction @ remainder)
    return kept
