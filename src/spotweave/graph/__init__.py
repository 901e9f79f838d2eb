"""Graphs over spots: spatial neighbours, neighbours in a feature space, and their communities."""

from ._features import communities, nearest_neighbors, neighbor_graph
from ._spatial import edge_lengths, mean_operator, spatial_graph

__all__ = ["communities", "edge_lengths", "mean_operator", "nearest_neighbors", "neighbor_graph", "spatial_graph"]
