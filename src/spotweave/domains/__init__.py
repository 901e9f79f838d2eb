"""From an embedding to domains: arrays in, arrays out."""

from ._fit import METHODS, Classifier, Domains, assign_domains, check_request, fit_domains

__all__ = ["METHODS", "Classifier", "Domains", "assign_domains", "check_request", "fit_domains"]
