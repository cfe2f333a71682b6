"""Making each kind of edit, and the dry run that finds a scenario's mistakes without inference."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gbndsl.compiler.editing import general
from gbndsl.compiler.editing.network import EditedNetwork, RowKey
from gbndsl.compiler.program import ArcChange, Axis, FaultyEdit, NumberEdit, Program, Scenario
from gbndsl.core.arrays import Floats, equal_within_rounding
from gbndsl.core.diagnostics import (
    Diagnostic,
    ErrorCollector,
    GbnError,
    ImpossibleEvidence,
    Label,
    Span,
    already_reported,
)
from gbndsl.core.names import spell_list, spell_state
from gbndsl.model import Evidence
from gbndsl.model.discrete import (
    Compact,
    NoisyMax,
    is_large,
    require_table_size,
    rounding,
    stays_noisy,
    sums_to_one,
)
from gbndsl.model.families import Equation, Family, Numbers, Probabilities, family_of
from gbndsl.model.formulas import NO_SHARED, Formula, evaluate, first_fault
from gbndsl.model.kinds import kind_of

if TYPE_CHECKING:
    from fractions import Fraction

_LOST_SHARE = 0.05


def take_steps(network: EditedNetwork, steps: Iterable[NumberEdit | ArcChange]) -> None:
    with np.errstate(all="ignore"):  # each edit looks at what it made
        for whole in steps:
            try:
                edits = single_edits(network, whole)
                if keyed := [x for x in edits if isinstance(x, NumberEdit) and x.key]:
                    is_pair = keyed[0].kind == "correlation"
                    change = general.change_correlations if is_pair else general.change_arguments
                    change(network, keyed, _finite)
                for step in edits:
                    if isinstance(step, ArcChange):
                        _rewire(network, step)
                    elif step.kind == "let":
                        _change_shared(network, step)
                    elif step.kind in ("P", "link"):
                        _change_row(network, step)
                    elif not step.key:
                        _change_equation(network, step)
            except GbnError as error:
                raise error.at(whole.span) from None


def single_edits(
    network: EditedNetwork, step: NumberEdit | ArcChange
) -> Sequence[NumberEdit | ArcChange]:
    """The edits that a step stands for, with their amounts worked out."""
    if isinstance(step, ArcChange):
        if step.formulas:
            step = step._replace(coefficient=float(_amounts(network, step.formulas)[0]))
        if not step.between:
            return (step,)
        return [step._replace(parent=a, child=b) for a, b in _arcs_between(network, step)]
    if step.kind in ("P", "link") and step.state is None:
        return [
            row._replace(amount=_row_amounts(network, row)) if row.formulas else row
            for row in step.each or (step,)
        ]
    if step.formulas:
        step = step._replace(amount=float(_amounts(network, step.formulas)[0]))
    if step.between:
        return [step._replace(parent=a, node=b) for a, b in _arcs_between(network, step)]
    return [each._replace(verb=step.verb, amount=step.amount) for each in step.each] or (step,)


def _amounts(network: EditedNetwork, formulas: Sequence[Formula]) -> Floats:
    values = network.shared.current.values if network.shared else NO_SHARED
    for formula in formulas:
        if fault := first_fault(formula, values):
            raise GbnError(fault.problem, fault.span, "the named numbers are as edited so far")
    return np.array([evaluate(formula, values) for formula in formulas], dtype=np.float64)


def _row_amounts(network: EditedNetwork, change: NumberEdit) -> Floats:
    row = _amounts(network, change.formulas)
    if row.min() < 0:
        problem = f"this edit gives a probability of {row.min():.6g}"
        raise GbnError(problem, change.span, "a probability lies between 0 and 1")
    return row


def _arcs_between(network: EditedNetwork, step: NumberEdit | ArcChange) -> list[tuple[int, int]]:
    assert step.between is not None
    parents, children = step.between
    if step.verb == "add":
        return [(parent, child) for parent in parents for child in children if parent != child]
    among = set(parents)
    arcs = [(a, b) for b in children for a in network.family(b).parents if a in among]
    if not arcs and (network.uncertain or network.symbols.is_incomplete):
        raise already_reported()
    if not arcs:
        hint = "`@*` in an arc stands for the arcs that there are between the nodes that match"
        raise GbnError("there is no such arc", step.span, hint)
    return arcs


def _change_shared(network: EditedNetwork, change: NumberEdit) -> None:
    assert network.shared is not None
    value = _finite(change, float(network.shared.current.values[change.node]))
    network.set_number(change.node, value, change.span)


def _finite(change: NumberEdit, current: float) -> float:
    value = _as_typed(change, current)
    if math.isinf(value):
        raise _overflow(change.span)
    return value


def _as_typed(change: NumberEdit, current: float) -> float:
    """The new value, in exact decimals where both are short: 0.7 shifted by 0.1 is 0.8."""
    if change.verb == "set" or not (short := _short_decimals([current, change.amount])):
        return float(change.applied_to(current))
    found = change._replace(amount=short[1]).applied_to(short[0])
    return float(found) if abs(found) <= sys.float_info.max else math.inf


def _short_decimals(values: Sequence[float]) -> list[Fraction] | None:
    """These numbers as they would be typed, unless one has too many digits to have been."""
    from fractions import Fraction

    texts = [f"{value:.12g}" for value in values]
    if not all(
        math.isfinite(x) and float(text) == x for text, x in zip(texts, values, strict=True)
    ):
        return None
    return list(map(Fraction, texts))


def dry_run(program: Program) -> dict[str, list[Diagnostic]]:
    """The mistakes in each scenario's edits. A grid is tried at its low end and at its high end."""
    found: dict[str, list[Diagnostic]] = {}
    heirs: dict[str | None, list[Scenario]] = {}
    for scenario in program.scenarios.values():
        heirs.setdefault(scenario.extends, []).append(scenario)
        faulty = (step for step in scenario.steps if isinstance(step, FaultyEdit))
        found[scenario.name] = [each for step in faulty for each in step.error.diagnostics]
    start = [EditedNetwork(program)]
    waiting = [(scenario, start) for scenario in heirs.pop(None, [])]
    while waiting:
        scenario, ends = waiting.pop()
        if len(ends) == 1 and scenario.axes:
            ends = ends * 2
        ends = [network.fork() for network in ends]
        for is_high, network in enumerate(ends):
            found[scenario.name] += _try_steps(network, scenario, bool(is_high))
        waiting += [(heir, ends) for heir in heirs.pop(scenario.name, [])]
    return found


