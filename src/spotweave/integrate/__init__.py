"""The second stage: removing the differences between batches."""

from ._integrated import Integrated
from ._integration import Integration
from ._novelty import profile_agreement
from ._settings import IntegrationSettings
from ._shifts import Shifts

__all__ = ["Integrated", "Integration", "IntegrationSettings", "Shifts", "profile_agreement"]
