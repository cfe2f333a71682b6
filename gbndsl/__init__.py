"""Bayesian networks as code."""
