from ._base import DomainModel as DomainModel
from ._base import load as load
from ._deconvolution import Deconvolution as Deconvolution
from ._dmgcn import DMGCN as DMGCN
from ._names import MODELS as MODELS
from ._names import model_class as model_class
from ._spectral import Spectral as Spectral
from ._sthgcl import STHGCL as STHGCL
