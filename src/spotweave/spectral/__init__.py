"""The closed-form embedding: the directions of expression that vary most across space."""

from ._fusion import View
from ._posterior import posterior_rates, rate_predictors
from ._projection import Projection
from ._rates import Rates

__all__ = ["Projection", "Rates", "View", "posterior_rates", "rate_predictors"]
