"""The network section of a report: a panel for the prior, each evidence and each scenario."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from gbndsl.analysis.queries.evaluator import Evaluator
from gbndsl.compiler.program import Program, StatedEvidence
from gbndsl.core import limits
from gbndsl.core.arrays import Floats, Ints, offsets
from gbndsl.core.diagnostics import printable
from gbndsl.core.names import counted, spell
from gbndsl.model import Marginals
from gbndsl.model.results import Moments
from gbndsl.report.markup import coordinate, polyline, tag
from gbndsl.report.pictures.bars import bar, strip
from gbndsl.report.pictures.scene import EXCERPT_NODES, READABLE_NODES, Framing
from gbndsl.report.pictures.style import SIGNS, percentage, ticks
from gbndsl.report.pictures.svg import Stage, render_svg
from gbndsl.report.pictures.views import View, Viewer, summary

BEFORE, AFTER = SIGNS["none"], SIGNS["positive"]
_WIDTH, _HEIGHT = 200, 46
_REACH = 3.2  # in standard deviations
_MOST_STATES = 8
_UNMOVED = 1e-9
_NOTEBOOK_BYTES = 128 * 2**20
MOST_EVIDENCE, MOST_SCENARIOS = 12, 24
_MOST_LINES = 20
_MOVED_CARDS = 15


def most_moved(before: Marginals, after: Marginals) -> tuple[Ints, int]:
    """All nodes by the Hellinger distance between their marginals, and how many moved at all."""
    sizes = before.model.cardinalities
    distances = np.zeros(len(sizes))
    distances[sizes == 0] = _between_normals(before, after)
    if sizes.any():
        gaps = (np.sqrt(before.probabilities) - np.sqrt(after.probabilities)) ** 2
        distances[sizes > 0] = np.add.reduceat(gaps, offsets(sizes[sizes > 0])[:-1]) / 2
    moved = distances > _UNMOVED**2
    ranks = np.where(moved, distances, 0).astype(np.float32)  # rounding does not reorder equals
    return np.argsort(-ranks, kind="stable"), int(moved.sum())


def card(name: str, before: Marginals | None, after: Marginals, role: str = "") -> Markup:
    shown = [each[name] for each in (before, after) if each is not None]
    moments = [each for each in shown if isinstance(each, Moments)]
    if moments:
        words = tag("p", " → ".join(map(summary, shown)))
        body = [_moments_chart(moments, not after.model.cardinalities.any()), words]
    else:
        body = [tag("div", _state_rows(shown), class_="states")]
    mark = tag("span", role, class_="role") if role else None
    return tag("figure", tag("figcaption", printable(name), mark), body, class_="card")


def _between_normals(before: Marginals, after: Marginals) -> Floats:
    """-log of the Bhattacharyya coefficient, then 1 - the coefficient, without cancellation."""
    with np.errstate(all="ignore"):
        first, second = np.sqrt(before.variances), np.sqrt(after.variances)
        shift = ((before.means - after.means) / np.hypot(first, second)) ** 2 / 4
        stretch = np.log1p((first - second) / first * (first - second) / second / 2) / 2
        distances = -np.expm1(-np.nan_to_num(shift) - np.nan_to_num(stretch))
    return np.asarray(distances)


def _state_rows(shown: Sequence[dict[str, float]]) -> Iterator[Markup]:
    states = list(shown[0])
    likeliest = sorted(states, key=lambda state: -max(each[state] for each in shown))
    kept = set(likeliest[: _MOST_STATES - (len(states) > _MOST_STATES)])
    for state in (each for each in states if each in kept):
        *earlier, now = (each[state] for each in shown)
        bars = [bar(0, each, BEFORE, 1, 4) for each in earlier]
        yield tag("span", printable(state))
        yield strip(bars, bar(0, now, AFTER, 6, 7) if earlier else bar(0, now, AFTER))
        yield tag(
            "span", [tag("small", percentage(each), " → ") for each in earlier], percentage(now)
        )
    if len(kept) < len(states):
        yield tag("small", f"and {len(states) - len(kept):,} less likely states", class_="rest")


def _moments_chart(shown: list[Moments], is_normal: bool) -> Markup:
    """A mixture's shape is not known from its moments, so it is drawn as one and two sd."""
    low = min(each.mean - _REACH * each.sd for each in shown)
    high = max(each.mean + _REACH * each.sd for each in shown)
    margin = (high / 25 - low / 25) or abs(low) / 2 or 1.0
    low, high = low - margin, high + margin
    unit = _WIDTH / 2 / (high / 2 - low / 2)
    narrowest = min((each.sd for each in shown if each.sd), default=0.0)
    shapes = []
    for level, (each, colour) in enumerate(zip(shown, (BEFORE, AFTER)[-len(shown) :], strict=True)):
        x, spread = each.mean * unit - low * unit, each.sd * unit
        if is_normal:
            peak = narrowest / each.sd if each.sd else 1.0
            shapes.append(_bell(x, spread, max(0.06, peak) * (_HEIGHT - 2), colour))
        else:
            shapes.append(_whiskers(x, spread, 16 + 16 * level + 8 * (len(shown) == 1), colour))
    axis = [tag("path", d=f"M0 {_HEIGHT}H{_WIDTH}", stroke=BEFORE)]
    for value, text in ticks(low, high, 3):
        if 12 < (x := value * unit - low * unit) < _WIDTH - 12:
            axis.append(tag("path", d=f"M{coordinate(x)} {_HEIGHT}v3", stroke=BEFORE))
            axis.append(tag("text", text, x=x, y=_HEIGHT + 13))
    return tag("svg", shapes, axis, viewBox=f"0 0 {_WIDTH} {_HEIGHT + 15}", aria_hidden="true")


