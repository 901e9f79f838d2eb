"""Domains as shapes: patches, outlines, distances to borders, and the spots within drawn shapes."""

import lazy_loader

# Maps need only the sections, and should not wait for shapely.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
