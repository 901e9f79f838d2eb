from ._base import DomainModel, load
from ._spectral import Spectral
