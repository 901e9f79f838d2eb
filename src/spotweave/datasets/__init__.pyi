from ._public import baristaseq as baristaseq
from ._public import dlpfc as dlpfc
from ._public import merfish as merfish
from ._simulate import simulate as simulate
