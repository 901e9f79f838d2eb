from . import comparison, datasets, metrics, model, pl, tl
from ._report import report as report
from .io import read as read

__version__: str
