"""Training of the neural models: the loop, and mini-batches of spatial tiles."""

from ._fit import count_devices, fit, seeded
from ._tiles import Tiles

__all__ = ["Tiles", "count_devices", "fit", "seeded"]