def _try_steps(network: EditedNetwork, scenario: Scenario, is_high: bool) -> Iterable[Diagnostic]:
    mistakes = ErrorCollector()
    for step in scenario.steps:
        with mistakes:
            if isinstance(step, FaultyEdit):
                network.uncertain |= step.rewires
            elif isinstance(step, Axis):
                take_steps(network, [step.at(step.count - 1 if step.rises == is_high else 0)])
            else:
                take_steps(network, [step])
    with mistakes:
        network.require_valid()
    return mistakes.found


class _Edit(NamedTuple):
    """One change, and the rows of its node that it is for: all, unless `rows` is a mask."""

    change: NumberEdit
    equation: Equation
    rows: Numbers | None

    def in_some_row(self, truth: Numbers) -> bool:
        if not self.equation.switching:
            return bool(truth)
        return bool(np.any(truth if self.rows is None else truth & self.rows))

    def keep_other_rows(self, new: Numbers, old: Numbers) -> Numbers:
        if self.equation.switching:
            new = np.where(True if self.rows is None else self.rows, new, old)
            overflows = bool(np.isinf(new).any())
        else:
            new = float(new)
            overflows = math.isinf(new)
        if overflows:
            raise _overflow(self.change.span)
        return new


def _change_equation(network: EditedNetwork, change: NumberEdit) -> None:
    equation = network.equation(change.node)
    edit = _Edit(change, equation, _selected_rows(network, change, equation))
    rows = None if edit.rows is None else np.flatnonzero(edit.rows)
    network.detach(change.node, change.kind, change.parent, rows)
    if change.kind == "arc":
        _change_coefficient(network, edit)
    elif change.kind in ("mean", "intercept"):
        equation.location = edit.keep_other_rows(_location(network, edit), equation.location)
    else:
        equation.spread = edit.keep_other_rows(_spread(edit), equation.spread)
        network.flag((change.node,), _negative_spread(network, edit) or _lost_square(edit))


