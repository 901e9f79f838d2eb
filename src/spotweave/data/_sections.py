"""Refusing sections that would be read as one, and saying what tells them apart."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from operator import itemgetter
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from spotweave.messages import option

from ._layout import Layout
from ._overlap import Features, SpotSample, mixed_patches
from ._setup import Setup
from ._tables import Table, main_table

logger = logging.getLogger(__name__)

_Source = Literal["column", "z", "names", "rows"]

_SAMPLE_SIZE = 12_288
_TILE_SIZE = 384
_BACKGROUND_SIZE = 3072
_BACKGROUND_TILE = 64
_MOSTLY_APART = 0.2  # The largest share of spots whose nearest neighbour is in another group.
_MOST_CANDIDATES = 8  # These two bound the time, however many columns there are.
_MOST_RIMS = 3
_SMALLEST_GROUP = 20  # On average, in the sample.
_NAME_SEPARATOR = re.compile(r"[-_.:# ]")
_FIELD_OF_VIEW = re.compile(r"fov|field|tile", re.IGNORECASE)
_DEPTH = re.compile(r"(.*[_. ])?z([_. ].*)?|.*plane.*", re.IGNORECASE)
_FLAT = 0.02  # No section is thinner than this share of its spots' spacing.


class _Labelling(NamedTuple):
    """One way to label all spots. ``read`` gives the labels of some of the user's rows."""

    source: _Source
    name: str
    read: Callable[[np.ndarray], np.ndarray | pd.api.extensions.ExtensionArray]


class _Grouping(NamedTuple):
    """One way to divide the sampled spots: by a column, by z, by a part of their names, or into runs of rows."""

    source: _Source
    name: str
    groups: np.ndarray

    def within(self, sample: SpotSample) -> "_Grouping":
        """The same grouping, with codes that also tell the sample's slices apart."""
        pairs = self.groups * (sample.slices.max() + 1) + sample.slices
        return self._replace(groups=pd.factorize(pairs)[0])


def check_sections(data: Table, setup: Setup, layout: Layout, read_features: Callable[[np.ndarray], Features]) -> None:
    """Refuse data in which one slice holds several sections on top of each other.

    Parameters
    ----------
    data, setup, layout
        The data, their keys and their spots.
    read_features
        Gives the expression, or an embedding, of some of the user's rows.
    """
    if layout.edges is not None:
        return
    sample = _sample(layout, layout.sample(_SAMPLE_SIZE, _TILE_SIZE), read_features)
    labellings = list(_labellings(data, setup, layout))
    found = _sections_among(labellings, sample)
    # Runs of other lengths show more sections. They come last, or one could outrank the column that names them.
    found = found or _sections_among(_runs_of_rows(data.n_obs, (4, 64)), sample)
    if not found:
        found, sample = _sections_at_rims(labellings, sample, layout, read_features)
    if not found:
        return
    found = _most_telling(found, sample)
    cause = f"Several sections lie on top of each other in obsm[{setup.spatial_key!r}], and would be read as one."
    remedy = _remedy(found, data, setup, sample)
    misplaced = any(grouping.source == "z" or _FIELD_OF_VIEW.search(grouping.name) for grouping in found)
    if setup.one_slice and not misplaced:
        logger.warning("%s %s", cause, remedy)
    elif setup.one_slice or setup.slice_key:
        raise ValueError(f"{cause} {remedy}")
    else:
        raise ValueError(f"{cause} {remedy} If this really is one section, pass {option('slice_key', False)}.")


def _sample(layout: Layout, spots: np.ndarray, read_features: Callable[[np.ndarray], Features]) -> SpotSample:
    rows = layout.order[spots]
    return SpotSample(layout.xy[spots], layout.slices[spots], rows, cache(lambda: read_features(rows)))


def _sections_at_rims(
    labellings: list[_Labelling], sample: SpotSample, layout: Layout, read_features: Callable[[np.ndarray], Features]
) -> tuple[list[_Grouping], SpotSample]:
    """Sections that share too little area to show in an even ``sample``, and a sample in which they do show."""
    # Runs of equal length can cut through rows that are sorted by cell type, so the positions choose the cuts here.
    by_cuts = _Labelling("rows", "", partial(np.searchsorted, sample.row_cuts()))
    labelled = [labelling for labelling in labellings if labelling.source != "rows"]
    apart = _lying_apart([*labelled, by_cuts], sample)
    rims = ((labelling, _where_groups_mix(labelling, layout)) for labelling in apart)
    mixed = ((labelling, rim) for labelling, rim in rims if len(rim) > 0)
    # Likeness is measured from each group's mean. At a rim alone, that mean would take the tissue's pattern with it.
    background = layout.sample(_BACKGROUND_SIZE, _BACKGROUND_TILE)
    for labelling, rim in islice(mixed, _MOST_RIMS):
        at_rim = _sample(layout, np.union1d(rim, background), read_features)
        if any(_overlap_at_rim(grouping, at_rim) for grouping in _groupings([labelling], at_rim)):
            return [grouping for grouping in _groupings(apart, at_rim) if _overlap_at_rim(grouping, at_rim)], at_rim
    return [], sample


