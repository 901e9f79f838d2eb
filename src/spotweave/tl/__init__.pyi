from ._composition import Composition, composition
from ._domains import cluster, domains
from ._enrich import enrich
from ._hierarchy import hierarchy
from ._markers import markers
from ._relabel import relabel
from ._spatial_genes import spatial_genes
from ._trajectory import trajectory