def _selected_rows(
    network: EditedNetwork, change: NumberEdit, equation: Equation
) -> Numbers | None:
    if not change.when:
        return None
    states = network.states_by_parent(change, equation.switching)
    rows = np.zeros(np.shape(equation.location), dtype=np.bool_)
    rows[tuple(states.get(parent, slice(None)) for parent in equation.switching)] = True
    return rows


def _adjusted(edit: _Edit, current: Numbers) -> Numbers:
    """The new value, unless it would underflow, or rounding would swallow the shift."""
    verb, amount = edit.change.verb, edit.change.amount
    new = edit.change.applied_to(current)
    if verb == "scale":
        _require_size(edit, (current != 0) & (amount != 0), new)
    elif verb == "shift":
        if edit.in_some_row(abs(new - current - amount) > _LOST_SHARE * abs(amount)) and np.all(
            np.isfinite(new)
        ):
            raise GbnError(
                "this shift is lost in rounding: it is too small beside the number that it changes",
                edit.change.span,
                "a number holds about 16 digits; measure large values from a nearer origin",
            )
        if edit.change.kind in ("sd", "variance"):  # 0.1 squared, less 0.01, is an exact node
            new = np.where(equal_within_rounding(current, -amount), 0.0, new)
    return new


def _require_size(edit: _Edit, is_nonzero: Numbers, new: Numbers) -> None:
    if edit.in_some_row(is_nonzero & (abs(new) < sys.float_info.min)):
        hint = "numbers must stay above about 1e-308, and an sd above 1e-150; use smaller units"
        raise GbnError("this edit gives a number too small to hold", edit.change.span, hint)


def _change_coefficient(network: EditedNetwork, edit: _Edit) -> None:
    change, arcs = edit.change, edit.equation.arcs
    if change.parent not in arcs:
        raise _missing_arc(network, change.parent, change.node, change.target)
    old = arcs[change.parent]
    arcs[change.parent] = edit.keep_other_rows(_adjusted(edit, old), old)


def _location(network: EditedNetwork, edit: _Edit) -> Numbers:
    """Mean and intercept differ by what the parents contribute, so a shift is one in either."""
    change, equation = edit.change, edit.equation
    if (change.kind == "mean") == equation.by_mean or change.verb == "shift" or not equation.arcs:
        return _adjusted(edit, equation.location)
    inherited = _inherited(network, edit) * (-1 if equation.by_mean else 1)
    current = equation.location + inherited
    wanted = _adjusted(edit, current)
    if network.inference and not np.all(np.isfinite(current)):
        raise _overflow(change.span)
    return np.where(wanted == current, equation.location, wanted - inherited)


def _inherited(network: EditedNetwork, edit: _Edit) -> Numbers:
    """The sum of coefficient times parent's mean; in a switched node, given each row's states."""
    change, equation = edit.change, edit.equation
    parents = list(equation.arcs)
    if network.symbols.model.general:
        general.plain_part(network.snapshot(), parents, f"finding the {change.kind}", change.span)
    if kind_of(network.symbols.model) == "gaussian":
        means = network.means(parents, change.span).tolist()
        network.replace(change.node, equation)
        total = 0.0
        for coefficient, mean in zip(equation.arcs.values(), means, strict=True):
            total += coefficient * mean
        return total
    totals = np.full(np.shape(equation.location), 0.0 if network.inference else math.nan)
    if inference := network.inference:
        model = network.valid_for(f"finding the {change.kind}", change.span)
        network.replace(change.node, equation)
        for row in np.ndindex(totals.shape):
            if edit.rows is None or edit.rows[row]:
                given = Evidence(dict(zip(equation.switching, row, strict=True)))
                slopes = [
                    np.broadcast_to(each, totals.shape)[row] for each in equation.arcs.values()
                ]
                try:
                    means = inference.means(model, np.array(parents), given)
                except ImpossibleEvidence:  # a row that never occurs takes the overall means
                    means = inference.means(model, np.array(parents), Evidence())
                totals[row] = np.dot(slopes, means)
    return totals


