"""Places in text, and mistakes as data."""

from gbndsl.diagnostics.records import Diagnostic, Label, SourceText, Span, distinct
from gbndsl.diagnostics.render import GbnError, ImpossibleEvidence, printable, render_diagnostic
from gbndsl.diagnostics.suggest import Suggester, suggest

__all__ = [
    "Diagnostic",
    "GbnError",
    "ImpossibleEvidence",
    "Label",
    "SourceText",
    "Span",
    "Suggester",
    "distinct",
    "printable",
    "render_diagnostic",
    "suggest",
]
