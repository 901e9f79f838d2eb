"""The data of the map that zooms. ``script/data.js`` unpacks them."""

import base64
import json
import zlib

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex

from spotweave.partition import Hints
from spotweave.result import choose_colors

from ._hints import SAMPLE_SIZE, earlier_hints, typical_rows
from ._maps import Panel
from ._sections import SHADES, Content, Sections
from ._unsure import Area, unsure_areas

MOST_SPOTS = 2_000_000
_MOST_NAMED = 200_000
_STEPS_ACROSS = 2**16 - 1
_NO_CONFIDENCE = 255
_N_SPARE_COLORS = 28


def viewer(sections: Sections, panels: list[Panel]) -> Content:
    """All that the script needs, as values that JSON can hold. Lengths on a map are in that map's steps."""
    domains = sections.labels.values.codes
    hints = earlier_hints(sections.labels)
    is_hinted = hints.codes >= 0
    classes = _classes(sections, hints)
    # The classes begin with the domains, and are numbered from 1, so that 0 means none.
    class_of_hint = np.append(pd.Index(list(classes)).get_indexer(hints.names) + 1, 0)

    is_typical = np.zeros(len(domains), bool)
    is_typical[typical_rows(panels, domains, sections.confidence)] = True
    areas = []
    percent = np.full(len(domains), _NO_CONFIDENCE)
    if sections.confidence is not None:
        areas = unsure_areas(panels, domains, np.where(is_hinted, np.nan, sections.confidence))
        percent = np.nan_to_num(100 * sections.confidence.clip(0, 1), nan=_NO_CONFIDENCE)

    is_held = _held(is_hinted) | is_typical
    rows_of_panels = [panel.rows[is_held[panel.rows]] for panel in panels]
    rows = np.concatenate(rows_of_panels)
    steps = np.concatenate([_in_steps(panel.xy[is_held[panel.rows]], panel) for panel in panels]).round()
    return {
        "n_held": len(rows),
        "maps": [_map(panel, len(held)) for panel, held in zip(panels, rows_of_panels, strict=True)],
        "classes": [{"name": name, "color": color} for name, color in classes.items()],
        "n_domains": len(sections.colors),
        "sample_size": SAMPLE_SIZE,
        "spare_colors": [to_hex(color) for color in choose_colors(list(map(str, range(_N_SPARE_COLORS)))).values()],
        "shades": SHADES,
        "marks": [_mark(area, panels[area.panel], domains) for area in areas],
        "names": _names(sections),
        "spots": {
            "row_step": _packed(np.diff(rows, prepend=0), "<i4"),
            "x": _packed(steps[:, 0], "<u2"),
            "y": _packed(steps[:, 1], "<u2"),
            "domain": _packed(domains[rows].astype(int) + 1, "<u2"),
            "hint": _packed(class_of_hint[hints.codes[rows]], "<u2"),
            "confidence": _packed(percent[rows], "u1"),
            "is_typical": _packed(is_typical[rows], "u1"),
        },
    }


def _classes(sections: Sections, hints: Hints) -> dict[str, str]:
    """The colour of each domain, and then of each hint whose name no domain has."""
    colors = choose_colors(hints.names, hints.colors or ())
    return sections.colors | {name: to_hex(color) for name, color in colors.items() if name not in sections.colors}


def _held(is_hinted: np.ndarray) -> np.ndarray:
    """Which spots the page holds: all, or a random sample of which the hinted ones may take up half."""
    if len(is_hinted) <= MOST_SPOTS:
        return np.ones(len(is_hinted), bool)
    n_hinted = int(is_hinted.sum())
    room_for_hinted = max(MOST_SPOTS / 2, MOST_SPOTS * n_hinted / len(is_hinted))
    hinted_rate = min(1, room_for_hinted / max(n_hinted, 1))
    other_rate = (MOST_SPOTS - hinted_rate * n_hinted) / max(len(is_hinted) - n_hinted, 1)
    return np.random.default_rng(0).random(len(is_hinted)) < np.where(is_hinted, hinted_rate, other_rate)


def _map(panel: Panel, n_held: int) -> Content:
    # A sample of the spots lies farther apart.
    spacing = panel.spacing * np.sqrt(len(panel.rows) / max(n_held, 1))
    return {
        "title": panel.title,
        "slice": panel.slice_name,
        "n_held": n_held,
        "corner": panel.corner.tolist(),
        "step": _step(panel),
        "frame": _in_steps(panel.frame, panel).ravel().tolist(),
        "spacing": spacing / _step(panel),
    }


def _mark(area: Area, panel: Panel, domains: np.ndarray) -> Content:
    x, y = _in_steps(np.array(area.place), panel)
    return {
        "map": area.panel,
        "x": x,
        "y": y,
        "radius": area.radius / _step(panel),
        "domain": int(domains[area.row]) + 1,
        "n_spots": area.n_spots,
    }


def _names(sections: Sections) -> str | None:
    """The spots' names, unless they are too many for a page or do not tell the spots of a slice apart."""
    names = sections.adata.obs_names
    if len(names) > _MOST_NAMED or pd.MultiIndex.from_arrays([names, sections.slices.codes]).has_duplicates:
        return None
    return _deflated(json.dumps(list(map(str, names))).encode())


def _step(panel: Panel) -> float:
    return panel.extent / _STEPS_ACROSS


def _in_steps(xy: np.ndarray, panel: Panel) -> np.ndarray:
    return (xy - panel.corner) / _step(panel)


def _packed(values: np.ndarray, dtype: str) -> str:
    return _deflated(values.astype(dtype).tobytes())


def _deflated(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()
