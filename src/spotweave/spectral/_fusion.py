"""Joining views to an embedding."""

import numpy as np


def fuse(latent, views, layout):
    return np.hstack([latent, *views]) if views else latent
