"""From an embedding to domains: arrays in, arrays out."""

from ._batches import batch_shifts
from ._classifier import Classifier
from ._fit import METHODS, Domains, check_request, find_domains
from ._novelty import familiarity, profile_agreement
from ._record import as_labels, check_key, write_domains
from ._smoothing import Smoother

__all__ = [
    "METHODS",
    "Classifier",
    "Domains",
    "Smoother",
    "as_labels",
    "batch_shifts",
    "check_key",
    "check_request",
    "familiarity",
    "find_domains",
    "profile_agreement",
    "write_domains",
]
