"""Algorithms on directed graphs held as index arrays. None of them recurses."""

from gbndsl.graph.dag import Dag

__all__ = ["Dag"]
