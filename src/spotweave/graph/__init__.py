"""Graphs over spots: spatial neighbours, neighbours in a feature space, and their communities."""

from ._anchors import canonical_correlation, interleaved, mutual_neighbors, slice_pairs
from ._diffusion import diffuse, oriented_operator, principal_axes
from ._features import communities, nearest_neighbors, neighbor_graph
from ._spatial import edge_lengths, local_graph, mean_operator, spatial_graph, subgraph, with_halo

__all__ = [
    "canonical_correlation",
    "communities",
    "diffuse",
    "edge_lengths",
    "interleaved",
    "local_graph",
    "mean_operator",
    "mutual_neighbors",
    "nearest_neighbors",
    "neighbor_graph",
    "oriented_operator",
    "principal_axes",
    "slice_pairs",
    "spatial_graph",
    "subgraph",
    "with_halo",
]
