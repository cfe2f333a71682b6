"""Exact inference in linear Gaussian networks."""
