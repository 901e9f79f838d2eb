"""Plots of domains and their analyses. Each returns its axes, and takes ``ax`` and ``save``."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
