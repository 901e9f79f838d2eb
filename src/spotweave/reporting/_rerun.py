"""How to find the domains again with the drawn hints, in the shell and in Python."""

import shlex

import numpy as np

from spotweave.result import Labels, Params

from ._sections import Content

_HINTS_FILE = "hints.csv"
_DEFAULTS = {
    "slice_key": None,
    "batch_key": None,
    "group_key": None,
    "spatial_key": "spatial",
    "layer": None,
    "model": "spectral",
    "smoothing": 1.0,
    "seed": 0,
}
_FLAGS_FOR_FALSE = {"slice_key": "--one-slice", "batch_key": "--no-correction"}


def rerun(labels: Labels, slice_key: str | None) -> Content:
    """The file that the page saves, and the command and the code that take it."""
    options = _options(labels.params, slice_key)
    # Labels from another tool are not ours to replace.
    key_added = labels.key if labels.params else f"{labels.key}_guided"
    if key_added != "domain":
        options["key_added"] = key_added
    flags = [word for name, value in options.items() for word in _flag(name, value)]
    command = ["spotweave", "run", "result.h5ad", "--labels", _HINTS_FILE, "--out", "guided", *flags]
    keywords = "".join(f", {name}={value!r}" for name, value in options.items())
    labels_key = f"{key_added}_drawn"
    code = [
        f"sw.tl.regions(adata, {_HINTS_FILE!r}, key={labels.key!r}, key_added={labels_key!r})",
        f"sw.tl.domains(adata, labels_key={labels_key!r}{keywords})",
    ]
    return {"file": _HINTS_FILE, "command": shlex.join(command), "code": "\n".join(code)}


def _options(params: Params, slice_key: str | None) -> Params:
    """The recorded options that differ from the defaults."""
    given = {name: params.get(name, default) for name, default in _DEFAULTS.items()}
    given["slice_key"] = False if params.get("one_slice") else slice_key
    if given["batch_key"] == slice_key:
        given["batch_key"] = None
    if not params.get("correct_batches", True):
        given["batch_key"] = False
    if given["model"] not in ("sthgcl", "dmgcn"):
        given["model"] = "spectral"
    # A file gives numbers back as NumPy's, whose repr is no use in code to copy.
    options = {name: np.asarray(value).item() for name, value in given.items()}
    options = {name: value for name, value in options.items() if value != _DEFAULTS[name]}
    if "views" in params:
        options["views"] = {str(name): str(kind) for name, kind in params["views"].items()}
    return options


def _flag(name: str, value: object) -> list[str]:
    if isinstance(value, dict):
        return [word for view, kind in value.items() for word in ("--view", f"{view}={kind}")]
    if value is False:
        return [_FLAGS_FOR_FALSE[name]]
    return [f"--{name.replace('_', '-')}", str(value)]
