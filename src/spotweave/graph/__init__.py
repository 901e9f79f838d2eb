"""Graphs over spots: spatial neighbours, neighbours in a feature space, and their communities."""

from ._anchors import canonical_correlation, interleaved, mutual_neighbors, slice_pairs
from ._features import communities, nearest_neighbors, neighbor_graph
from ._spatial import edge_lengths, mean_operator, spatial_graph

__all__ = [
    "canonical_correlation",
    "communities",
    "edge_lengths",
    "interleaved",
    "mean_operator",
    "mutual_neighbors",
    "nearest_neighbors",
    "neighbor_graph",
    "slice_pairs",
    "spatial_graph",
]
