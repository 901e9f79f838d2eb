from . import comparison, datasets, metrics, model, pl, tl
from .io import read
from ._report import report

__version__: str
