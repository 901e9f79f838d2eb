"""A column of domain labels, with the settings that were recorded beside it."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, Literal

import numpy as np

from spotweave.data import (
    Container,
    Expression,
    Setup,
    Table,
    crossed,
    main_modality,
    main_table,
    resolve_table,
    slices_and_positions,
)
from spotweave.messages import option

from ._colors import read_colors
from ._columns import read_column
from ._result import recorded_params

_EMBEDDINGS = ("X_spectral", "X_sthgcl", "X_dmgcn", "X_pca")
_FEWEST_SAMPLED = 200


class Recorded:
    """A table, and the defaults for analysing it: those recorded with the labels in ``obs[key]``, if any."""

    def __init__(self, data: Container, key: str | None, table_key: str | None = None) -> None:
        self.table = resolve_table(data, table_key)
        self.params = recorded_params(self.table, key)

    def modality(self, given: str | None = None) -> str | None:
        """A MuData's modality of expression: the given one, the recorded one, "rna" or the first."""
        usual = main_modality(self.table) if hasattr(self.table, "mod") else None
        return given or self.params.get("modality") or usual

    def slice_key(self, given: str | Literal[False] | None = None) -> str | None:
        """The column of slices: the given one, the recorded one, or a detected one where nothing is recorded."""
        return self.setup(given).slice_key

    def setup(self, slice_key: str | Literal[False] | None = None, spatial_key: str | None = None) -> Setup:
        """Where the slices and the coordinates are: as given, as recorded, or as detected where nothing is recorded."""
        if slice_key is None and self.params:
            slice_key = self.params.get("slice_key", False)
        spatial_key = spatial_key or self.params.get("spatial_key", "spatial")
        main = main_table(self.table, self.modality())
        slices, positions = slices_and_positions(self.table, main, slice_key, spatial_key)
        return Setup(slice_key=slices, spatial_key=positions, modality=self.modality())

    def expression(
        self,
        layer: str | None = None,
        modality: str | None = None,
        scale: str | None = None,
        *,
        slice_key: str | Literal[False] | None = None,
    ) -> Expression:
        """The measured expression, from the given layer or the recorded one; ``layer="X"`` asks for ``X``.

        ``slice_key`` names slices that may differ in their gene panels, beside the recorded slices and batches.
        """
        adata = main_table(self.table, self.modality(modality))
        if layer is None and modality is None:
            layer = self.params.get("layer") or None
        if scale not in (None, "counts", "log"):
            raise ValueError(f"expression must be 'counts' or 'log', not {scale!r}.")
        layer = None if layer == "X" and layer not in adata.layers else layer
        groups = self._panel_groups(adata, slice_key)
        # The recorded scale is not trusted: users often normalise X in place after finding domains.
        expression = Expression.from_anndata(
            adata, layer, scale=scale, expected=self.params.get("expression"), groups=groups
        )
        if expression.scale == "scaled":
            raise ValueError(
                f"{expression.where} holds scaled values, and this needs measured counts or their logs. "
                f"{expression.remedy}."
            )
        return expression

    def _panel_groups(self, adata: Table, slice_key: str | Literal[False] | None) -> np.ndarray:
        """A code for each row of ``adata``, within which all spots have one gene panel."""
        keys = [slice_key or None, self.params.get("slice_key"), self.params.get("batch_key")]
        if not slice_key and not self.params:
            # Columns that disagree about the slices are reported by the analyses that need slices.
            with suppress(ValueError):
                keys.append(self.slice_key())
        groups = np.zeros(adata.n_obs, np.int32)
        for key in filter(None, keys):
            with suppress(KeyError):
                holder = self.table if adata.n_obs == self.table.n_obs else adata
                # A missing label has the code -1.
                groups = crossed(groups, read_column(holder, key).codes.astype(int) + 1)
        return groups

    def embedding_key(self, given: str | None = None) -> str:
        """The key of the embedding: the given one, the recorded one, or the first usual one that is present."""
        key = given or self.params.get("use_rep") or next((k for k in _EMBEDDINGS if k in self.table.obsm), "X_pca")
        if key not in self.table.obsm:
            raise KeyError(
                f"There is no embedding {key!r} in obsm, which holds {list(self.table.obsm)}. "
                "Run sw.tl.domains first, or name one with use_rep=."
            )
        return key


