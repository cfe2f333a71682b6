"""Networks as labelled arrays, with evidence, data sets and result records."""

from gbndsl.model.evidence import NO_EVIDENCE, Evidence, Reading
from gbndsl.model.gaussian import GaussianModel
from gbndsl.model.nodes import Model
from gbndsl.model.results import Marginals, Moments, Result, Table

__all__ = [
    "NO_EVIDENCE",
    "Evidence",
    "GaussianModel",
    "Marginals",
    "Model",
    "Moments",
    "Reading",
    "Result",
    "Table",
]
