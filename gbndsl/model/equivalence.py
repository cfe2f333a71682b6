"""Whether two versions of a definition are one function, however each is written.

What cannot be shown to be the same within the limits here counts as changed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.model.alignment import is_unedited
from gbndsl.model.difference import Difference
from gbndsl.model.discrete import When, rows_of
from gbndsl.model.evidence import Event, InState, Threshold, holds
from gbndsl.model.network import Model

_MOST_CONFIGURATIONS, _MOST_AXES = 2**20, 20
_MOST_SUBSTITUTED = 20_000  # arcs, in one comparison of two networks
_MOST_DEPTH = 100

Form: TypeAlias = tuple[Any, ...]
"""("is", node, states), (operator, node, value), or ("at_least", count, parts in order)."""
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class _Undecided(Exception):
    """The functions are too large to compare."""


def are_exact(model: Model, nodes: Ints) -> Bools:
    """Whether each is a function of its parents, as a definition or by its numbers."""
    exact = model.definitions[nodes].copy()
    for at in np.flatnonzero(~exact).tolist():
        local = model.local[nodes[at]]
        if not model.is_discrete[nodes[at]]:
            exact[at] = not model.numbers_of(local).spreads.any()
        else:
            exact[at] = np.isin(rows_of(model.discrete.conditionals[local]), (0, 1)).all()
    return exact


def normal_form(model: Model, node: int, negated: bool = False) -> Form:
    """A `when` node's event, by names, free of the order and nesting of its parts.

    Every connective is a count, and not at_least(k of n) = at_least(n - k + 1 of the negations).
    """
    when, parents = model.discrete.conditionals[model.local[node]], model.dag.parents_of(node)
    assert isinstance(when, When)

    def form(event: Event, negated: bool) -> Form:
        if isinstance(event, InState):
            states = model.states_of(parents[event.node])
            chosen = (each for at, each in enumerate(states) if (at == event.state) != negated)
            return "is", model.names[parents[event.node]], tuple(sorted(chosen))
        if isinstance(event, Threshold):
            operator = _OPPOSITES[event.operator] if negated else event.operator
            return operator, model.names[parents[event.node]], event.value
        if event.connective == "not":
            return form(event.parts[0], not negated)
        count = len(event.parts) - event.bar + 1 if negated else event.bar
        return _counted(count, [form(part, negated) for part in event.parts])

    return form(when.event, negated)


def _counted(count: int, parts: Sequence[Form]) -> Form:
    if count == len(parts) == 1:
        return parts[0]
    is_all = count == len(parts)
    if is_all or count == 1:
        flat: set[Form] = set()
        for part in parts:
            is_alike = part[0] == "at_least" and part[1] == (len(part[2]) if is_all else 1)
            flat.update(part[2] if is_alike else [part])
        count, parts = len(flat) if is_all else 1, list(flat)
    return "at_least", count, tuple(sorted(parts, key=repr))


def redefined_nodes(difference: Difference) -> Ints:
    """The shared nodes that either version defines, and that the two do not make alike."""
    before, after, formerly = difference.before, difference.after, difference.formerly
    if not (before.definitions.any() or after.definitions.any()):
        return np.empty(0, dtype=np.int64)
    nodes = np.flatnonzero(difference.defined_nodes & difference.touched_nodes)
    changed = ~(are_exact(before, formerly[nodes]) & are_exact(after, nodes))
    is_rewired, is_general = difference.rewired_nodes[nodes], difference.general_nodes[nodes]
    is_plain = ~(after.is_discrete | difference.switched)[nodes] & ~is_rewired | is_general
    changed |= is_plain & difference.changed_nodes[nodes]
    if len(rest := np.flatnonzero(~changed & ~is_plain)):
        comparison = _Comparison(difference)
        for at in rest.tolist():
            changed[at] = not comparison.agree(after.names[nodes[at]], bool(is_rewired[at]))
    if (doubtful := changed & is_general).any():
        changed[doubtful] = ~_agree_written_out(difference, nodes[doubtful])
    return nodes[changed]


def _agree_written_out(difference: Difference, nodes: Ints) -> Bools:
    """With the definitions that only one version has, such as a new subtotal, in their places."""
    from gbndsl.model.normal_forms import definition_forms, text_of

    before, after = difference.with_all_states
    old = definition_forms(before, difference.formerly[nodes].tolist(), difference.now < 0)
    new = definition_forms(after, nodes.tolist(), difference.formerly < 0)
    names = [after.names[node] for node in nodes.tolist()]
    return np.array([x in old and x in new and text_of(old[x]) == text_of(new[x]) for x in names])


class _Comparison:
    def __init__(self, difference: Difference) -> None:
        self.models = difference.with_all_states
        self.shared = set(difference.shared)
        self.substituted = 0

    def agree(self, name: str, is_rewired: bool) -> bool:
        """As functions of their parents, or else of the nodes that those are defined by."""
        if self._have_one_form(name):
            return True
        tests: list[Callable[[str], bool]] = [lambda parent: parent not in self.shared]
        tests += [lambda _: True] * is_rewired
        for is_substituted in tests:
            try:
                if self._have_one_value(name, is_substituted):
                    return True
            except _Undecided:
                break
        return False

    def _have_one_form(self, name: str) -> bool:
        forms, first_true = [], None
        for model in self.models:
            node = model.index[name]
            if not (model.is_discrete[node] and model.definitions[node]):
                return False
            when = model.discrete.conditionals[model.local[node]]
            assert isinstance(when, When)
            first_true = when.true if first_true is None else first_true
            form = normal_form(model, node, negated=when.true != first_true)
            forms.append((form, {when.true, when.false}))
        return forms[0] == forms[1]

    def _have_one_value(self, name: str, is_substituted: Callable[[str], bool]) -> bool:
        """In every configuration of the discrete nodes that they rest on."""
        axes: dict[str, Ints] = {}
        old, new = (
            _Values(self, model, axes, is_substituted).own(model.index[name], 0)
            for model in self.models
        )
        keys = old.keys() | new.keys()
        return all(is_unedited(old.get(key, 0.0), new.get(key, 0.0)).all() for key in keys)


class _Values:
    """A node as {Gaussian input: coefficient}, with its constant or its state under None.

    Each number has an axis for each discrete input, as `axes` lays them out for both versions.
    """

    def __init__(
        self,
        comparison: _Comparison,
        model: Model,
        axes: dict[str, Ints],
        is_substituted: Callable[[str], bool],
    ) -> None:
        self.comparison, self.model, self.axes = comparison, model, axes
        self.is_substituted = is_substituted
        self.known: dict[int, dict[str | None, Any]] = {}

    def own(self, node: int, depth: int) -> dict[str | None, Any]:
        model, local = self.model, self.model.local[node]
        inputs = [self._input(parent, depth) for parent in model.dag.parents_of(node).tolist()]
        count = len(model.discrete_parents(node))
        states = tuple(each[None] for each in inputs[:count])
        if model.is_discrete[node]:
            when = model.discrete.conditionals[local]
            if not isinstance(when, When):
                if math.prod(when.shape) > _MOST_CONFIGURATIONS:
                    raise _Undecided
                return {None: model.discrete.table(local).argmax(axis=-1)[states]}
            if count < len(inputs):
                raise _Undecided
            return {None: np.where(holds(when.event, states), when.true, when.false)}
        switching, intercepts, coefficients, _ = model.numbers_of(local)
        terms: dict[str | None, Floats] = {
            None: intercepts[states] if switching else model.gaussian.intercepts[local]
        }
        for at, parent in enumerate(inputs[count:]):
            for key, value in parent.items():
                terms[key] = terms.get(key, 0.0) + coefficients[..., at][states] * value
        return terms

    def _input(self, node: int, depth: int) -> dict[str | None, Any]:
        model, name = self.model, self.model.names[node]
        if model.definitions[node] and node not in model.general and self.is_substituted(name):
            if node not in self.known:
                self.comparison.substituted += 1 + len(model.dag.parents_of(node))
                if depth > _MOST_DEPTH or self.comparison.substituted > _MOST_SUBSTITUTED:
                    raise _Undecided
                self.known[node] = self.own(node, depth + 1)
            return self.known[node]
        if not model.is_discrete[node]:
            return {name: 1.0}
        if name not in self.axes:
            size = int(model.cardinalities[node])
            cells = size * math.prod(each.size for each in self.axes.values())
            if cells > _MOST_CONFIGURATIONS or len(self.axes) == _MOST_AXES:
                raise _Undecided
            self.axes[name] = np.arange(size).reshape(-1, *[1] * len(self.axes))
        return {None: self.axes[name]}
