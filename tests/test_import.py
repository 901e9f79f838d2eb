"""Light calls load no heavy library."""

import subprocess
import sys

import spotweave as sw


def loaded_by(code):
    code += "\nimport sys; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout.split())


def test_importing_loads_nothing_heavy():
    assert not loaded_by("import spotweave") & {"torch", "squidpy", "scanpy", "scvi", "anndata"}


def test_clustering_needs_no_torch():
    modules = loaded_by(
        "import spotweave as sw\n"
        "adata = sw.datasets.simulate(100)\n"
        "adata.obsm['z'] = adata.X[:, :10].toarray()\n"
        "for method in ('search', 'kmeans', 'mclust', 'leiden'):\n"
        "    sw.tl.cluster(adata, 3, use_rep='z', method=method)"
    )
    assert "spotweave.domains" in modules and not modules & {"torch", "squidpy", "scvi"}


def test_every_public_name_loads():
    for module in (sw, sw.tl, sw.pl, sw.model, sw.metrics, sw.comparison, sw.datasets):
        assert module.__all__ and all(getattr(module, name) for name in module.__all__)
