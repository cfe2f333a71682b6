"""Randomised quasi-Monte Carlo, for the questions that have no exact answer."""