def _bell(x: float, spread: float, peak: float, colour: str) -> Markup:
    steps = np.linspace(-_REACH, _REACH, 33).tolist() if spread else []
    points = [(x + z * spread, _HEIGHT - peak * math.exp(-z * z / 2)) for z in steps]
    path = polyline(points or [(x, _HEIGHT), (x, _HEIGHT - peak)])
    width = 1.3 if spread else 2.5
    return tag("path", d=path, fill=colour, fill_opacity=0.3, stroke=colour, stroke_width=width)


def _whiskers(x: float, spread: float, y: float, colour: str) -> Markup:
    lines = (
        tag("path", d=polyline([(x - half, y), (x + half, y)]), stroke_width=width)
        for half, width in ((2 * spread, 1.5), (spread, 6), (1, 13))
    )
    return tag("g", lines, stroke=colour)


class Panel(NamedTuple):
    """`lines` are its findings or edits as written. `sides` names the two colours of its cards."""

    group: str
    name: str
    lines: list[str]
    notes: tuple[str, ...]
    picture: Markup
    sides: tuple[str, ...]
    cards: list[Markup]
    remark: str
    cost: Markup | None = None


def panels_of(
    program: Program, viewer: Viewer, given: StatedEvidence, costs: Mapping[str, Markup]
) -> list[Panel]:
    """`given` is evidence that the file does not name, and `costs` each scenario's KL."""
    evidence = [(name, each.stated, each.lines) for name, each in program.evidence.items()]
    chosen = [("given", given, given.terms)] * bool(given.terms) + evidence[:MOST_EVIDENCE]
    scenarios = list(program.scenarios)[:MOST_SCENARIOS]
    views = [viewer.view(Framing())]
    views += [viewer.view(Framing(), stated) for _, stated, _ in chosen]
    views += [viewer.view(Framing(), scenario=name) for name in scenarios]
    is_whole = len(program.model) <= READABLE_NODES
    draw = Stage([view.scene for view in views]).svg if is_whole else render_svg

    def pictured(view: View) -> tuple[tuple[str, ...], Markup]:
        return view.scene.notes, draw(view.scene._replace(notes=()))

    most, prior = READABLE_NODES if is_whole else EXCERPT_NODES, views[0].marginals
    panels = [Panel("", "prior", [], *pictured(views[0]), ("prior",), *_priors(views[0]))]
    for (name, _, items), view in zip(chosen, views[1:], strict=False):
        lines, cards = _first(items), _compared(prior, view, most, False)
        sides = "prior", "posterior"
        panels.append(Panel("Evidence", name, lines, *pictured(view), sides, *cards))
    for name, view in zip(scenarios, views[1 + len(chosen) :], strict=True):
        lines, cards = _edits(program, name), _compared(prior, view, _MOVED_CARDS, True)
        sides = "declared", name
        panels.append(Panel("Scenarios", name, lines, *pictured(view), sides, *cards, costs[name]))
    return panels


def _priors(view: View) -> tuple[list[Markup], str]:
    if view.marginals is None:
        return [], ""
    cards = [card(node.name, None, view.marginals) for node in view.scene.nodes]
    return cards, "Of the nodes drawn." * (len(cards) < len(view.marginals.model))


def _compared(
    prior: Marginals | None, view: View, most: int, only_moved: bool
) -> tuple[list[Markup], str]:
    """The nodes that moved most come first, and those that the evidence settles last."""
    after, evidence = view.marginals, view.evidence
    if prior is None or after is None:
        return _priors(view)
    order, moved = most_moved(prior, after)
    roles = dict.fromkeys(evidence.observed, "observed") | dict.fromkeys(evidence.forced, "forced")
    wanted = order[: moved if only_moved else None].tolist()
    nodes = [*(node for node in wanted if node not in roles), *roles][:most]
    cards = [card(after.model.names[node], prior, after, roles.get(node, "")) for node in nodes]
    if not moved:
        return cards, "No node's own distribution moves."
    if len(nodes) < len(wanted):
        return cards, f"The {len(nodes)} of {counted(len(order), 'node')} that move most."
    return cards, "The nodes that move, most first." if only_moved else "Largest move first."


def _edits(program: Program, name: str) -> list[str]:
    scenario = program.scenarios[name]
    inherited = [] if scenario.extends is None else [f"extends {spell(scenario.extends)}"]
    return _first([*inherited, *scenario.lines])


def _first(lines: Iterable[str]) -> list[str]:
    every = list(lines)
    rest = len(every) - _MOST_LINES
    return every[:_MOST_LINES] + [f"and {rest:,} more"] * (rest > 0)


def notebook_svg(evaluator: Evaluator) -> str:
    """The picture that a notebook shows unasked, which goes without any number that is dear."""
    with limits.memory_limit(min(limits.memory_budget(), _NOTEBOOK_BYTES)):
        return f"{render_svg(Viewer(evaluator).view(Framing()).scene)}\n"
