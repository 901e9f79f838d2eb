"""Whether the tests between conditions keep their level, and find a planted change where it is and nowhere else.

Simulated animals differ from each other, and their slices differ again. Give a data folder to add real tissue whose
samples get arbitrary conditions. The exit status is 1 if a level is too high, or if the smaller planted change is
missed. The larger one shows a known limit, and does not count.
"""

import argparse
import itertools
import logging
import sys
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import softmax

import spotweave as sw

MOST_UNDER_FIVE_PERCENT = 0.06
N_DOMAINS = 4
N_PLANTED = 20
# So many changed genes make the treated region as distinct as a domain of its own.
N_DOMINANT = 80


class Study(NamedTuple):
    """The animals of an experiment. ``spread`` is the usual standard deviation of a gene's log between them."""

    n_control: int
    n_treated: int
    paired: bool = False
    covariate: bool = False
    n_slices: int = 1
    spread: float = 0.25

    def __str__(self) -> str:
        words = [f"{self.n_control} pairs" if self.paired else f"{self.n_control} against {self.n_treated}"]
        words += ["covariate"] * self.covariate + [f"{self.n_slices} slices each"] * (self.n_slices > 1)
        return ", ".join(words + ["very variable"] * (self.spread > 0.5))

    def keys(self) -> dict[str, str | None]:
        """The keywords of both tests."""
        design = f"~ {'animal + ' * self.paired}age + condition" if self.covariate else None
        return {"sample_key": "animal", "condition_key": "condition", "design": design}

    def samples(self, rng: np.random.Generator) -> pd.DataFrame:
        """A row for each animal and condition. Treated animals are older on average, so age must be allowed for."""
        treated = np.repeat([0, 1], [self.n_control, self.n_treated])
        animal = np.arange(len(treated)) % (self.n_control if self.paired else len(treated))
        age = rng.normal(treated, 1)
        return pd.DataFrame({"animal": animal, "condition": np.array(["control", "treated"])[treated], "age": age})

    def effects(self, samples: pd.DataFrame, spreads: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Log effects of the animal, its age and the slice, shape (slices, features). None is due to the condition."""
        shape = (len(samples), len(spreads))
        effects = rng.normal(0, spreads, shape)
        if self.paired:
            effects += rng.normal(0, 2 * spreads, shape)[samples["animal"]]
        if self.covariate:
            effects += np.outer(samples["age"], rng.normal(0, 0.3, len(spreads)))
        effects = np.repeat(effects, self.n_slices, axis=0)
        return effects + rng.normal(0, spreads / 2, effects.shape)


STUDIES = [
    Study(2, 2),
    Study(3, 3),
    Study(3, 8),
    Study(6, 6),
    Study(12, 12),
    Study(3, 3, n_slices=3),
    Study(6, 6, n_slices=3),
    Study(3, 3, paired=True),
    Study(8, 8, paired=True),
    Study(4, 4, paired=True, n_slices=2),
    Study(3, 3, covariate=True),
    Study(6, 6, covariate=True),
    Study(6, 6, paired=True, covariate=True),
    Study(3, 3, spread=0.6),
    Study(3, 8, spread=0.6),
    Study(6, 6, spread=0.6),
    Study(12, 12, spread=0.6),
    Study(30, 30, spread=0.6),
    Study(8, 8, paired=True, spread=0.6),
]


def spots(study: Study, samples: pd.DataFrame, sizes: np.ndarray) -> pd.DataFrame:
    """A row for each spot, given the number of each domain (columns) in each slice (rows)."""
    slices, domains = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), sizes.shape[1])
    obs = samples.iloc[slices // study.n_slices].assign(slice=slices, domain=domains)
    return obs.reset_index(drop=True).rename(index=str)


def null_genes(study: Study, rng: np.random.Generator, n_genes: int = 1000) -> pd.DataFrame:
    """The test of one domain whose genes vary between animals, some far more than others."""
    samples = study.samples(rng)
    effects = study.effects(samples, study.spread * rng.lognormal(0, 0.4, n_genes), rng)
    obs = spots(study, samples, rng.integers(20, 80, (len(effects), 1)))
    depths = rng.lognormal(0, 0.3, (len(effects), 1))
    rates = depths * np.exp(rng.normal(-0.5, 1.5, n_genes) + effects)
    adata = ad.AnnData(rng.poisson(rates[obs["slice"]]), obs)
    return sw.tl.differential_expression(adata, **study.keys()).dropna(subset="pval")


def null_shares(study: Study, rng: np.random.Generator) -> pd.DataFrame:
    """The test of six domains whose shares vary between animals."""
    samples = study.samples(rng)
    shares = softmax(np.log([30, 25, 20, 15, 7, 3]) + study.effects(samples, np.full(6, study.spread), rng), axis=1)
    sizes = rng.multinomial(rng.integers(300, 1000, len(shares)), shares)
    return sw.tl.composition(ad.AnnData(obs=spots(study, samples, sizes)), **study.keys()).test


def levels(tests: list[pd.DataFrame]) -> dict[str, float]:
    """How often tests, and whole experiments, find something where there is nothing."""
    table = pd.concat(tests)
    found = {
        "p < 0.05": (table["pval"] < 0.05).mean(),
        "p < 0.001": (table["pval"] < 0.001).mean(),
        "any adjusted": np.mean([(test["pval_adj"] < 0.05).any() for test in tests]),
    }
    if "pval_deseq2" in table:
        found["PyDESeq2's own p < 0.05"] = (table["pval_deseq2"] < 0.05).mean()
    return found


def check_levels(n_gene_runs: int, n_share_runs: int, seed: int) -> bool:
    """Print the levels of both tests in each study."""
    holds = True
    for name, run, n_runs in (("genes", null_genes, n_gene_runs), ("shares", null_shares, n_share_runs)):
        for number, study in enumerate(STUDIES if n_runs else []):
            rng = np.random.default_rng([seed, number])
            found = levels([run(study, rng) for _ in range(n_runs)])
            holds &= show(f"{name}, {study}", found, found["p < 0.05"] <= MOST_UNDER_FIVE_PERCENT)
    return holds


def planted(seed: int, n_planted: int) -> tuple[ad.AnnData, pd.Index]:
    """Four animals a side with two slices each, in which treatment triples some genes in ``region_1`` alone."""
    rng = np.random.default_rng(seed)
    adata = sw.datasets.simulate(
        600, n_slices=16, n_genes=300, n_domains=N_DOMAINS, depth=600, batch_effect=0.1, seed=seed
    )
    animal = adata.obs["slice"].cat.codes.to_numpy() // 2
    adata.obs["animal"] = animal
    adata.obs["condition"] = np.where(animal < 4, "control", "treated")
    genes = rng.choice(adata.n_vars, n_planted, replace=False)
    # Counts are thinned, which keeps them Poisson. All spots but the changed ones lose two thirds of the planted genes.
    kept = rng.lognormal(-0.7, 0.2, (8, adata.n_vars)).clip(max=1)[animal]
    is_changed = (animal >= 4) & (adata.obs["annotation"] == "region_1").to_numpy()
    kept[np.ix_(~is_changed, genes)] /= 3
    adata.X = sp.csr_matrix(rng.binomial(adata.X.toarray().astype(int), kept))
    return adata, adata.var_names[genes]


def check_planted(seed: int, n_planted: int) -> bool:
    """Print where a planted change is found, with the true domains and with those of ``sw.tl.domains``."""
    adata, genes = planted(seed, n_planted)
    sw.tl.domains(adata, N_DOMAINS, slice_key="slice", seed=seed)
    holds = True
    for key in ("annotation", "domain"):
        target = adata.obs.loc[adata.obs["annotation"] == "region_1", key].mode()[0]
        table = sw.tl.differential_expression(adata, key, sample_key="animal", condition_key="condition")
        is_found = table["pval_adj"] < 0.05
        is_planted = table["gene"].isin(genes)
        is_there = table["domain"] == target
        found = {
            "planted genes found there": is_found[is_planted & is_there].sum() / n_planted,
            "elsewhere": is_found[is_planted & ~is_there].mean(),
            "other genes found": is_found[~is_planted].mean(),
        }
        passed = found["planted genes found there"] >= 0.8 and found["elsewhere"] <= 0.05
        ari = sw.metrics.ari(adata.obs["annotation"], adata.obs[key])
        holds &= show(f"{n_planted} planted, seed {seed}, {key} (ARI {ari:.2f})", found, passed)
    return holds


def check_real(path: Path, n_domains: int, most_splits: int = 6, most_genes: int = 1500) -> None:
    """Print the levels when a file's slices are divided in halves. Slices of one donor or one run can truly differ."""
    adata = ad.read_h5ad(path)
    sw.tl.domains(adata, n_domains, slice_key="slice")
    rng = np.random.default_rng(0)
    adata = adata[:, np.sort(rng.permutation(adata.n_vars)[:most_genes])].copy()
    first, *others = adata.obs["slice"].unique()
    splits = list(itertools.combinations(others, len(others) // 2))
    genes = []
    shares = []
    for number in rng.permutation(len(splits))[:most_splits]:
        adata.obs["half"] = adata.obs["slice"].isin([first, *splits[number]])
        table = sw.tl.differential_expression(adata, sample_key="slice", condition_key="half").dropna(subset="pval")
        genes += [part for _, part in table.groupby("domain", observed=True)]
        shares.append(sw.tl.composition(adata, sample_key="slice", condition_key="half").test)
    show(f"genes, {path.stem}, {len(genes)} comparisons", levels(genes))
    show(f"shares, {path.stem}, {len(shares)} divisions", levels(shares))


def show(name: str, found: dict[str, float], passed: bool = True) -> bool:
    """Print one line of results."""
    figures = "; ".join(f"{measure}: {value:.2%}" for measure, value in found.items())
    print(f"{name:<48}{figures}{'' if passed else '  FAILED'}", flush=True)
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="folder with her2st_a, dlpfc_two_donors and liver_st")
    parser.add_argument("--gene-runs", type=int, default=20, help="null experiments of 1,000 genes for each study")
    parser.add_argument("--share-runs", type=int, default=500, help="null experiments of six domains for each study")
    parser.add_argument("--planted-runs", type=int, default=5, help="experiments with a planted change")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    outcomes = [check_levels(given.gene_runs, given.share_runs, given.seed)]
    seeds = range(given.seed, given.seed + given.planted_runs)
    outcomes += [check_planted(seed, N_PLANTED) for seed in seeds]
    for seed in seeds:
        check_planted(seed, N_DOMINANT)
    if given.data:
        for name, n_domains in (("her2st_a", 4), ("dlpfc_two_donors", 7), ("liver_st", 3)):
            check_real(given.data / f"{name}.h5ad", n_domains, most_splits=12)
    sys.exit(not all(outcomes))
