"""The sources of regions that a user names, and the slice that each belongs to."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union

import pandas as pd

from spotweave.data import Container
from spotweave.io import Drawn, read_regions, read_shapes, region_files
from spotweave.messages import option

from ._slices import Slices
from ._spatialdata import moved, to_table
from ._units import some

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from spatialdata import SpatialData

logger = logging.getLogger(__name__)

Source: TypeAlias = Union[str, PathLike[str], "GeoDataFrame"]
Sources: TypeAlias = Source | Sequence[Source] | Mapping[str, Source]


class Part(NamedTuple):
    """The items of a source that belong to the slice ``name``. None stands for spots that may be in any slice."""

    drawn: Drawn
    name: str | None
    items: pd.DataFrame


def read_parts(data: Container, slices: Slices, sources: Sources, column: str | None) -> Iterator[Part]:
    """The regions of each source and slice in turn."""
    for given, source in _listed(slices, sources):
        if isinstance(source, pd.DataFrame):
            yield from _by_slice(slices, read_shapes("The table of shapes", source, column), given, None)
        elif isinstance(source, str) and source in getattr(data, "shapes", ()):
            yield from _element_parts(data, slices, source, given, column)
        elif (path := Path(source).expanduser()).is_dir():
            for file in _files_of_slices(slices, path, given):
                yield from _by_slice(slices, read_regions(file, column), given, slices.named_in(file.stem))
        else:
            yield from _by_slice(slices, read_regions(path, column), given, slices.named_in(path.stem))


def _listed(slices: Slices, sources: Sources) -> list[tuple[str | None, Source]]:
    """Each source, with the slice that the user gave for it."""
    listed: list[tuple[str | None, Source]]
    if isinstance(sources, Mapping):
        listed = [(str(name), source) for name, source in sources.items()]
    elif isinstance(sources, str | PathLike | pd.DataFrame):
        listed = [(None, sources)]
    else:
        listed = [(None, source) for source in sources]
    if not listed:
        raise ValueError("No file of regions was given. If the files come from a pattern, it matched nothing.")
    if unknown := [name for name, _ in listed if name is not None and name not in slices.named_rows]:
        known = (
            f"Its slices are {some(slices.rows)}." if any(slices.rows) else "It is one slice, so give only the file."
        )
        raise ValueError(f"The data have no slice {some(unknown)}. {known}")
    return listed


def _files_of_slices(slices: Slices, folder: Path, given: str | None) -> list[Path]:
    """The files of a folder that belong to the data. The others may be of slices that the data lack."""
    files = region_files(folder)
    owners = {file: name for file in files if (name := slices.named_in(file.stem)) is not None}
    exact = {file: name for file, name in owners.items() if file.stem in (name, slices.stems[name])}
    # Beside A1.csv, the file A1_2.csv is more likely of another slice than a second one of A1.
    named = [file for file, name in owners.items() if file in exact or name not in exact.values()]
    if given is not None:
        return [file for file in named if owners[file] == given] or files
    if not named and len(files) > 1:
        raise ValueError(
            f"No file in {folder} is named after a slice of the data ({some(slices.rows)}). "
            "Name each after its slice, or give the files themselves."
        )
    if named and len(named) < len(files):
        others = some(file.name for file in files if file not in named)
        logger.warning("%s: left out %s, named after no slice of the data.", folder, others)
    return named or files


def _by_slice(slices: Slices, drawn: Drawn, given: str | None, suggested: str | None) -> Iterator[Part]:
    """Divide a source by slice: as the user says, as the source says, or as its name suggests."""
    items = drawn.items
    stated = [name for name in items["slice"].unique() if name]
    if given is not None and len(stated) <= 1:
        yield Part(drawn, given, items)
    elif len(stated) > 1 and "shape" in items and not any(slices.rows):
        raise ValueError(f"{drawn.source} is of several slices, and the data are one. Pass {option('slice_key')}.")
    elif stated and any(slices.rows):
        yield from _stated_parts(slices, drawn, given)
    else:
        yield Part(drawn, _only_slice(slices, drawn, suggested), items)


def _stated_parts(slices: Slices, drawn: Drawn, given: str | None) -> Iterator[Part]:
    groups = dict(list(drawn.items.groupby("slice", sort=False)))
    known = [name for name in groups if name in slices.named_rows and given in (None, name)]
    if not known:
        raise ValueError(
            f"{drawn.source} misses the tissue: it was drawn on {some(groups)}, and the data hold {some(slices.rows)}. "
            f"If a slice was only renamed, pass the file as {option('path', {next(iter(slices.rows)): drawn.source})}."
        )
    if others := [name for name in groups if name not in known]:
        logger.warning("%s: left out the regions of other slices (%s).", drawn.source, some(others))
    for name in known:
        yield Part(drawn, name, groups[name])


def _only_slice(slices: Slices, drawn: Drawn, suggested: str | None) -> str | None:
    if suggested is not None:
        return suggested
    first = next(iter(slices.rows))
    if len(slices.rows) == 1:
        return first
    if "shape" in drawn.items:
        raise ValueError(
            f"{drawn.source} does not say which of the slices {some(slices.rows)} it was drawn on. "
            f"Name it after its slice, or pass it as {option('path', {first: drawn.source})}."
        )
    return None


def _element_parts(
    sdata: "SpatialData", slices: Slices, key: str, given: str | None, column: str | None
) -> Iterator[Part]:
    """The shapes of a SpatialData, moved into the coordinates of its table."""
    element = sdata.shapes[key]
    drawn = read_shapes(f"shapes[{key!r}]", element, column)
    matrices = {name: to_table(sdata, element, slices, rows) for name, rows in slices.named_rows.items()}
    beside = [name for name in slices.rows if matrices[name] is not None]
    suggested = beside[0] if len(beside) == 1 else slices.named_in(key)
    for _, name, items in _by_slice(slices, drawn, given, suggested):
        matrix = matrices[str(name)]
        if matrix is None:
            raise ValueError(
                f"{drawn.source} shares no coordinate system with the spots of {name or 'the table'}. "
                "Give it a transformation to one of theirs."
            )
        yield Part(drawn, name, items.assign(shape=moved(items["shape"].to_numpy(), matrix)))