def _lying_apart(labellings: list[_Labelling], sample: SpotSample) -> list[_Labelling]:
    """The first few labellings whose groups lie mostly apart: joined files first, then the least mixed."""
    ranked = []
    for labelling in labellings:
        if _DEPTH.fullmatch(labelling.name):  # Planes have tests of their own.
            continue
        for grouping in _groupings([labelling], sample):
            mixing = sample.mixing(grouping.groups)
            if mixing < _MOSTLY_APART:
                rank = (not sample.is_sorted_by(grouping.groups), mixing)
                ranked.append((rank, labelling))
    ranked.sort(key=itemgetter(0))
    return [labelling for _, labelling in ranked[:_MOST_CANDIDATES]]


def _where_groups_mix(labelling: _Labelling, layout: Layout) -> np.ndarray:
    return mixed_patches(len(layout), lambda spots: _codes(labelling, layout.order[spots]))


def _overlap_at_rim(grouping: _Grouping, sample: SpotSample) -> bool:
    """Fields of view overlap at their seams too, so only a break in the expression shows sections here."""
    groups = grouping.groups
    # Much of a thin rim is border, so it mixes less evenly than a wide overlap.
    if not sample.interleaves(groups, share=0.65):
        return False
    collides = sample.collides(groups)
    if not collides and sample.keeps_spots_apart(groups):
        return False
    likeness = sample.likeness(groups)
    # Where like tissue lies on like, the pattern does not break, but the batch effect still parts the sections.
    if likeness.contrast > 3 and sample.is_sorted_by(groups) and sample.piles_up(groups):
        return True
    if not likeness.survives_parting:
        return False
    if collides:
        return likeness.falls_to(0.5)
    # Regions whose cells mingle at a border break the expression too, but they are not files that were joined.
    if not sample.is_sorted_by(groups):
        return False
    return likeness.falls_to(0.3) and (grouping.source != "rows" or likeness.gains_by_parting)


def _sections_among(labellings: Iterable[_Labelling], sample: SpotSample) -> list[_Grouping]:
    return [grouping for grouping in _groupings(labellings, sample) if _are_sections(grouping, sample)]


def _groupings(labellings: Iterable[_Labelling], sample: SpotSample) -> Iterator[_Grouping]:
    """Each way to label the sample that gives several groups of some size."""
    for labelling in labellings:
        try:
            codes = _codes(labelling, sample.rows)
        except TypeError:  # Lists and other objects that cannot be labels
            continue
        if 0 < codes.max() < len(codes) / _SMALLEST_GROUP:
            yield _Grouping(labelling.source, labelling.name, codes).within(sample)


def _codes(labelling: _Labelling, rows: np.ndarray) -> np.ndarray:
    return pd.factorize(labelling.read(rows), use_na_sentinel=False)[0]


def _labellings(data: Table, setup: Setup, layout: Layout) -> Iterator[_Labelling]:
    if layout.xy.shape[1] == 3:
        yield _Labelling("z", "z", lambda rows: layout.xy[layout.rank[rows], 2])
    main = main_table(data, setup.modality)
    for table in [data] if main is data else [data, main]:
        for name, column in table.obs.items():
            # scanpy and spotweave keep the parameters of a clustering under its name.
            is_clustering = isinstance(table.uns.get(name), Mapping) and "params" in table.uns[name]
            # A column that is a view is part of the expression, which must break where it does.
            if not is_clustering and name not in setup.views:
                yield _Labelling("column", str(name), column.values.take)
    yield _Labelling("names", "", lambda rows: _common_parts(data.obs_names[rows]))
    yield from _runs_of_rows(data.n_obs, (2, 16))


def _runs_of_rows(n_rows: int, numbers: Iterable[int]) -> Iterator[_Labelling]:
    for n_runs in numbers:
        yield _Labelling("rows", "", partial(_run_of_each, n_runs, n_rows))


def _run_of_each(n_runs: int, n_rows: int, rows: np.ndarray) -> np.ndarray:
    return rows * n_runs // n_rows


