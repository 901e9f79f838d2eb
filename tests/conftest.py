import os

# One thread a process: the tests are small, and run side by side.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest  # noqa: E402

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
