from ._base import DomainModel, load
from ._dmgcn import DMGCN
from ._spectral import Spectral
from ._sthgcl import STHGCL
