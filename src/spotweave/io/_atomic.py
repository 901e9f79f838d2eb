"""Writing outputs whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def check_output(path: Path, *, overwrite: bool) -> None:
    """Refuse a destination that exists, unless it may be replaced."""
    if path.is_symlink() or path.exists():
        if not overwrite:
            raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True to replace it.")
        if path.is_dir() and path.suffix:
            raise IsADirectoryError(f"{path} is a folder, where a file is to be written. Choose another name.")


@contextmanager
def staged(folder: Path, names: list[str], *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder in which to write ``names``, and move them into ``folder`` once all are complete.

    The destinations are checked and the scratch folder is made on entry, so long work placed inside the block starts
    only if its results can be written. If the block raises, ``folder`` is left as it was.
    """
    for name in names:
        check_output(folder / name, overwrite=overwrite)
    # A rename is atomic only within one file system.
    anchor = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        temporary = TemporaryDirectory(prefix=".spotweave-", dir=anchor)
    except OSError as error:
        raise type(error)(f"Cannot write in {anchor}: {error.strerror}. Choose another place.") from error
    with temporary:
        new, old = Path(temporary.name, "new"), Path(temporary.name, "old")
        new.mkdir()
        old.mkdir()
        yield new
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            new.rename(folder)
            return
        written = [name for name in names if (new / name).exists()]
        # Another process may have written there in the meantime.
        for name in written:
            check_output(folder / name, overwrite=overwrite)
        for name in names:
            # A folder cannot be renamed over, and an earlier output that was not written again would be stale.
            if overwrite and (folder / name).exists() and ((folder / name).is_dir() or name not in written):
                (folder / name).rename(old / name)
            if name in written:
                (new / name).replace(folder / name)
