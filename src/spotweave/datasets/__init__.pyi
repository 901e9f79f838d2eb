from ._simulate import simulate
