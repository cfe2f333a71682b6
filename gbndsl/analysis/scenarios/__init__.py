"""Edits to a network, each of which yields an edited model."""