def _common_parts(names: pd.Index) -> np.ndarray:
    """A code for the parts of each name that many spots share, such as the ``1_2`` of ``AAAC-1_2``."""
    parts = pd.DataFrame([_NAME_SEPARATOR.split(str(name)) for name in names])
    common = [column for column in parts if parts[column].nunique() <= len(names) / _SMALLEST_GROUP]
    return parts.groupby(common, dropna=False).ngroup().to_numpy() if common else np.zeros(len(names))


def _are_sections(grouping: _Grouping, sample: SpotSample) -> bool:
    """Weigh the evidence. The less the positions show, the more plainly the expression must."""
    groups = grouping.groups
    if not sample.interleaves(groups):
        return False
    if grouping.source == "column" and _DEPTH.fullmatch(grouping.name):
        # The focal planes of a thick section collide, and differ somewhat.
        return sample.collides(groups) and sample.likeness(groups).falls_to(0.5)
    if grouping.source == "z":
        # The sections of a volume collide when seen from above, and are in order if they are aligned.
        step = np.median(np.diff(np.unique(sample.xy[:, 2])))
        is_flat = step < _FLAT * np.median(sample.spacing)
        return sample.likeness(groups).falls_to(0.85 if is_flat else 0.5)
    collides = sample.collides(groups)
    if not collides and sample.keeps_spots_apart(groups):
        return False
    likeness = sample.likeness(groups)
    is_sorted = sample.is_sorted_by(groups)
    if not collides:
        return likeness.gains_by_parting and likeness.falls_to(0.6 if is_sorted or grouping.source == "names" else 0.3)
    if likeness.falls_to(0.8):
        return True
    # Fields of view record the cells at their seams twice.
    if sample.mixing(groups) < 0.5 and sample.holds_copies(groups):
        return False
    # Files that were joined are separate sections even if they are well aligned. Planes of one section are not joined.
    were_joined = is_sorted and grouping.source != "rows" and sample.xy.shape[1] == 2 and sample.crowds(groups)
    return were_joined and likeness.survives_parting


def _most_telling(found: list[_Grouping], sample: SpotSample) -> list[_Grouping]:
    """The groupings without those that merely go along with the sections, as their regions or conditions do."""
    found = [grouping for grouping in found if sample.is_sorted_by(grouping.groups)] or found
    parted = [replace(sample, slices=grouping.groups) for grouping in found]

    def explains(cause: int, effect: int) -> bool:
        """Whether parting by ``cause`` leaves nothing of ``effect``, while the reverse leaves an overlap."""
        if found[cause].source == "rows":
            return False
        effect_left = found[effect].within(parted[cause])
        cause_left = found[cause].within(parted[effect])
        mixes_more = parted[effect].mixing(cause_left.groups) > parted[cause].mixing(effect_left.groups)
        still_overlaps = mixes_more or parted[effect].interleaves(cause_left.groups)
        return still_overlaps and not _are_sections(effect_left, parted[cause])

    indices = range(len(found))
    kept = [found[effect] for effect in indices if not any(explains(cause, effect) for cause in indices)]
    return kept or found


def _remedy(found: list[_Grouping], data: Table, setup: Setup, sample: SpotSample) -> str:
    sources = {grouping.source for grouping in found}
    names = [grouping.name for grouping in found if grouping.source == "column"]
    by_column = f"store each spot's section in a column of obs, and pass that as {option('slice_key')}"
    if names:
        by_column = f"pass {option('slice_key', names[0])}"
    if "z" in sources:
        return (
            "Their z differs too little to part them. For aligned sections, give z in the unit of x and y; "
            f"otherwise leave z out, and {by_column}."
        )
    if names and _FIELD_OF_VIEW.search(names[0]):
        return (
            f"The positions seem to be local to each field of view in obs[{names[0]!r}]. "
            f"Store the positions on the whole slide in obsm, and name them with {option('spatial_key')}."
        )
    if names and setup.slice_key:
        return (
            f"Within obs[{setup.slice_key!r}], the columns {names} tell them apart. "
            f"Give each section a label of its own, and pass that column as {option('slice_key')}."
        )
    if names:
        return f"The columns {names} of obs tell them apart, so {by_column}."
    if "names" in sources:
        parts = next(grouping.groups for grouping in found if grouping.source == "names")
        examples = data.obs_names[sample.rows[np.unique(parts, return_index=True)[1][:3]]]
        return f"Only the spots' names tell them apart, as in {list(examples)}, so {by_column}."
    return f"They follow each other in the rows, but no column tells them apart, so {by_column}."
