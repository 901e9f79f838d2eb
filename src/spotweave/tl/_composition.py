"""What samples and domains are made of, and whether conditions differ."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control
from scipy.stats import t as student

from spotweave.data import Container
from spotweave.messages import option
from spotweave.result import Labels, cell_type_source, count_types, read_column

from ._design import Design, LinearModel
from ._units import some


class Composition(NamedTuple):
    """The tables of :func:`~spotweave.tl.composition`."""

    samples: pd.DataFrame
    """Samples x domains: each domain's share of the sample's spots. A paired one has a row for each condition."""
    cell_types: pd.DataFrame | None
    """Domains x cell types: each type's share of the domain's cells."""
    test: pd.DataFrame | None
    """A row for each domain and condition: its mean share there and in the reference, and the p-values."""


def composition(
    data: Container,
    key: str = "domain",
    *,
    sample_key: str | None = None,
    cell_type_key: str | None = None,
    condition_key: str | None = None,
    design: str | None = None,
    reference: str | float | None = None,
    table_key: str | None = None,
) -> Composition:
    """Tabulate domains by sample and cell types by domain, and test the domains' shares between conditions.

    The unit of the test is the animal or the patient, never the spot. Each condition is compared with the reference by
    a t-test on the arcsine square root of the shares, which allows for pairs and covariates. Benjamini-Hochberg adjusts
    over all domains and conditions. The results are also kept in ``uns["<key>_composition"]``.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    sample_key
        The column of samples. Without ``condition_key``, the default is the slices. A test needs independent samples:
        name the column of animals or patients, or that of the slices if each comes from a different one. It can be
        left out only where :func:`find_sample_key` finds it.
    cell_type_key
        A column of cell types, or a table of proportions in ``obsm``. The default is the result of
        :func:`deconvolve`, if there is one. Each spot counts equally.
    condition_key
        A column of conditions, with at least two samples in each. Samples that gave several conditions are paired.
    design
        A formula over columns of ``obs``, such as ``"~ sex + treatment"``, as in :func:`differential_expression`.
    reference
        The condition that the others are compared with. By default, the first category.
    table_key
        The table of a SpatialData.

    Returns
    -------
    The tables ``samples``, ``cell_types`` and ``test``. The last two are ``None`` without their key.
    """
    labels = Labels(data, key, table_key)
    table = labels.table
    study = None
    if condition_key is not None:
        study = Design.read(labels, sample_key, condition_key, design, reference)
        sample_key = study.sample_key
        samples = study.units.of_spots()
    elif design is not None:
        raise ValueError(f"A design needs {option('condition_key')}, to say which of its columns is tested.")
    elif sample_key := sample_key or labels.slice_key():
        samples = read_column(table, sample_key)
    else:
        samples = pd.Categorical.from_codes([0] * table.n_obs, ["all"])
    counts = _cross_table(samples, labels.values).rename_axis(index=sample_key, columns=key)
    stored: dict[str, object] = {"samples": _pack(_shares(counts))}

    cell_types = None
    test = None
    if cell_type_key := cell_type_source(table, cell_type_key):
        cell_types = _shares(count_types(table, cell_type_key, labels.values))
        cell_types = cell_types.rename_axis(index=key, columns=cell_type_key)
        stored |= {"cell_types": _pack(cell_types), "cell_type_key": cell_type_key}
    if study is not None:
        test = _test(counts, study)
        conditions = study.units.table.loc[counts.index, "condition"]
        stored |= study.record()
        stored["test"] = test.copy()
        stored["conditions"] = conditions.rename_axis("sample").reset_index()
    labels.store("composition", stored)
    return Composition(_shares(counts), cell_types, test)


def _cross_table(rows: pd.Categorical, columns: pd.Categorical) -> pd.DataFrame:
    """A cross-table of the spots that have both labels, without empty rows and columns."""
    counts = pd.crosstab(rows, columns).rename_axis(index=None, columns=None)
    return counts.set_axis(list(counts.index)).set_axis(list(counts.columns), axis=1)


def _shares(counts: pd.DataFrame) -> pd.DataFrame:
    return counts.div(counts.sum(axis=1), axis=0)


def _pack(shares: pd.DataFrame) -> dict[str, object]:
    # Names such as "L2/3" cannot be the columns of a table in an h5ad file.
    return {"shares": shares.to_numpy(), "rows": list(shares.index), "columns": list(shares.columns)}


def _test(counts: pd.DataFrame, design: Design) -> pd.DataFrame:
    units = design.units.table.index
    model = design.model(units.isin(counts.index))
    if len(model.columns) < len(design.compared):
        raise ValueError(
            f"Too few samples are left for the test, because {some(units.difference(counts.index))} have no labelled "
            "spots. Label them, or leave out their conditions."
        )
    counts = counts.loc[units[model.rows]]
    shares = _shares(counts)
    tables = []
    for condition in model.columns:
        other = shares[model.conditions == condition]
        base = shares[model.conditions == design.reference]
        columns = {
            "domain": counts.columns,
            "condition": condition,
            "reference": design.reference,
            "share": other.mean().to_numpy(),
            "reference_share": base.mean().to_numpy(),
            "n_samples": len(other),
            "n_reference_samples": len(base),
            "pval": _pvalues(counts.to_numpy(), model, condition, design.reference),
        }
        tables.append(pd.DataFrame(columns))
    test = pd.concat(tables, ignore_index=True)
    return test.assign(pval_adj=false_discovery_control(test["pval"]))


def _pvalues(counts: np.ndarray, model: LinearModel, condition: str, reference: str) -> np.ndarray:
    """Test one coefficient of a linear model of the transformed shares; `counts` has the shape (samples, domains).

    Student's p-value is too small when the smaller group varies more, and Welch's when that group is very small, so
    the larger of the two is taken. With pairs and no covariates, both are the paired t-test.
    """
    n_spots = counts.sum(1)
    angles = np.arcsin(np.sqrt(counts / n_spots[:, None]))
    inverse = np.linalg.pinv(model.matrix)
    weights = inverse[model.columns[condition]]
    difference = weights @ angles
    hat = model.matrix @ inverse
    residuals = angles - hat @ angles

    # From here on, each array has a row for each condition.
    names = np.unique(model.conditions)
    members = (names[:, None] == model.conditions).astype(float)
    df = members @ (1 - np.diag(hat))
    # Counting n spots alone gives a variance of 1 / 4n, so samples that agree by chance prove no more than that.
    floors = members @ (0.25 / n_spots) / members.sum(1)
    variances = np.maximum(members @ residuals**2 / df[:, None], floors[:, None])

    is_compared = np.isin(names, [condition, reference])
    pooled = np.average(variances[is_compared], axis=0, weights=df[is_compared])
    equal = _two_sided(difference, pooled * np.sum(weights**2), df[is_compared].sum())

    parts = variances * (members @ weights**2)[:, None]
    satterthwaite = parts.sum(0) ** 2 / np.sum(parts**2 / df[:, None], axis=0)
    unequal = _two_sided(difference, parts.sum(0), satterthwaite)
    return np.maximum(equal, unequal)


def _two_sided(difference: np.ndarray, variance: np.ndarray, df: np.ndarray | float) -> np.ndarray:
    return 2 * student.sf(np.abs(difference) / np.sqrt(variance), df)
