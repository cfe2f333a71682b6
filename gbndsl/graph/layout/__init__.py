"""Layered drawings of graphs."""
