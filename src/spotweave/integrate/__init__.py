"""The second stage: removing the differences between batches."""

from ._integrated import Integrated
from ._integration import Integration
from ._novelty import profile_agreement
from ._pieces import find_pieces
from ._settings import IntegrationSettings
from ._shifts import Shifts

__all__ = ["Integrated", "Integration", "IntegrationSettings", "Shifts", "find_pieces", "profile_agreement"]
