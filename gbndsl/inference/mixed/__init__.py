"""Exact inference in conditional linear Gaussian networks, by composing the other two engines."""
