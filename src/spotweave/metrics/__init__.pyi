from ._agreement import ari, nmi
from ._continuity import chaos, pas
from ._embedding import calinski_harabasz, ilisi, silhouette