def _spread(edit: _Edit) -> Numbers:
    """Signs carry through squares and roots, since a later edit may mend a negative value."""
    change, equation = edit.change, edit.equation
    if (change.kind == "sd") == equation.by_sd:
        return _adjusted(edit, equation.spread)
    to_named, to_declared = (_square, _root) if equation.by_sd else (_root, _square)
    if change.verb == "scale":
        factor = _root(change.amount) if equation.by_sd else change.amount
        scaled = equation.spread * factor
        scaled = scaled if equation.by_sd else scaled * abs(factor)
        _require_size(edit, (equation.spread != 0) & (factor != 0), scaled)
        return scaled
    current = to_named(equation.spread)
    wanted = _adjusted(edit, current)
    declared = to_declared(wanted)
    _require_size(edit, wanted != 0, declared)
    return np.where(wanted == current, equation.spread, declared)


def _square(sd: Numbers) -> Numbers:
    return sd * abs(sd)


def _root(variance: Numbers) -> Numbers:
    return np.copysign(np.sqrt(abs(variance)), variance)


def _negative_spread(network: EditedNetwork, edit: _Edit) -> Diagnostic | None:
    change, equation = edit.change, edit.equation
    lowest = float(equation.spread.min()) if equation.switching else equation.spread
    if not lowest < 0:
        return None
    if (change.kind == "sd") != equation.by_sd:
        lowest = _square(lowest) if equation.by_sd else _root(lowest)
    return Diagnostic(
        f"this edit leaves the {change.kind} of {network.symbols.spelt(change.node)} "
        f"at {lowest:.6g}",
        change.span,
        f"{'an sd' if change.kind == 'sd' else 'a variance'} cannot be negative",
    )


def _lost_square(edit: _Edit) -> Diagnostic | None:
    sd = edit.equation.spread
    if edit.equation.by_sd and np.any(
        (sd * sd == math.inf) | ((sd * sd < sys.float_info.min) & (sd != 0))
    ):
        problem = "this edit gives an sd whose square is too large or too small to hold"
        return Diagnostic(problem, edit.change.span, "keep it between 1e-150 and 1e150")
    return None


def _overflow(span: Span) -> GbnError:
    hint = "numbers must stay below about 1e308; use larger units"
    return GbnError("this edit gives a number too large to hold", span, hint)


def _change_row(network: EditedNetwork, change: NumberEdit) -> None:
    key, row = (_link if change.kind == "link" else _table_row)(network, change)
    rows_set = network.entries_set.setdefault(change.node, {})
    if change.state is None:
        row[:] = change.amount
        rows_set[key] = {}
    else:
        rows_set[key] = {**rows_set.get(key, {}), change.state: change.span}
        before = row[change.state]
        row[change.state] = _as_typed(change, float(before))
        if row[change.state] != before or key in network.pending:
            _rescale_rest(row, list(rows_set[key]))
    problem = _invalid_row(network, change, row, rows_set[key])
    network.flag(key, problem)
    total = math.fsum(row)
    if not problem and abs(total - 1) > rounding(len(row)):
        row /= total


def _rescale_rest(row: Floats, kept: list[int]) -> None:
    """p_i <- p_i (1 - sum of kept) / (sum of the others); evenly if the others are all 0."""
    rest = np.ones(len(row), dtype=np.bool_)
    rest[kept] = False
    if not rest.any() or not all(0 <= entry <= 1 for entry in row[kept]):
        return
    if typed := _short_decimals(row.tolist()):  # so that 0.7 leaves 0.3
        spare = 1 - sum(typed[state] for state in kept)
        others = [typed[state] for state in np.flatnonzero(rest).tolist()]
        if spare >= 0 and (whole := sum(others)) > 0:
            row[rest] = [float(each * spare / whole) for each in others]
            return
    left = math.fsum([1.0, *-row[kept]])
    if left >= 0 or sums_to_one(row[None, kept])[0]:
        total = row[rest].sum()
        shares = row[rest] / total if total != 0 else 1 / rest.sum()
        # 0.3 and 0.7 leave nothing, although in binary they fall short of 1.
        is_rounding = len(kept) > 1 and left < math.ulp(1.0)
        row[rest] = shares * (0.0 if is_rounding else max(left, 0.0))


