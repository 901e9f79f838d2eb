from ._agreement import ari as ari
from ._agreement import nmi as nmi
from ._continuity import chaos as chaos
from ._continuity import pas as pas
from ._embedding import calinski_harabasz as calinski_harabasz
from ._embedding import ilisi as ilisi
from ._embedding import silhouette as silhouette
