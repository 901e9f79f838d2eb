"""PyDESeq2's test of one table of counts, with p-values that allow for the number of samples."""

import warnings

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import polygamma
from scipy.stats import t as student

from ._design import LinearModel

FEWEST_GENES = 10


def wald_tests(counts: np.ndarray, model: LinearModel, n_processes: int) -> dict[str, pd.DataFrame]:
    """For each compared condition, a row for each gene. `counts` has the shape (rows of the model, genes).

    DESeq2's own p-values are too small in two ways. It treats each gene's dispersion as known, so we use Student's t
    in place of the normal distribution, with the degrees of freedom of the residuals and of the prior, as limma does.
    And samples can scatter more than a negative binomial allows, so we then widen the error, as quasi-likelihood does.
    """
    samples = pd.RangeIndex(len(counts)).astype(str)
    n_complete_genes = np.count_nonzero(counts.all(0))
    # PyDESeq2 changes the warning filters on import, and warns of fallbacks that the user can do nothing about.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        from pydeseq2.dds import DeseqDataSet
        from pydeseq2.ds import DeseqStats

        fit = DeseqDataSet(
            counts=pd.DataFrame(counts, samples).rename(columns=str),
            metadata=pd.DataFrame(index=samples),
            design=pd.DataFrame(model.matrix, samples).rename(columns=str),
            # The usual size factors rest on the genes that have a count in every sample.
            size_factors_fit_type="ratio" if n_complete_genes >= FEWEST_GENES else "poscounts",
            # Replacing outlying counts would make the samples agree better than they do.
            refit_cooks=False,
            n_cpus=n_processes,
            quiet=True,
        )
        fit.deseq2()
        has_prior = np.isfinite(fit.uns["prior_disp_var"])
        if not has_prior:
            # No gene varies more than counting alone explains, so there is no trend to shrink towards.
            fit.var["dispersions"] = fit.var["genewise_dispersions"]
            fit.fit_LFC()
        results = {}
        for condition, column in model.columns.items():
            contrast = np.eye(model.matrix.shape[1])[column]
            test = DeseqStats(fit, contrast, independent_filter=False, n_cpus=n_processes, quiet=True)
            test.summary()
            results[condition] = test.results_df.reset_index(drop=True)

    residual_df = model.matrix.shape[0] - model.matrix.shape[1]
    # A dispersion that lies far above the trend is left as estimated, so it gains nothing from the prior.
    is_shrunk = fit.var["dispersions"].eq(fit.var["MAP_dispersions"]).to_numpy()
    prior_df = is_shrunk * (_prior_df(float(fit.uns["prior_disp_var"])) if has_prior else 0)
    df = residual_df + prior_df

    means = fit.obs["size_factors"].to_numpy()[:, None] * np.exp(model.matrix @ fit.varm["LFC"].to_numpy().T)
    scatter = _scatter(counts, means, fit.var["dispersions"].to_numpy())
    excess = np.maximum((scatter + prior_df) / df, 1)
    return {condition: _t_tests(result, excess, df) for condition, result in results.items()}


def _scatter(counts: np.ndarray, means: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
    """Each gene's sum of squared standardised residuals, which should be near its residual degrees of freedom.

    Pearson's residuals show counts that are far too high, and residuals of logs those that are far too low.
    """
    pearson = (counts - means) ** 2 / (means + dispersions * means**2)
    logged = np.log((counts + 0.5) / (means + 0.5)) ** 2 / (1 / means + dispersions)
    return np.maximum(pearson.sum(0), logged.sum(0))


def _prior_df(log_variance: float) -> float:
    """The degrees of freedom of a variance estimate whose log varies as much as the prior on log dispersions."""
    return brentq(lambda df: polygamma(1, df / 2) - log_variance, 1e-3, 1e3)


def _t_tests(result: pd.DataFrame, excess: np.ndarray, df: np.ndarray) -> pd.DataFrame:
    errors = result["lfcSE"] * np.sqrt(excess)
    pvalues = 2 * student.sf(result["log2FoldChange"].abs() / errors, df)
    columns = {
        "mean_count": result["baseMean"],
        "log2_fold_change": result["log2FoldChange"],
        "standard_error": errors,
        "df": df,
        # PyDESeq2 gives no p-value where one sample decides the result, by Cook's distance.
        "pval": np.where(result["pvalue"].isna(), np.nan, pvalues),
        "pval_deseq2": result["pvalue"],
    }
    return pd.DataFrame(columns)
