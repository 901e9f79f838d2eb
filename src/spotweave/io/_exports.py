"""Writing files for viewers, whose formats have no room for a mark of ours."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ._atomic import staged
from ._ownership import EXPORT_RECORD, WRITER_ATTRIBUTE, checksum, exported_checksums


@contextmanager
def exporting(folder: Path, names: Sequence[str], *, overwrite: bool) -> Iterator[Path]:
    """`staged`, with a hidden record of checksums that later shows which files are still as we wrote them."""
    with staged(
        folder, [*names, EXPORT_RECORD], overwrite=overwrite, only_ours=True, renewed=[EXPORT_RECORD]
    ) as scratch:
        yield scratch
        checksums = exported_checksums(folder) | {path.name: checksum(path) for path in scratch.iterdir()}
        record = {WRITER_ATTRIBUTE: "spotweave", "sha256": checksums}
        (scratch / EXPORT_RECORD).write_text(json.dumps(record, indent=1))
