"""Places in text, and mistakes as data."""

from gbndsl.diagnostics.records import (
    Diagnostic,
    Label,
    SourceText,
    Span,
    distinct,
    errors_among,
    whole_file,
)
from gbndsl.diagnostics.render import GbnError, ImpossibleEvidence, printable, render_diagnostic
from gbndsl.diagnostics.suggest import Suggester, nearest_name, suggest

__all__ = [
    "Diagnostic",
    "GbnError",
    "ImpossibleEvidence",
    "Label",
    "SourceText",
    "Span",
    "Suggester",
    "distinct",
    "errors_among",
    "nearest_name",
    "printable",
    "render_diagnostic",
    "suggest",
    "whole_file",
]
