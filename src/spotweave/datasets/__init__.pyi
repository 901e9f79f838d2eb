from ._public import baristaseq, dlpfc, merfish
from ._simulate import simulate
