"""Finding input files, and saying what is wrong with them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

import psutil


class ReadError(ValueError):
    """A file cannot be read. The message names the file, the cause and the remedy."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name ``path`` in whatever a library raises on it."""
    try:
        yield
    except (ReadError, PermissionError, MemoryError, ImportError, Warning):
        raise
    except UnicodeDecodeError as error:
        raise ReadError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from error
    # HDF5, Zarr, Arrow, zlib and Pillow share no narrower class for a damaged file.
    except Exception as error:
        raise ReadError(f"{path} is cut short or damaged ({error}). Copy or export it again.") from error


def find(folder: Path, *patterns: str) -> Path | None:
    """The entry of ``folder`` that matches the earliest of the lower-case ``patterns``."""
    # macOS leaves a hidden "._name" twin of each file on drives and in archives.
    entries = sorted(path for path in folder.glob("[!.]*") if path.exists())
    for pattern in patterns:
        matches = [path for path in entries if fnmatch(path.name.lower(), pattern)]
        if len(matches) > 1:
            raise ReadError(
                f"{folder} holds several files of one kind: {some(path.name for path in matches)}. "
                "Put each slice's files in a folder of their own."
            )
        if matches:
            return matches[0]
    return None


def require(folder: Path, *patterns: str) -> Path:
    """Like `find`, for a file that must be there."""
    path = find(folder, *patterns)
    if path is None:
        wanted = " or ".join(pattern.lstrip("*") for pattern in patterns)
        raise ReadError(f"{folder} lacks {wanted}. Copy it from the instrument's output.")
    return path


def check_fits(path: Path, n_bytes: int, remedy: str) -> None:
    """Refuse, before anything is allocated, a file that declares more data than the machine has memory."""
    memory = psutil.virtual_memory().total
    if n_bytes > memory:
        raise ReadError(
            f"{path} declares {n_bytes / 1e9:,.1f} GB of data, and this machine has {memory / 1e9:,.1f} GB of memory. "
            f"{remedy}"
        )


def some(names: Iterable[object], limit: int = 3) -> str:
    """The first few names, for a message."""
    first = [repr(str(name)[:60]) for name in islice(names, limit + 1)]
    return ", ".join(first[:limit] + ["..."] * (len(first) > limit))
