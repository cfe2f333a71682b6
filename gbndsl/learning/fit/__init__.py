"""Estimating the numbers of a given structure."""
