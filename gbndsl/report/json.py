"""Results as JSON, at full precision."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gbndsl.core.diagnostics import Diagnostic, Span
from gbndsl.model import Result, Table
from gbndsl.model.results import Outcome

_OPTIONAL_FIELDS = ("value", "nodes", "by_node", "assignment", "rows", "passed", "limit")
_FIELDS_IF_SET = ("unit", "axes", "notes", "skipped")


def render_json(record: Mapping[str, Any]) -> str:
    return json.dumps(plain(record), allow_nan=False)


def outcome_record(outcome: Outcome) -> dict[str, Any]:
    return {
        "passed": outcome.passed,
        "results": [
            result_record(result) | {"file": file.path}
            for file in outcome.files
            for result in file.results
        ],
        "diagnostics": list(map(diagnostic_record, outcome.diagnostics)),
    }


def result_record(result: Result) -> dict[str, Any]:
    fields = result._asdict()
    return {
        "expression": result.expression,
        **{key: fields[key] for key in _OPTIONAL_FIELDS if fields[key] is not None},
        **{key: fields[key] for key in _FIELDS_IF_SET if fields[key]},
        **result.tables,
        **result.facts,
        **({"line": result.span.line} if result.span and result.span.source.text else {}),
    }


def diagnostic_record(diagnostic: Diagnostic) -> dict[str, Any]:
    return {
        "severity": diagnostic.severity,
        "message": diagnostic.message,
        **place_record(diagnostic.span),
        "hint": diagnostic.hint,
        "related": [
            {"message": label.message, **place_record(label.span)} for label in diagnostic.related
        ],
    }


def place_record(span: Span | None) -> dict[str, Any]:
    return {"file": span.source.path, "line": span.line, "column": span.column} if span else {}


def plain(value: Any) -> Any:
    """Lists, dictionaries and scalars. Infinity is "inf"; an empty cell of a column is null."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None if math.isnan(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        finite = value.dtype.kind in "iub" or (value.dtype.kind == "f" and np.isfinite(value).all())
        return value.tolist() if finite else plain(value.tolist())
    if isinstance(value, Table):
        return list(Table({key: plain(column) for key, column in value.columns.items()}))
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, Iterable):
        return list(map(plain, value))
    raise TypeError(f"{type(value).__name__} has no JSON form")
