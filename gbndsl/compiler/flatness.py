"""Telling the statements that stand as they are from those that must be expanded first."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gbndsl.model.draft import Part
from gbndsl.syntax import statements as s
from gbndsl.syntax.shortcuts import PlainAttributeRows, PlainRows
from gbndsl.syntax.statements import Document, Number, Statement

_OPEN_INDEX = re.compile(r"@\s*[(*]")
_INDEX_FORMULA = re.compile(r"@\s*\(")


def flat_marks(steps: Sequence[Statement | Part], documents: Iterable[Document]) -> list[bool]:
    """A false alarm, such as `@(` in a comment, costs only time."""
    marks = list(map(_has_only_literals, steps))
    texts = (each.source.text for each in documents)
    if any("@" in text and _OPEN_INDEX.search(text) for text in texts):
        for at, step in enumerate(steps):
            if marks[at] and not isinstance(step, Part):
                pattern = _OPEN_INDEX if isinstance(step, s.Declaration) else _INDEX_FORMULA
                marks[at] = not pattern.search(step.span.text)
    return marks


def has_index_formula(text: str) -> bool:
    return bool(_INDEX_FORMULA.search(text))


def _has_only_literals(step: Statement | Part) -> bool:
    """Formulas in evidence, scenarios and questions are left to their binders."""
    if type(step) is s.Arc:
        if step.coefficient is not None:
            return type(step.coefficient) is Number
        return type(step.rows) is PlainRows or not any(row.entries.formulas for row in step.rows)
    if type(step) is s.GaussianNode:
        for attribute in step.attributes:
            if type(attribute.value) is not Number:
                return False
        if not step.rows or type(step.rows) is PlainAttributeRows:
            return True
        return all(type(each.value) is Number for row in step.rows for each in row.attributes)
    if type(step) is s.DiscreteNode:
        rows = step.rows
        return type(rows) is PlainRows or not any(row.entries.formulas for row in rows or ())
    if type(step) is s.NoisyNode:
        return not any(link.entries.formulas for link in step.links)
    return not isinstance(step, s.Let | s.Loop | s.FormulaNode | s.Correlate)
