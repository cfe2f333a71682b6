"""`set`, `shift` and `scale` on the numbers of a Gaussian node."""

from __future__ import annotations

import math
import sys
from typing import NamedTuple

import numpy as np

from gbndsl.compiler.editing.arcs import missing_arc
from gbndsl.compiler.editing.network import EditedNetwork
from gbndsl.compiler.program import NumberEdit
from gbndsl.core.arrays import equal_within_rounding
from gbndsl.core.diagnostics import Diagnostic, GbnError, ImpossibleEvidence, Span
from gbndsl.model import Evidence
from gbndsl.model.families import Equation, Numbers

_LOST_SHARE = 0.05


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


def change_equation(network: EditedNetwork, change: NumberEdit) -> None:
    equation = network.equation(change.node)
    edit = _Edit(change, equation, _selected_rows(network, change, equation))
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
        raise missing_arc(network, change.parent, change.node, change.target)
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
    if network.symbols.model.kind == "gaussian":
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