class Labels(Recorded):
    """The labels in ``obs[key]``, whoever wrote them, and the results that are kept about them."""

    def __init__(self, data: Container, key: str, table_key: str | None = None) -> None:
        super().__init__(data, key, table_key)
        if key not in self.table.obs:
            raise KeyError(
                f"obs has no column {key!r}. Run sw.tl.domains first, or name your labels with {option('key')}."
            )
        self.key = key
        self.values = read_column(self.table, key).remove_unused_categories()
        self.names = list(self.values.categories)

    def require_several(self) -> None:
        """Raise unless there are domains to compare."""
        if len(self.names) < 2:
            raise ValueError(f"obs[{self.key!r}] holds {len(self.names)} domain(s), and this needs at least two.")

    def colors(self) -> dict[str, str]:
        """The colour of each domain that has spots."""
        colors = read_colors(self.table, self.key)
        return {name: colors[name] for name in self.names}

    def sample(self, max_spots: int | None, seed: int) -> np.ndarray:
        """Sorted rows of about `max_spots` labelled spots, at one rate, raised for domains that would have too few."""
        if max_spots is not None and max_spots < 1:
            raise ValueError(f"max_spots must be positive, or None for all spots, not {max_spots}.")
        rows = np.flatnonzero(self.values.codes >= 0)
        if max_spots is None or len(rows) <= max_spots:
            return rows
        codes = self.values.codes[rows]
        rates = np.maximum(max_spots / len(rows), _FEWEST_SAMPLED / np.bincount(codes))
        return rows[np.random.default_rng(seed).random(len(rows)) < rates[codes]]

    def sample_embedding(self, use_rep: str, max_spots: int | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of :meth:`sample` and their place in ``obsm[use_rep]``."""
        rows = self.sample(max_spots, seed)
        points = np.asarray(self.table.obsm[use_rep])[rows]
        if not np.isfinite(points).all():
            raise ValueError(f"obsm[{use_rep!r}] holds NaN or infinite values. Name another embedding with use_rep=.")
        return rows, points

    def store(self, name: str, result: dict[str, Any], *, scanpy_key: str | None = None) -> None:
        """Keep a result in ``uns["<key>_<name>"]``, and under `scanpy_key` unless that is about other labels."""
        result["labels_checksum"] = self._checksum()
        self.table.uns[f"{self.key}_{name}"] = result
        if scanpy_key and (scanpy_key not in self.table.uns or self.is_subject_of(self.table.uns[scanpy_key])):
            self.table.uns[scanpy_key] = deepcopy(result)

    def stored(self, name: str) -> dict[str, Any] | None:
        """The kept result, unless the labels have changed since."""
        result = self.table.uns.get(f"{self.key}_{name}")
        return result if isinstance(result, dict) and result.get("labels_checksum") == self._checksum() else None

    def result(self, name: str, tool: Callable[[Table, str], object]) -> dict[str, Any]:
        """The kept result, after running `tool` with its defaults if there is none for these labels."""
        if self.stored(name) is None:
            tool(self.table, self.key)
        return self.table.uns[f"{self.key}_{name}"]

    def is_subject_of(self, result: object) -> bool:
        """Whether a scanpy result (ranked genes, PAGA or a dendrogram) is about this column."""
        if not isinstance(result, Mapping):
            return False
        subject = result.get("groups", result.get("groupby", result.get("params", {}).get("groupby")))
        return np.ravel(subject).tolist() == [self.key]

    def _checksum(self) -> int:
        return zlib.crc32(self.values.codes.astype("<i4").tobytes() + "\n".join(self.names).encode())
