from ._domains import cluster, domains
