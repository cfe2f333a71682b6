"""Gaussian nodes and arcs as written, to parts of a draft."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.diagnostics import Label, Span, nearest_name, suggest
from gbndsl.ir.draft import Arcs, GaussianNodes, Layout, Varying
from gbndsl.ir.mistakes import Mistakes
from gbndsl.names import spell
from gbndsl.syntax.statements import Arc, Attribute, GaussianNode, Name

if TYPE_CHECKING:
    from gbndsl.ir.rows import Known

KEYS = {"location": ("mean", "intercept"), "spread": ("variance", "sd")}
FIELD_OF = {key: field for field, keys in KEYS.items() for key in keys}
_OTHER_WORDS = {
    **dict.fromkeys(("mu", "avg", "average", "loc"), "mean"),
    **dict.fromkeys(("std", "stdev", "stddev", "sigma", "scale"), "sd"),
    **dict.fromkeys(("var", "v", "sigma2"), "variance"),
    **dict.fromkeys(("const", "constant", "bias"), "intercept"),
}
_MEANINGS = {
    "location": "`mean` is the node's overall mean; `intercept` is its mean when its parents are 0",
    "spread": "`variance` and `sd` are both given the node's parents",
}

Stated = dict[str, Attribute | None]
"""The attribute for each field; None where it is misspelt."""


def nodes_part(nodes: Sequence[GaussianNode], known: Known, mistakes: Mistakes) -> GaussianNodes:
    numbers: list[tuple[float, float, bool, bool]] = []
    varying = {}
    for node in nodes:
        if len(node.attributes) == 2 and not node.given:
            (first, location, fixed), (second, spread, also_fixed) = node.attributes
            if (
                first.text in KEYS["location"]
                and second.text in KEYS["spread"]
                and not (fixed or also_fixed)
            ):
                numbers.append(
                    (location.value, spread.value, first.text == "mean", second.text == "sd")
                )
                continue
        pair, by_mean, by_sd = _read_node(node, known, mistakes)
        if node.given:
            varying[len(numbers)] = pair
            numbers.append((0.0, 1.0, by_mean, by_sd))
        else:
            numbers.append((pair[0].numbers[0], pair[1].numbers[0], by_mean, by_sd))

    def locate(position: int, field: str) -> Span:
        node = nodes[position]
        if not field:
            return node.span
        attributes = (*node.attributes, *(each for row in node.rows for each in row.attributes))
        stated = (each.value for each in attributes if FIELD_OF.get(each.key.text) == field)
        return next(stated, node.name).span

    locations, spreads, by_means, by_sds = map(np.array, zip(*numbers, strict=True))
    names = [node.name.text for node in nodes]
    return GaussianNodes(names, locations, spreads, by_means, by_sds, locate, varying)


def arcs_part(arcs: Sequence[Arc], known: Known, mistakes: Mistakes) -> Arcs:
    coefficients = np.array([arc.coefficient.value if arc.coefficient else np.nan for arc in arcs])
    varying = {}
    for position in np.flatnonzero(np.isnan(coefficients)).tolist():
        arc = arcs[position]
        if arc.given:
            varying[position], coefficients[position] = _read_arc(arc, known, mistakes), 0.0
        elif arc.fixed:
            mistakes.fixed_but_unknown(arc.span)
            coefficients[position] = 0.0

    def locate(position: int, field: str) -> Span:
        arc = arcs[position]
        parts = {"parent": arc.parent, "child": arc.child, "coefficient": arc.coefficient}
        return (parts.get(field) or arc).span

    parents, children = [arc.parent.text for arc in arcs], [arc.child.text for arc in arcs]
    return Arcs(parents, children, coefficients, locate, varying)


def _read_node(
    node: GaussianNode, known: Known, mistakes: Mistakes
) -> tuple[tuple[Varying, Varying], bool, bool]:
    """The location and the spread in each row, and whether they are a mean and an sd."""
    layout = Layout(None)
    if node.given:
        from gbndsl.ir.rows import lay_out

        layout = lay_out(node.name, node.given, node.rows or None, 2, known, mistakes)
    if not node.attributes and not node.rows:
        location = _varying(node.given, [math.nan], [node.name.span], layout)
        return (location, location._replace(numbers=np.array([math.nan]))), False, False
    shared = _by_field(node.attributes, mistakes)
    rows = [(shared | _by_field(row.attributes, mistakes), row.span) for row in node.rows]
    rows = rows or [(shared, node.name.span)]
    location, form = _read_field(node, "location", rows, layout, mistakes)
    spread, spread_form = _read_field(node, "spread", rows, layout, mistakes)
    return (location, spread), form == "mean", spread_form == "sd"


def _read_field(
    node: GaussianNode,
    field: str,
    rows: Sequence[tuple[Stated, Span]],
    layout: Layout,
    mistakes: Mistakes,
) -> tuple[Varying, str]:
    """One field in every row, and the key that states it."""
    name, (one, other) = spell(node.name.text), KEYS[field]
    attributes = [stated.get(field) for stated, _ in rows]
    lacking = [span for stated, span in rows if field not in stated and "" not in stated]
    if len(lacking) == len(rows):
        mistakes.add(
            f"{name} has neither `{one}` nor `{other}`",
            node.name.span,
            f"add one: {_MEANINGS[field]}",
        )
    else:
        for span in lacking:
            hint = "add one here, or above the rows for every row that lacks it"
            mistakes.add(f"this row of {name} has neither `{one}` nor `{other}`", span, hint)
    if not all(attributes):
        mistakes.broken.add(node.name.text)
    keys = [attribute.key for attribute in attributes if attribute]
    if odd := next((key for key in keys if key.text != keys[0].text), None):
        mistakes.add(
            f"{name} uses `{odd.text}` here and `{keys[0].text}` in another row",
            odd.span,
            "use the same one in every row",
            Label(keys[0].span, "the other is here"),
        )
    numbers = [each.value.value if each else 1.0 for each in attributes]
    spans = [each.value.span if each else node.name.span for each in attributes]
    return _varying(node.given, numbers, spans, layout), keys[0].text if keys else ""


def _by_field(attributes: Sequence[Attribute], mistakes: Mistakes) -> Stated:
    """An unknown key stands in for the field that it resembles, or else for "", which is any."""
    stated: Stated = {}
    for attribute in attributes:
        key = attribute.key
        field = FIELD_OF.get(key.text)
        if field is None:
            stated.setdefault(_report_unknown_key(key, mistakes), None)
        elif earlier := stated.get(field):
            same = earlier.key.text == key.text
            both = f"`{earlier.key.text}` and `{key.text}` are both given"
            message = f"`{key.text}` is given twice" if same else both
            mistakes.twice(message, key.span, earlier.key.span, f"keep one: {_MEANINGS[field]}")
        elif attribute.fixed and math.isnan(attribute.value.value):
            mistakes.fixed_but_unknown(attribute.value.span)
            stated[field] = None
        else:
            stated[field] = attribute
    return stated


def _report_unknown_key(key: Name, mistakes: Mistakes) -> str:
    word = _OTHER_WORDS.get(key.text.lower(), key.text)
    hint = suggest(word, FIELD_OF, "attributes")
    mistakes.add(f"a node has no attribute {spell(key.text)}", key.span, hint)
    return FIELD_OF.get(nearest_name(word, FIELD_OF) or "", "")


def _read_arc(arc: Arc, known: Known, mistakes: Mistakes) -> Varying:
    from gbndsl.ir.rows import lay_out

    layout = lay_out(arc.child, arc.given, arc.rows or None, 1, known, mistakes)
    if not arc.rows:
        return _varying(arc.given, [math.nan], [arc.span], layout)
    numbers = []
    for row in arc.rows:
        number = row.entries.values[0]
        if len(row.entries.values) > 1 or row.entries.labels:
            hint = "write just the coefficient, with a point for decimals"
            mistakes.add("a row of an arc holds one number", row.entries.span, hint)
        elif row.fixed and math.isnan(number):
            mistakes.fixed_but_unknown(row.entries.span)
            number = 0.0
        numbers.append(number)
    return _varying(arc.given, numbers, [row.entries.span for row in arc.rows], layout)


def _varying(
    given: Sequence[Name], numbers: Sequence[float], spans: Sequence[Span], layout: Layout
) -> Varying:
    def locate(position: int, field: str) -> Span:
        return given[position].span if field == "given" else spans[position]

    return Varying(tuple(parent.text for parent in given), np.array(numbers), layout, locate)
