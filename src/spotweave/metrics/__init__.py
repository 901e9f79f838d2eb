"""Scores for a set of domains or an embedding: arrays or ``obs`` columns in, one number out."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
