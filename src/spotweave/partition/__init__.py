"""The fourth stage: dividing an embedded tissue into domains."""

from ._assessment import Assessment
from ._classifier import Classifier
from ._ensemble import EnsembleSettings
from ._guidance_settings import GuidanceSettings
from ._hints import Hints
from ._partition import METHODS, Partition, Request
from ._settings import RefinementSettings
from ._tissue import Domains, EmbeddedTissue

__all__ = [
    "METHODS",
    "Assessment",
    "Classifier",
    "Domains",
    "EmbeddedTissue",
    "EnsembleSettings",
    "GuidanceSettings",
    "Hints",
    "Partition",
    "RefinementSettings",
    "Request",
]
