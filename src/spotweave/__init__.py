"""Spatial domains for spatial transcriptomics, on one slice or many unaligned ones."""

from importlib.metadata import version

import lazy_loader

__version__ = version("spotweave")

# torch, scanpy and squidpy take seconds to import, so each name loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