def _invalid_row(
    network: EditedNetwork, change: NumberEdit, row: Floats, kept: dict[int, Span]
) -> Diagnostic | None:
    name = network.symbols.spelt(change.node)
    for state, span in kept.items():
        if row[state] < 0 or row[state] > 1:
            event = f"{name} = {spell_state(network.symbols.model.states_of(change.node)[state])}"
            problem = f"this edit leaves the probability of {event} at {row[state]:.6g}"
            return Diagnostic(problem, span, "a probability lies between 0 and 1")
    if np.isnan(row).any() or sums_to_one(row[None])[0]:
        return None
    total = row[list(kept)].sum() if kept else row.sum()
    others = [span for span in kept.values() if span != change.span]
    return Diagnostic(
        f"the probabilities set in this row of {name} sum to {total:.6g}",
        change.span,
        "a row sums to 1; entries that the scenario does not set are rescaled to make it so",
        tuple(Label(span, "another entry of the row is set here") for span in others),
    )


def _table_row(network: EditedNetwork, change: NumberEdit) -> tuple[RowKey, Floats]:
    symbols, family = network.symbols, network.probabilities(change.node)
    states = network.states_by_parent(change, family.parents)
    if missing := [symbols.model.names[each] for each in family.parents if each not in states]:
        if change.node in network.uncertain:
            raise already_reported()
        raise GbnError(
            f"this does not say which row of {symbols.spelt(change.node)} to edit",
            change.target,
            f"after the bar, give a state to {spell_list(missing)}",
        )
    if isinstance(family.conditional, Compact):
        require_table_size(symbols.model.names[change.node], family.conditional.shape)
        family.conditional = family.conditional.expanded()
        network.detach(change.node)
    row = tuple(states[parent] for parent in family.parents)
    if network.shared:
        flat = np.ravel_multi_index((0, *row), (1, *family.conditional.shape[:-1]))
        network.detach(change.node, "P", rows=np.array([flat]))
    return (change.node, *row), family.conditional[row]


def _link(network: EditedNetwork, change: NumberEdit) -> tuple[RowKey, Floats]:
    family = network.probabilities(change.node)
    if not isinstance(family.conditional, NoisyMax):
        raise GbnError(
            f"{network.symbols.spelt(change.node)} is a plain table here, so it has no links",
            change.target,
            "edit its rows with `P(...)`; `set P` and `refit` turn a noisy node into a table",
        )
    states = network.states_by_parent(change, family.parents)
    if not states:
        network.detach(change.node, "link")
        return (change.node, -1), family.conditional.leak
    if len(states) > 1:
        hint = "name one parent and its state, or none for the leak"
        raise GbnError("a link belongs to one parent", change.target, hint)
    ((parent, state),) = states.items()
    network.detach(change.node, "link", parent, np.array([state]))
    link = family.conditional.links[family.parents.index(parent)]
    return (change.node, -1, parent, state), link[state]


def _rewire(network: EditedNetwork, step: ArcChange) -> None:
    verb, parent, child, _, refit, span, *_ = step
    new_arc = {"add": (parent, child), "reverse": (child, parent)}.get(verb)
    if verb != "add" and not network.family(child).has_parent(parent):
        raise _missing_arc(network, parent, child, span)
    if new_arc and network.family(new_arc[1]).has_parent(new_arc[0]):
        raise _existing_arc(network, *new_arc, span)
    if refit:
        families = {child: [each for each in network.family(child).parents if each != parent]}
        if new_arc:
            families[new_arc[1]] = [*network.family(new_arc[1]).parents, new_arc[0]]
        _refit(network, families, span)
        for node in families:
            network.detach(node)
    else:
        _move_coefficient(network, step)
        network.detach(child, "arc", parent)
    if verb != "add":
        network.added.pop((parent, child), None)
        network.removed[parent, child] = span
    if new_arc:
        network.added[new_arc] = span


