from . import comparison, datasets, graph, metrics, model, pl, tl
from .io import read as read
from .reporting import report as report
from .tl import export as export

__version__: str
