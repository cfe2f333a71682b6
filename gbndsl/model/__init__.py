"""Networks as labelled arrays, with evidence, data sets and result records."""

from gbndsl.model.evidence import NO_EVIDENCE, Evidence, Reading
from gbndsl.model.gaussian import GaussianBlock
from gbndsl.model.network import Model
from gbndsl.model.results import Marginals, Moments, Result, Table

__all__ = [
    "NO_EVIDENCE",
    "Evidence",
    "GaussianBlock",
    "Marginals",
    "Model",
    "Moments",
    "Reading",
    "Result",
    "Table",
]
