"""The file of a saved model: HDF5 holding only arrays and text, so opening one runs no code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import anndata
import h5py

import spotweave
from spotweave.data import Setup, Table
from spotweave.io import restore_names, source_files, staged, write_data, write_hdf5

from ._encoder import EncoderType
from ._fields import Fields, pack, unpack
from ._fit import Fit
from ._version_1 import migrate

State = TypeVar("State")

FORMAT_VERSION = 2
_ANNDATA_FILE = "adata.h5ad"
_MUDATA_FILE = "mdata.h5mu"


@dataclass(frozen=True)
class Header:
    """What builds a model again.

    Attributes
    ----------
    model
        The name of its class.
    options
        Its constructor's keywords, as plain values.
    setup
        Where its inputs were.
    sizes
        The numbers of spots, genes, slices, batches and groups that it was set up with.
    """

    model: str
    options: dict[str, Any]
    setup: Setup
    sizes: dict[str, int]


def write_model(folder: Path, prefix: str, header: Header, fit: object, data: Table | None, *, overwrite: bool) -> None:
    """Write the model, and the data if given, so that a failure leaves any earlier save as it was."""
    data_file = None
    if data is not None:
        data_file = _MUDATA_FILE if hasattr(data, "mod") else _ANNDATA_FILE
    description = asdict(header) | {"spotweave_version": spotweave.__version__, "data_file": data_file}
    names = [f"{prefix}{name}" for name in (data_file, "model.h5") if name]
    with staged(folder, names, overwrite=overwrite, only_ours=True, sources=source_files(data)) as staging:
        if data is not None:
            write_data(staging / names[0], data)
        elements = {"header": json.dumps(description, default=lambda value: value.tolist()), "fit": pack(fit)}
        write_hdf5(staging / names[-1], elements, {"format_version": FORMAT_VERSION})


@dataclass(frozen=True)
class SavedModel:
    """A model's file, read and brought to the present format.

    Attributes
    ----------
    path, data_path
        The file, and that of the data if they were saved too.
    header
        What builds the model.
    fields
        The fields of its `Fit`.
    """

    path: Path
    data_path: Path | None
    header: Header
    fields: Fields

    @classmethod
    def read(cls, folder: Path, prefix: str) -> Self:
        """Read the model in a folder."""
        path = folder / f"{prefix}model.h5"
        if not path.is_file():
            raise FileNotFoundError(
                f"{folder} holds no {path.name}. Pass a folder written by a spotweave model's save(); "
                "pickled models (model.pt) are never opened, because they can run code."
            )
        _check_self_contained(path)
        _check_version(path)
        with _reading(path), h5py.File(path) as file:
            description = json.loads(anndata.io.read_elem(file["header"]))
            if file.attrs["format_version"] == 1:
                description, fields = migrate(description, anndata.io.read_elem(file["state"]))
            else:
                fields = anndata.io.read_elem(file["fit"])
            setup = Setup(**description["setup"])
            header = Header(str(description["model"]), dict(description["options"]), setup, dict(description["sizes"]))
        has_data = description.get("data_file") in (_ANNDATA_FILE, _MUDATA_FILE)
        return cls(path, folder / f"{prefix}{description['data_file']}" if has_data else None, header, fields)

    def fit(self, encoder_type: type[EncoderType]) -> Fit[EncoderType]:
        """What the model learned, given the class of its encoder."""
        return self.state(Fit[encoder_type])  # type: ignore[valid-type]

    def state(self, kind: type[State]) -> State:
        """What the model learned, given its class."""
        with _reading(self.path):
            return unpack(kind, self.fields)

    def data(self) -> Table | None:
        """The data that were saved with the model, if any."""
        path = self.data_path
        if path is None:
            return None
        if not path.is_file():
            raise FileNotFoundError(f"The model was saved with {path}, which is gone. Pass adata=False, or the data.")
        _check_self_contained(path)
        with _reading(path):
            if path.suffix == ".h5mu":
                from mudata import read_h5mu

                data = read_h5mu(path)
            else:
                data = anndata.read_h5ad(path)
            restore_names(data, path)
        return data


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Report a failure to make sense of a file as a fault of that file."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # h5py, anndata and json each have their own errors for a broken file.
        raise ValueError(f"{path} is damaged or not from spotweave ({error!r}). Copy or save it again.") from error


def _check_version(path: Path) -> None:
    with _reading(path), h5py.File(path) as file:
        version = int(file.attrs["format_version"])
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this spotweave reads up to {FORMAT_VERSION}. Upgrade spotweave."
        )


def _check_self_contained(path: Path) -> None:
    """Refuse the three ways in which an HDF5 file can make its reader open another file."""

    def leads_outside(name: str, link: object) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name
        item = file[name]
        return name if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual) else None

    with _reading(path), h5py.File(path) as file:
        found = file.visititems_links(leads_outside)
    if found is not None:
        raise ValueError(f"{path} refers to other files or places (at {found!r}), as no saved model does. Not opened.")