def _missing_arc(network: EditedNetwork, parent: int, child: int, span: Span) -> GbnError:
    symbols = network.symbols
    if child in network.uncertain or symbols.is_incomplete:
        return already_reported()
    tail, head = symbols.spelt(parent), symbols.spelt(child)
    parents = [symbols.model.names[each] for each in network.family(child).parents]
    hint = (
        f"the parents of {head} are {spell_list(parents)}" if parents else f"{head} has no parents"
    )
    if network.family(parent).has_parent(child):
        hint = f"did you mean {head} -> {tail}?"
    earlier = network.removed.get((parent, child))
    related = (Label(earlier, "this earlier edit took it away"),) if earlier else ()
    return GbnError([Diagnostic(f"there is no arc {tail} -> {head}", span, hint, related)])


def _existing_arc(network: EditedNetwork, parent: int, child: int, span: Span) -> GbnError:
    symbols, places = network.symbols, network.symbols.program.places
    if child in network.uncertain:
        return already_reported()
    arc = f"{symbols.spelt(parent)} -> {symbols.spelt(child)}"
    earlier = network.added.get((parent, child)) or (places and places.arc(parent, child))
    related = (Label(earlier, "it comes from here"),) if earlier else ()
    hint = "drop this edit" if symbols.is_discrete(parent) else f"write `set arc {arc} = ...`"
    return GbnError([Diagnostic(f"there is already an arc {arc}", span, hint, related)])


def _move_coefficient(network: EditedNetwork, step: ArcChange) -> None:
    arcs = network.equation(step.child).arcs
    if step.verb == "add":
        arcs[step.parent] = step.coefficient
        return
    if step.verb == "reverse":
        values = np.ravel(arcs[step.parent])
        if values.min() < values.max():
            raise GbnError(
                "this arc's coefficient depends on discrete parents, so it cannot be carried over",
                step.span,
                "add `refit`, or remove the arc and add the opposite one",
            )
        network.equation(step.parent).arcs[step.child] = float(values[0])
    del arcs[step.parent]


def _refit(network: EditedNetwork, families: Mapping[int, list[int]], span: Span) -> None:
    if network.is_general and (found := general.refitted_beside_general(network, families, span)):
        for node, family in found.items():
            network.replace(node, family)
        return
    if network.inference is None:
        if network.pending:
            network.valid_for("`refit`", span)
        for node, parents in families.items():
            network.replace(node, _unknown_family(network, node, parents))
        return
    refitted = network.inference.refit(network.valid_for("`refit`", span), families)
    for node in families:
        network.replace(node, family_of(refitted, node))


def _unknown_family(network: EditedNetwork, node: int, parents: list[int]) -> Family:
    """The shape that a refitted node will have."""
    model = network.symbols.model
    if model.states_of(node) and (noisy := _still_noisy(network, node, parents)):
        return noisy
    switching = tuple(parent for parent in parents if model.states_of(parent))
    shape = [len(model.states_of(parent)) for parent in switching]
    require_table_size(model.names[node], [*shape, len(model.states_of(node)) or 1])
    if model.states_of(node):
        return Probabilities(parents, np.full([*shape, len(model.states_of(node))], math.nan))
    unknown = np.full(shape, math.nan) if switching else math.nan
    arcs = {parent: unknown for parent in parents if parent not in switching}
    before = network.equation(node)
    by_mean = before.by_mean and kind_of(model) == "gaussian"
    return Equation(unknown, unknown, arcs, by_mean, before.by_sd, switching)


def _still_noisy(network: EditedNetwork, node: int, parents: list[int]) -> Probabilities | None:
    family = network.probabilities(node)
    noisy = family.conditional
    if not isinstance(noisy, NoisyMax) or not is_large(noisy):
        return None
    if not stays_noisy(network.snapshot().dag, node, noisy, parents):
        return None
    links = tuple(noisy.links[family.parents.index(parent)] for parent in parents)
    return Probabilities(parents, noisy._replace(links=links, leak=noisy.leak * math.nan))
