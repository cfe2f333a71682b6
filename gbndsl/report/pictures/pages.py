"""The pages of `gbnc report` and `gbnc diff`. Each holds all it needs, and fetches nothing."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gbndsl import __version__
from gbndsl.analysis.gate.records import FileVerdict, Verdict
from gbndsl.analysis.queries.rankings import ranked
from gbndsl.core.diagnostics import Diagnostic, render_diagnostic
from gbndsl.core.names import and_more, counted
from gbndsl.model import Result, Table
from gbndsl.model.network import kind_in_words
from gbndsl.model.results import Column
from gbndsl.report.blocks import Block, Heading, grid_of
from gbndsl.report.html import element, render_result
from gbndsl.report.layout import (
    USUAL_ROWS,
    RowLimits,
    assertion_summary,
    row_limits,
    shares_table,
)
from gbndsl.report.markup import as_text, joined, tag
from gbndsl.report.pictures.bars import swatch
from gbndsl.report.pictures.panels import AFTER, BEFORE, MOST_EVIDENCE, MOST_SCENARIOS, panels_of
from gbndsl.report.pictures.scene import Framing, Remark, frame_of, overlaid, scene_of, sketch_of
from gbndsl.report.pictures.style import short_number
from gbndsl.report.pictures.svg import render_svg
from gbndsl.report.pictures.views import Attempts, Reply, ReportAnswers, arc_costs
from gbndsl.report.verdict import closing_line, same_changes, verdict_blocks

_UNASKED_ROWS = USUAL_ROWS._replace(ranked=12)
_SHARES_NAMED = 3
_MOST_PICTURES = 24
_MOST_SEEDS = 24


def render_page(template: str, diagnostics: Iterable[Diagnostic], **context: Any) -> str:
    style, script = _asset("page.css"), _asset("page.js")
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    problems = [(each.severity, render_diagnostic(each)) for each in diagnostics]
    assets = {"style": style, "script": script, "policy": Markup(policy), "version": __version__}
    return _environment().get_template(template).render(assets, problems=problems, **context)


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("gbndsl.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: as_text(value) if isinstance(value, str) else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _asset(name: str) -> Markup:
    return Markup(_environment().get_template(name).render())


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render_model_page(answers: ReportAnswers) -> str:
    program, model = answers.program, answers.program.model
    drawn = islice(answers.scenarios.items(), MOST_SCENARIOS)
    panels = panels_of(program, answers.viewer, answers.given, {n: _shown(r) for n, r in drawn})
    assertions = [each for each in answers.asked if each.question.assertion]
    assertions.sort(key=lambda each: each.result is not None and each.result.passed is not False)
    sizes = f"{counted(len(model), 'node')} and {counted(model.dag.arc_count, 'arc')}"
    kind, outcome = kind_in_words(model), answers.outcome
    return render_page(
        "report.html",
        outcome.diagnostics,
        title=answers.viewer.title,
        subtitle=f"{os.path.basename(program.path)}: a {kind} network of {sizes}",
        has_moments=len(model.gaussian) > 0,
        has_states=len(model.discrete) > 0,
        status=outcome.exit_status,
        summary=assertion_summary(outcome.results).partition(": ")[2],
        assertions=list(map(_shown, assertions)),
        panels=panels,
        swatches=(swatch(BEFORE), swatch(AFTER)),
        undrawn=max(0, len(program.evidence) - MOST_EVIDENCE)
        + max(0, len(program.scenarios) - MOST_SCENARIOS),
        scenarios=_scenario_table(answers.scenarios),
        queries=[_shown(each) for each in answers.asked if not each.question.assertion],
        analyses=[_shown(each, _UNASKED_ROWS) for each in answers.analyses],
        arcs=_arc_table(answers),
    )


def _shown(reply: Reply, limits: RowLimits = USUAL_ROWS) -> Markup:
    if reply.result is not None:
        return render_result(reply.result, reply.question.assertion, limits)
    badge = tag("span", "ERROR", class_="status fail")
    heading = tag("p", badge, " ", tag("strong", reply.question.text), class_="answer")
    why = tag("p", f"This could not be computed: {reply.failure}.")
    return tag("div", heading, why, class_="result")


def _arc_table(answers: ReportAnswers) -> Markup | None:
    costs, model = answers.viewer.costs, answers.program.model
    if costs is None or any(each.question.text == "rank_arcs()" for each in answers.asked):
        return None
    top = ranked(-costs.plain)[: USUAL_ROWS.ranked]
    low, high = answers.viewer.sketch.coefficients[top].T
    columns: dict[str, Column] = {
        "from": [model.names[node] for node in model.dag.parents[top].tolist()],
        "to": [model.names[node] for node in model.dag.children[top].tolist()],
        "coefficient": np.where(low == high, low, np.nan),
        "kl": costs.plain[top],
        "kl_refit": costs.refitted[top],
    }
    if not len(model.gaussian):  # only arcs into Gaussian nodes can go without a refit
        del columns["coefficient"], columns["kl_refit"]
    return element(grid_of(Table(columns), None, model.dag.arc_count))


def _scenario_table(replies: Mapping[str, Reply]) -> Markup | None:
    if not replies:
        return None
    remarks, values = zip(*(_cost(each.result) for each in replies.values()), strict=True)
    table = Table({"scenario": list(replies), "shares": remarks, "kl": values})
    return element(grid_of(table, USUAL_ROWS.listed))


def _cost(result: Result | None) -> tuple[str, float | None]:
    if result is None:
        return "could not be computed", None
    if result.axes and result.rows:
        values = result.rows.columns["value"]
        return f"a grid: the largest of {len(values):,} points", max(values)
    total, shares = float(result.value or 0), result.by_node or {}
    largest = shares_table(shares, total, _SHARES_NAMED)
    parts = [row["node"] + (f" {row['%']:.0f}%" if "%" in row else "") for row in largest]
    return ", ".join(parts) + and_more(len(shares) - _SHARES_NAMED), total


def render_diff_page(verdict: Verdict, show_all: bool = False) -> str:

    return render_page(
        "diff.html",
        verdict.diagnostics,
        title="What changed",
        subtitle=closing_line(verdict) if verdict.baseline else "Nothing could be compared",
        status=verdict.exit_status,
        changes=list(_sections(verdict, row_limits(show_all))),
    )


def render_diff_fragment(verdict: Verdict) -> Markup:
    """For a notebook."""
    closing = Heading(closing_line(verdict), "pass" if verdict.passed else "fail", level=1)
    return tag("div", _sections(verdict, USUAL_ROWS), element(closing))


def _sections(verdict: Verdict, limits: RowLimits) -> Iterator[Markup]:
    """For each distinct change: its title, the decision on it, its picture and its tables."""
    for number, group in enumerate(same_changes(verdict.files)):
        title, *blocks, _ = verdict_blocks(verdict._replace(files=tuple(group)), limits)
        explanation, decision = _split(blocks)
        picture = _picture(group[0]) if number < _MOST_PICTURES else None
        parts = [element(title), map(element, decision), picture, map(element, explanation)]
        yield tag("section", parts, class_="gbnc change")


def _split(blocks: list[Block]) -> tuple[list[Block], list[Block]]:
    at = next((n for n, each in enumerate(blocks) if isinstance(each, Heading)), len(blocks))
    return blocks[:at], blocks[at:]


def _picture(file: FileVerdict) -> Markup | None:
    if file.models is None or not file.changes:
        return None
    before, after = file.models
    attempts = Attempts()
    costs = arc_costs(before, attempts)
    sketch = overlaid(sketch_of(before, costs.plain if costs else None), after, file.changes)
    frame = frame_of(sketch, Framing(), sketch.edited_nodes[:_MOST_SEEDS], "the costliest changes")
    remarks = dict(sketch.remarks)
    for node in frame.nodes.tolist():
        remark = remarks.get(node, Remark())
        if share := file.by_node.get(sketch.names[node]):
            remarks[node] = remark._replace(detail=f"KL {short_number(share)}")
    scene = scene_of(f"Changes to {file.path}", sketch._replace(remarks=remarks), frame)
    notes = (tag("p", each, class_="notice") for each in (*scene.notes, *attempts.sentences()))
    return joined([notes, tag("div", render_svg(scene._replace(notes=())), class_="picture")])
