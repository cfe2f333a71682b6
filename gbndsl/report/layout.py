"""What a reader is shown of each result."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Literal, NamedTuple

from gbndsl.core.diagnostics import printable
from gbndsl.core.names import counted
from gbndsl.model import Result, Table
from gbndsl.model.results import Outcome, marginals_table
from gbndsl.report.blocks import Block, Heading, Sentence, grid_of, show_number, show_value


class RowLimits(NamedTuple):
    """How much of a long table to show. Ranked tables lose little by being cut early."""

    listed: int | None = 200
    ranked: int | None = 30
    shares: int | None = 10


USUAL_ROWS = RowLimits()
ALL_ROWS = RowLimits(None, None, None)
_ROWS_UNDER_A_FAILURE = 25  # a longer grid would bury the note that names its worst point
_RANKINGS = ("rank_arcs", "sensitivity", "tolerance", "tune", "information")


def row_limits(show_all: bool) -> RowLimits:
    return ALL_ROWS if show_all else USUAL_ROWS


def outcome_blocks(outcome: Outcome, limits: RowLimits = USUAL_ROWS) -> Iterator[Block]:
    for file in outcome.files:
        if len(outcome.files) > 1 and file.results:
            yield Heading(printable(file.path), level=1)
        for result in file.results:
            yield from result_blocks(result, limits)
    if summary := assertion_summary(outcome.results):
        yield Heading(summary, "pass" if outcome.passed else "fail", level=1)
    elif outcome.files and not outcome.results and outcome.passed:
        yield Heading(f"No mistakes in {counted(len(outcome.files), 'file')}.", "pass", level=1)


def result_blocks(result: Result, limits: RowLimits = USUAL_ROWS) -> Iterator[Block]:
    failed = result.passed is False
    is_in_a_file = result.span is not None and not result.span.source.path.startswith("<")
    place = result.span.place if failed and is_in_a_file and result.span else ""
    yield Heading(headline(result), status_of(result), place=printable(place))
    if result.passed is not True:  # an assertion that holds needs no working shown
        yield from _tables(result, limits)
    if result.passed is not True or result.axes:
        yield from (Sentence(printable(note)) for note in result.notes)


def status_of(result: Result) -> Literal["", "pass", "fail", "skip"]:
    if result.skipped:
        return "skip"
    return "" if result.passed is None else "pass" if result.passed else "fail"


def headline(result: Result) -> str:
    expression = printable(result.expression)
    if result.skipped and not result.notes:
        return f"{expression}  (compares two versions: see gbnc diff)"
    if result.value is None:
        return expression
    value = f"{_distinct_from_limit(result)} {result.unit}".rstrip()
    if result.passed is None:
        return f"{expression} = {value}"
    return expression if isinstance(result.value, bool) else f"{expression}  (is {value})"


def assertion_summary(results: list[Result]) -> str:
    statuses: list[str] = list(filter(None, map(status_of, results)))
    if not statuses:
        return ""
    words: dict[str, str] = {"fail": "failed", "pass": "held", "skip": "skipped"}
    parts = [f"{statuses.count(key):,} {word}" for key, word in words.items() if key in statuses]
    return f"{counted(len(statuses), 'assertion')}: {', '.join(parts)}"


def shares_table(by_node: Mapping[str, float], total: float, most: int | None = None) -> Table:
    names = list(islice(by_node, most))
    shares = [by_node[name] for name in names]
    columns: dict[str, list[Any]] = {"node": names, "share": shares}
    if 0 < total < math.inf and all(share >= 0 for share in by_node.values()):
        columns["%"] = [round(100 * share / total, 1) for share in shares]
    return Table(columns)


def main_table(result: Result) -> Table:
    """The one table that stands for a result in a data frame."""
    if result.nodes is not None:
        return marginals_table(result.nodes)
    if result.rows is not None:
        return result.rows
    if result.assignment:
        return _assignment_table(result.assignment)
    if result.by_node:
        return shares_table(result.by_node, math.inf)
    return Table({"expression": [result.expression], "value": [result.value]})


def _tables(result: Result, limits: RowLimits) -> Iterator[Block]:
    if result.nodes:
        table = marginals_table(result.nodes, limits.listed)
        names = table.columns["node"]
        table.columns["node"] = [
            "" if row and name == names[row - 1] else name for row, name in enumerate(names)
        ]
        hidden = max(0, len(result.nodes) - (limits.listed or len(result.nodes)))
        yield grid_of(table, None)._replace(omitted=hidden)
    if result.assignment:
        yield grid_of(_assignment_table(result.assignment), limits.listed)
    if result.by_node:
        shares = shares_table(result.by_node, float(result.value or 0), limits.shares)
        yield grid_of(shares, None, len(result.by_node))
    if result.rows and not (result.passed is False and len(result.rows) > _ROWS_UNDER_A_FAILURE):
        ranked = result.function in _RANKINGS
        yield grid_of(result.rows, limits.ranked if ranked else limits.listed)
    yield from (grid_of(table, limits.listed) for table in result.tables.values() if table)


def _assignment_table(assignment: Mapping[str, str]) -> Table:
    return Table({"node": list(assignment), "state": list(assignment.values())})


def _distinct_from_limit(result: Result) -> str:
    """A failure must not print as equal to its limit when it is not."""
    value, limit = result.value, result.limit
    if result.passed is False and limit is not None and value is not None and value != limit:
        for digits in (6, 9, 12, 17):
            if show_number(value, digits) != show_number(limit, digits):
                return show_number(value, digits)
        return repr(value)
    return show_value(value)
