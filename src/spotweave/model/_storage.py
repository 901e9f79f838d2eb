"""The file of a saved model: HDF5 holding only arrays and text, so opening one runs no code."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
from anndata.io import read_elem, write_elem

import spotweave

FORMAT_VERSION = 1


def write_model(
    folder: Path, prefix: str, header: dict[str, Any], state: dict[str, Any], data: Any, *, overwrite: bool
) -> None:
    """Write the model, and the data if given, so that a failure leaves any earlier save as it was."""
    if (folder / f"{prefix}model.h5").exists() and not overwrite:
        raise FileExistsError(f"{folder} already holds a model. Pass overwrite=True or choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".saving-") as name:
        staging = Path(name)
        data_file = None if data is None else "mdata.h5mu" if hasattr(data, "mod") else "adata.h5ad"
        if data_file is not None:
            data.write(staging / data_file)
        with h5py.File(staging / "model.h5", "w") as file:
            header = header | {"spotweave_version": spotweave.__version__, "data_file": data_file}
            file.attrs["format_version"] = FORMAT_VERSION
            write_elem(file, "header", json.dumps(header, default=lambda value: value.tolist()))
            write_elem(file, "state", state)
        for saved in filter(None, [data_file, "model.h5"]):
            (staging / saved).replace(folder / f"{prefix}{saved}")


def read_model(folder: str | os.PathLike[str], prefix: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the state of a saved model."""
    path = Path(folder) / f"{prefix}model.h5"
    if not path.is_file():
        raise FileNotFoundError(
            f"{folder} holds no {path.name}. Pass a folder written by a spotweave model's save(); "
            "pickled models (model.pt) are never opened, because they can run code."
        )
    try:
        with h5py.File(path) as file:
            version = int(file.attrs["format_version"])
            if version > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {version}, and this spotweave reads up to {FORMAT_VERSION}. "
                    "Upgrade spotweave."
                )
            return json.loads(read_elem(file["header"])), read_elem(file["state"])
    except (OSError, KeyError) as error:
        raise ValueError(f"{path} is damaged or not a spotweave model ({error}). Copy or save it again.") from None


def read_saved_data(folder: str | os.PathLike[str], prefix: str, header: dict[str, Any]) -> Any:
    """The data that were saved with a model, or None."""
    import anndata
    import mudata

    read = {"adata.h5ad": anndata.read_h5ad, "mdata.h5mu": mudata.read_h5mu}.get(header["data_file"])
    return None if read is None else read(Path(folder) / f"{prefix}{header['data_file']}")
