"""Exact inference on networks of probability tables."""
