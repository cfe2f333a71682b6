"""One number of a declaration: its value in each run, and the parameters that it rests on."""

from __future__ import annotations

import math
from typing import NamedTuple

from gbndsl.compiler.expansion.iterations import Iterations
from gbndsl.compiler.expansion.scope import Scope
from gbndsl.core.diagnostics import Span, already_reported
from gbndsl.model.draft import Fitting
from gbndsl.model.formulas import Constant, Formula, Leaf, Shared, Value, leaves, substitute


class Slot(NamedTuple):
    """`formula` is None for a plain parameter, which is the literal at `span`."""

    values: Value
    formula: Formula | None
    span: Span
    fixed: bool = False


def is_literal(formula: Formula) -> bool:
    return isinstance(formula, Constant) and formula.span is not None


def make_slot(
    scope: Scope,
    runs: Iterations,
    formula: Formula,
    span: Span,
    target: str,
    *,
    fixed: bool = False,
    shares: bool = False,
    is_definition: bool = False,
) -> Slot:
    """Literals become shared numbers in a loop, or if the caller says that it `shares` them.

    Beside a `let` they are constants. `target` labels them, as in `sd Level@t`.
    """
    if isinstance(formula, Constant) and formula.span:
        span = formula.span
        if fixed and math.isnan(formula.value):
            scope.mistakes.fixed_but_unknown(runs.place(span))
            raise already_reported()
        if not (shares or runs.variables):
            return Slot(formula.value, None, span, fixed)
    label = target if is_literal(formula) else f"number in {target}"

    def share(leaf: Leaf) -> Formula:
        if not (isinstance(leaf, Constant) and leaf.span):
            return leaf
        is_kept = fixed or (is_definition and not math.isnan(leaf.value))
        return scope.literal(leaf, label, Fitting.FIXED if is_kept else Fitting.ONCE)

    if (shares or runs.variables) and not any(isinstance(x, Shared) for x in leaves(formula)):
        formula = substitute(formula, share)
    # Adding 0 turns the -0 of a product into the 0 that the block form would have.
    return Slot(scope.evaluate(formula, runs) + 0.0, formula, span, fixed)
