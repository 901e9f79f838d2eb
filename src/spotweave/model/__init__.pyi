from ._spectral import Spectral
