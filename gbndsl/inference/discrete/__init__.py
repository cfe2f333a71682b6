"""Exact inference in networks of probability tables."""
