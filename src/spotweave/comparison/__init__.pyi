from ._compare import compare, domain_labels
from ._nonspatial import harmony, leiden
from ._stagate import stagate, staligner
from ._statistics import paired_tests, rank_table
