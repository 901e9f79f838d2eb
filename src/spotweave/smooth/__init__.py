"""The third stage: averaging each spot's vector with those around it."""

from ._anisotropic import anisotropic_weights
from ._settings import SmoothingSettings
from ._smoother import Smoothed, Smoother

__all__ = ["Smoothed", "Smoother", "SmoothingSettings", "anisotropic_weights"]
