"""The network section of a report: a panel for the prior, each evidence and each scenario."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from gbndsl.frontend.program import Program
from gbndsl.model import Marginals
from gbndsl.names import counted
from gbndsl.report.pictures.distributions import card, most_moved
from gbndsl.report.pictures.scene import EXCERPT_NODES, READABLE_NODES, Framing
from gbndsl.report.pictures.svg import Stage, render_svg
from gbndsl.report.pictures.views import View, Viewer
from gbndsl.syntax.printer import print_term
from gbndsl.syntax.statements import Term

MOST_EVIDENCE, MOST_SCENARIOS = 12, 24
_MOST_LINES = 20
_MOVED_CARDS = 15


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
    program: Program, viewer: Viewer, given: Sequence[Term], costs: Mapping[str, Markup]
) -> list[Panel]:
    """`given` is evidence that the file does not name, and `costs` each scenario's KL."""
    evidence = [(name, [each.name], each.items) for name, each in program.evidence.items()]
    chosen = [("given", given, given)] * bool(given) + evidence[:MOST_EVIDENCE]
    scenarios = list(program.scenarios)[:MOST_SCENARIOS]
    views = [viewer.view(Framing())]
    views += [viewer.view(Framing(), terms) for _, terms, _ in chosen]
    views += [viewer.view(Framing(), scenario=name) for name in scenarios]
    is_whole = len(program.model) <= READABLE_NODES
    draw = Stage([view.scene for view in views]).svg if is_whole else render_svg

    def pictured(view: View) -> tuple[tuple[str, ...], Markup]:
        return view.scene.notes, draw(view.scene._replace(notes=()))

    most, prior = READABLE_NODES if is_whole else EXCERPT_NODES, views[0].marginals
    panels = [Panel("", "prior", [], *pictured(views[0]), ("prior",), *_priors(views[0]))]
    for (name, _, items), view in zip(chosen, views[1:], strict=False):
        lines, cards = _first(map(print_term, items)), _compared(prior, view, most, False)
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
    block = program.scenarios[name]
    inherited = [f"extends {print_term(block.extends)}"] if block.extends else []
    return _first([*inherited, *(edit.span.text for edit in block.edits)])


def _first(lines: Iterable[str]) -> list[str]:
    every = list(lines)
    rest = len(every) - _MOST_LINES
    return every[:_MOST_LINES] + [f"and {rest:,} more"] * (rest > 0)
