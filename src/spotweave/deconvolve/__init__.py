"""The cell types of each spot, from a single-cell reference."""

from ._cells import Cells
from ._fit import Deconvolver, Estimate
from ._learning import learn_profiles
from ._mapping import domain_probabilities
from ._settings import DeconvolutionSettings
from ._surroundings import SOURCES
from ._tissue import read_tissue

__all__ = [
    "SOURCES",
    "Cells",
    "DeconvolutionSettings",
    "Deconvolver",
    "Estimate",
    "domain_probabilities",
    "learn_profiles",
    "read_tissue",
]
