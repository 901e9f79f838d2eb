"""Recognising the files that spotweave wrote, which alone may be replaced or removed."""

import hashlib
import json
from pathlib import Path

WRITER_ATTRIBUTE = "written_by"
DEMO_TITLE = "spotweave demo"
EXPORT_RECORD = ".spotweave-export.json"

_DOMAINS_HEADER = b"spot,slice,domain,confidence"
_COMPARISON_HEADER = b"method,slice,seed,pooled,n_domains,"
_REPORT_FOOTER = b"<footer>Made by spotweave "
# This release did not mark its HDF5 files.
_FIRST_RELEASE = b"0.1.0"
_END_BYTES = 2**16


def is_ours(path: Path) -> bool:
    """Whether a file's content shows that spotweave wrote it. A file that cannot be read is not ours."""
    try:
        return path.is_file() and _is_recognised(path)
    except (OSError, KeyError, TypeError, ValueError):
        return False


def is_demo_picture(path: Path) -> bool:
    """Whether a file is a PNG picture with the title that ``spotweave demo`` gives its own."""
    return path.is_file() and b"Title\0" + DEMO_TITLE.encode() in path.read_bytes()[:1024]


def checksum_attribute(*tables: Path) -> dict[str, str]:
    """The attributes by which ``result.h5ad`` later shows whether the tables beside it were edited."""
    return {f"{table.stem}_csv_sha256": checksum(table) for table in tables}


def checksum(path: Path) -> str:
    """The SHA-256 of a file."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def exported_checksums(folder: Path) -> dict[str, str]:
    """The checksum that each file had when it was exported to a folder, by its name."""
    record = folder / EXPORT_RECORD
    return json.loads(record.read_bytes())["sha256"] if is_ours(record) else {}


def _is_recognised(path: Path) -> bool:
    if path.name == EXPORT_RECORD:
        return json.loads(path.read_bytes())[WRITER_ATTRIBUTE] == "spotweave"
    if recorded := exported_checksums(path.parent).get(path.name):
        return recorded == checksum(path)
    suffix = path.suffix.lower()
    if suffix in (".h5", ".h5ad", ".h5mu"):
        return _is_our_hdf5(path)
    with path.open("rb") as file:
        start = file.read(_END_BYTES)
        file.seek(max(0, path.stat().st_size - _END_BYTES))
        end = file.read()
    if suffix == ".csv":
        return start.startswith(_COMPARISON_HEADER) or _is_our_table(path.resolve())
    if path.name == "comparison.png":
        return b"Software\0Matplotlib" in start and is_ours(path.with_suffix(".csv"))
    if suffix == ".png":
        return is_demo_picture(path)
    return _REPORT_FOOTER in end


def _is_our_table(path: Path) -> bool:
    """Whether a table has the checksum that the result beside it records. The first release recorded none."""
    import h5py

    result = path.with_name("result.h5ad")
    with h5py.File(result) as file:
        if WRITER_ATTRIBUTE in file.attrs:
            return all(file.attrs[name] == value for name, value in checksum_attribute(path).items())
    return path.name == "domains.csv" and _is_first_result(result)


def _is_first_result(path: Path) -> bool:
    """Whether a ``result.h5ad`` and the table of domains beside it look as the first release wrote them."""
    import h5py

    with h5py.File(path) as file:
        places = [f"uns/{key}/versions/spotweave" for key in file["uns"]]
        versions = [file[place][()] for place in places if place in file]
    # Users' own files hold such a record too, but do not lie beside our table.
    with path.with_name("domains.csv").open("rb") as table:
        header = table.readline(_END_BYTES).rstrip()
    return _FIRST_RELEASE in versions and header == _DOMAINS_HEADER


def _is_our_hdf5(path: Path) -> bool:
    """Whether the file has our mark, or is one of the first release's. Saving the data again drops the mark."""
    import h5py

    with h5py.File(path) as file:
        if file.attrs.get(WRITER_ATTRIBUTE) == "spotweave":
            return True
        if path.suffix == ".h5":
            return "spotweave_version" in json.loads(file["header"][()])
    if path.name == "result.h5ad":
        return _is_first_result(path)
    prefix = path.name.removesuffix("adata.h5ad").removesuffix("mdata.h5mu")
    with h5py.File(path.with_name(f"{prefix}model.h5")) as model:
        header = json.loads(model["header"][()])
        return WRITER_ATTRIBUTE not in model.attrs and f"{prefix}{header['data_file']}" == path.name
