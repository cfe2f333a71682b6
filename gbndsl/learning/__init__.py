"""Fitting numbers and searching for graphs, from tables of data."""
