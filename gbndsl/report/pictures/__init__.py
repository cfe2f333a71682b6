"""Drawings, charts and the pages that hold them."""
