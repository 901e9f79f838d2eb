"""The closed-form embedding: the directions of expression that vary most across space."""

from ._projection import Projection

__all__ = ["Projection"]
