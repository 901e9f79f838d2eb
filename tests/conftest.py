import os

# One thread a process: the tests are small, and run side by side.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
import pytest  # noqa: E402
import scipy.sparse as sp  # noqa: E402

# Every model passes the common suite. Each entry: its name in `tl.domains`, and training options that keep it quick.
MODELS = [
    ("spectral", {}),
    ("sthgcl", {"max_epochs": 10, "progress_bar": False}),
    ("dmgcn", {"max_epochs": 20, "progress_bar": False}),
]


@pytest.fixture(scope="module", params=MODELS, ids=lambda entry: entry[0])
def model_options(request):
    name, train_kwargs = request.param
    return {"model": name, "train_kwargs": train_kwargs}


@pytest.fixture
def notices(caplog):
    """A function that gives the package's notices since it was last called."""

    def drain():
        messages = [record.getMessage() for record in caplog.records if record.name.startswith("spotweave")]
        caplog.clear()
        return messages

    return drain


@pytest.fixture
def contents():
    """A function that gives all that an AnnData holds as plain values, to compare with ``==``."""

    def plain(value):
        if hasattr(value, "obsm"):
            parts = ("X", "obs", "var", "layers", "obsm", "varm", "obsp", "uns")
            return {part: plain(getattr(value, part)) for part in parts}
        if isinstance(value, pd.DataFrame):
            columns = {name: (isinstance(c.dtype, pd.CategoricalDtype), c.tolist()) for name, c in value.items()}
            return value.index.tolist(), columns
        if hasattr(value, "items"):
            return {key: plain(item) for key, item in value.items()}
        if sp.issparse(value):
            return value.format, *map(plain, sp.find(value))
        return np.asarray(value).tolist()

    return plain
