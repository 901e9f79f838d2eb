"""Writing outputs whole or not at all, and in place of nothing but what may be replaced."""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp

from spotweave.messages import option

from ._ownership import is_ours
from ._signals import stoppable, uninterrupted

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def staged(
    folder: Path,
    names: Sequence[str],
    *,
    overwrite: bool,
    only_ours: bool = False,
    stale: Sequence[str] = (),
    sources: Sequence[Path] = (),
    renewed: Sequence[str] = (),
) -> Iterator[Path]:
    """Yield a scratch folder in which to write files, and move them into ``folder`` once all are complete.

    The destinations are checked and the scratch folder is made on entry, so long work placed inside the block starts
    only if its results can be written. After a failure or an interrupt, ``folder`` is as it was.

    Parameters
    ----------
    folder
        Where the files belong.
    names
        The files, relative to ``folder``. Folders are never replaced.
    overwrite
        Whether files that exist may be replaced.
    only_ours
        Replace only files that spotweave wrote. Pass True unless the user chose the file's name.
    stale
        Other files that describe earlier results. They are removed if spotweave wrote them, as are any of ``names``
        that the block does not write.
    sources
        The files and folders that the data come from, which are never replaced.
    renewed
        Those of ``names`` that are our own records, and are replaced even without ``overwrite``.
    """

    def check(name: str) -> None:
        _check_parents(folder, name)
        _check_destination(folder / name, overwrite or name in renewed, only_ours, sources)

    with stoppable(), _naming_a_full_disk(folder), ExitStack() as stack:
        # Leaving this block stops before the files are moved, even if a library has swallowed the interrupt.
        with stoppable():
            for name in [*names, *_ours(folder, stale)]:
                check(name)
            scratch = stack.enter_context(_scratch_folder(folder))
            yield scratch / "new"
            written = [name for name in names if (scratch / "new" / name).exists()]
            outdated = _ours(folder, [name for name in (*names, *stale) if name not in written])
            # Another process may have written there in the meantime.
            for name in [*written, *outdated]:
                check(name)
            for name in written:
                if (folder / name).exists():
                    _flush(scratch / "new" / name)
        with uninterrupted():
            _move_into_place(scratch, folder, written, outdated)
            stack.close()


def _flush(path: Path) -> None:
    """Wait until a file is on the disk, before an earlier one is given up. A network disk may fail only now."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _ours(folder: Path, names: Sequence[str]) -> list[str]:
    return [name for name in names if is_ours(folder / name)]


def _check_parents(folder: Path, name: str) -> None:
    """Refuse a subfolder that is a file, or that leads elsewhere: what it holds there may be shared."""
    for parent in Path(name).parents[:-1]:
        path = folder / parent
        if path.is_file() or path.is_symlink() or os.path.ismount(path):
            raise NotADirectoryError(
                f"{path} is a file or a link, where a folder is to be written. Move it, or choose another place."
            )


def _check_destination(path: Path, overwrite: bool, only_ours: bool, sources: Sequence[Path]) -> None:
    if not os.path.lexists(path):
        return
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, where a file is to be written. Move it, or choose another place.")
    if path.exists() and any(source.exists() and source.samefile(path) for source in sources):
        raise FileExistsError(f"{path} is also an input, so it is not replaced. Choose another place.")
    in_an_input = any(path.resolve().is_relative_to(source.resolve()) for source in sources)
    if (only_ours or in_an_input) and not is_ours(path):
        raise FileExistsError(
            f"{path} exists and is not as spotweave wrote it, or cannot be checked, so it is not replaced. "
            "Move it, or choose another place."
        )
    if not only_ours and _is_more_than_a_document(path):
        raise FileExistsError(f"{path} is a data file or a device, so it is not replaced. Choose another name.")
    if not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass {option('overwrite', True)} to replace it.")


def _is_more_than_a_document(path: Path) -> bool:
    """Users name only pages and pictures. To name an HDF5 file is a slip, and backed data may be read from it."""
    import h5py

    return path.exists() and (not path.is_file() or h5py.is_hdf5(path))


@contextmanager
def _naming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        cause = os.strerror(error.errno)
        raise OSError(
            error.errno, f"Cannot write to {folder}: {cause}. Free space, or choose another place."
        ) from error


@contextmanager
def _scratch_folder(folder: Path) -> Iterator[Path]:
    # A rename is atomic only within one file system.
    anchor = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    scratch = None
    try:
        try:
            with uninterrupted():
                scratch = Path(mkdtemp(prefix=".spotweave-", dir=anchor))
        except OSError as error:
            raise OSError(error.errno, f"Cannot write in {anchor}: {error.strerror}. Choose another place.") from error
        (scratch / "new").mkdir()
        yield scratch
    finally:
        with uninterrupted():
            # Earlier results that could not be put back must outlive the failure.
            if scratch is not None and not any(scratch.glob("old-*")):
                shutil.rmtree(scratch, ignore_errors=True)


def _move_into_place(scratch: Path, folder: Path, written: list[str], outdated: list[str]) -> None:
    """Move all the files, or undo the moves that were made."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        (scratch / "new").rename(folder)
        return
    # No step after the last can fail, so the last file is replaced in one move. A lone file is thus never missing.
    earlier = [folder / name for name in (*outdated, *written[:-1]) if os.path.lexists(folder / name)]
    backups = {path: scratch / f"old-{number}-{path.name}" for number, path in enumerate(earlier)}
    with ExitStack() as undo:
        for path, backup in backups.items():
            path.replace(backup)
            undo.callback(_put_back, backup, path)
        for name in written:
            path = folder / name
            if not path.parent.exists():
                path.parent.mkdir()
                undo.callback(path.parent.rmdir)
            (scratch / "new" / name).replace(path)
            undo.callback(path.unlink)
        undo.pop_all()
    for backup in backups.values():
        backup.unlink()


def _put_back(backup: Path, path: Path) -> None:
    try:
        backup.replace(path)
    except OSError as error:
        raise OSError(f"The earlier {path} could not be put back ({error.strerror}). It is now {backup}.") from error
