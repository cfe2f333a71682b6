"""The page that `gbnc report` writes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from itertools import islice

import numpy as np
from markupsafe import Markup

from gbndsl.model import Result, Table
from gbndsl.model.results import Column
from gbndsl.names import and_more, counted
from gbndsl.queries.analysis import ranked
from gbndsl.report.blocks import grid_of
from gbndsl.report.html import element, render_result
from gbndsl.report.layout import USUAL_ROWS, RowLimits, assertion_summary, shares_table
from gbndsl.report.markup import tag
from gbndsl.report.pictures.bars import swatch
from gbndsl.report.pictures.distributions import AFTER, BEFORE
from gbndsl.report.pictures.page import render_page
from gbndsl.report.pictures.panels import MOST_EVIDENCE, MOST_SCENARIOS, panels_of
from gbndsl.report.pictures.survey import Reply, Survey

_UNASKED_ROWS = USUAL_ROWS._replace(ranked=12)
_SHARES_NAMED = 3


def render_model_page(survey: Survey) -> str:
    program, model = survey.program, survey.program.model
    drawn = islice(survey.scenarios.items(), MOST_SCENARIOS)
    panels = panels_of(program, survey.viewer, survey.given, {n: _shown(r) for n, r in drawn})
    assertions = [each for each in survey.asked if each.claim.is_assertion]
    assertions.sort(key=lambda each: each.result is not None and each.result.passed is not False)
    sizes = f"{counted(len(model), 'node')} and {counted(model.dag.arc_count, 'arc')}"
    kind, outcome = model.kind.replace("gaussian", "Gaussian"), survey.outcome
    return render_page(
        "report.html",
        outcome.diagnostics,
        title=survey.viewer.title,
        subtitle=f"{os.path.basename(program.path)}: a {kind} network of {sizes}",
        kind=model.kind,
        status=outcome.exit_status,
        summary=assertion_summary(outcome.results).partition(": ")[2],
        assertions=list(map(_shown, assertions)),
        panels=panels,
        swatches=(swatch(BEFORE), swatch(AFTER)),
        undrawn=max(0, len(program.evidence) - MOST_EVIDENCE)
        + max(0, len(program.scenarios) - MOST_SCENARIOS),
        scenarios=_scenario_table(survey.scenarios),
        queries=[_shown(each) for each in survey.asked if not each.claim.is_assertion],
        analyses=[_shown(each, _UNASKED_ROWS) for each in survey.analyses],
        arcs=_arc_table(survey),
    )


def _shown(reply: Reply, limits: RowLimits = USUAL_ROWS) -> Markup:
    if reply.result is not None:
        return render_result(reply.result, reply.claim, limits)
    badge = tag("span", "ERROR", class_="status fail")
    heading = tag("p", badge, " ", tag("strong", reply.expression), class_="answer")
    why = tag("p", f"This could not be computed: {reply.failure}.")
    return tag("div", heading, why, class_="result")


def _arc_table(survey: Survey) -> Markup | None:
    costs, model = survey.viewer.costs, survey.program.model
    if costs is None or any(each.expression == "rank_arcs()" for each in survey.asked):
        return None
    top = ranked(-costs.plain)[: USUAL_ROWS.ranked]
    low, high = survey.viewer.sketch.coefficients[top].T
    columns: dict[str, Column] = {
        "from": [model.names[node] for node in model.dag.parents[top].tolist()],
        "to": [model.names[node] for node in model.dag.children[top].tolist()],
        "coefficient": np.where(low == high, low, np.nan),
        "kl": costs.plain[top],
        "kl_refit": costs.refitted[top],
    }
    if model.kind == "discrete":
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
