from ._compare import compare as compare
from ._compare import domain_labels as domain_labels
from ._nonspatial import harmony as harmony
from ._nonspatial import leiden as leiden
from ._stagate import stagate as stagate
from ._stagate import staligner as staligner
from ._statistics import paired_tests as paired_tests
from ._statistics import rank_table as rank_table
