from ._analyses import composition, hierarchy, markers
from ._comparison import comparison
from ._fit import history, n_domains
from ._tissue import confidence, denoised, domains
from ._umap import integration, trajectory
