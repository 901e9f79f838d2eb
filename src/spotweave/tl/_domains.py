"""Finding domains in one call."""

from typing import Any

import numpy as np

from spotweave.data import Layout, Setup, resolve_table
from spotweave.domains import Smoother, check_request, find_domains
from spotweave.domains._record import write_domains

MODELS = {"spectral": "Spectral", "sthgcl": "STHGCL", "dmgcn": "DMGCN"}


def domains(
    data: Any,
    n_domains: Any,
    *,
    model: str = "spectral",
    method: str | None = None,
    smoothing: float = 1.0,
    memory_budget: Any = None,
    model_kwargs: Any = None,
    train_kwargs: Any = None,
    key_added: str = "domain",
    seed: int = 0,
    table_key: str | None = None,
    **keys: Any,
) -> Any:
    """Find domains."""
    import spotweave.model

    data = resolve_table(data, table_key)
    check_request(n_domains, method or "search", smoothing, data.n_obs)
    cls = getattr(spotweave.model, MODELS[model])
    cls.setup_anndata(data, **keys)
    fitted = cls(data, **({"memory_budget": memory_budget} if memory_budget else {}), **model_kwargs or {})
    fitted.train(seed=seed, **train_kwargs or {})
    fitted.fit_domains(n_domains, method=method, smoothing=smoothing, seed=seed).annotate(key_added=key_added)
    return fitted


def cluster(
    adata: Any,
    n_domains: Any,
    *,
    use_rep: str,
    method: str = "search",
    key_added: str = "domain",
    seed: int = 0,
    smoothing: float = 1.0,
    **keys: Any,
) -> None:
    """Cluster."""
    setup = Setup.resolve(adata, **keys)
    z = np.asarray(adata.obsm[use_rep], np.float32)
    layout = Layout.read(adata, setup, z.sum(1))
    params = {"method": method, "seed": seed, "smoothing": smoothing}
    write_domains(
        adata,
        key_added,
        find_domains(
            Smoother.fit(z[layout.order], layout)[1] if method == "search" else z[layout.order],
            n_domains,
            method=method,
            seed=seed,
        ),
        layout,
        vars(setup) | params | {"use_rep": use_rep},
    )
