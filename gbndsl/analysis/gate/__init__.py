"""Comparing two versions of a model: what changed, what it costs, and whether it may."""
