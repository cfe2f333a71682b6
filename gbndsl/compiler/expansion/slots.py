"""One number of a declaration: its value in each run, and the parameters that it rests on."""

from __future__ import annotations

import math
from typing import NamedTuple

from gbndsl.compiler.expansion.iterations import CellColumn, Iterations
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

    def place(self, runs: Iterations, row: int = 0) -> Span:
        """A number that is just a table's cell stands there."""
        if isinstance(self.formula, CellColumn):
            return self.formula.locate(row)
        return runs.place(self.span, row)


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
    is_in_row: bool = False,
) -> Slot:
    """Literals become shared numbers in a loop, or if the caller says that it `shares` them.

    They are constants beside a `let`, and within a formula that `is_in_row` of probabilities, as
    the 1 of `1 - r.chance` is; but a `?` never is. `target` labels them, as in `sd Level@t`.
    """
    if isinstance(formula, Constant) and formula.span:
        span = formula.span
        if fixed and math.isnan(formula.value):
            scope.mistakes.fixed_but_unknown(runs.place(span))
            raise already_reported()
        if not (shares or runs.variables):
            return Slot(formula.value, None, span, fixed)
    label = target if is_literal(formula) else f"number in {target}"

    shares = (shares or bool(runs.variables)) and (is_literal(formula) or not is_in_row)
    shares = shares and not any(isinstance(leaf, Shared) for leaf in leaves(formula))

    def share(leaf: Leaf) -> Formula:
        if not (isinstance(leaf, Constant) and leaf.span and (shares or math.isnan(leaf.value))):
            return leaf
        if fixed and math.isnan(leaf.value):
            scope.mistakes.fixed_but_unknown(runs.place(leaf.span))
            raise already_reported()
        is_kept = fixed or (is_definition and not math.isnan(leaf.value))
        return scope.literal(leaf, label, Fitting.FIXED if is_kept else Fitting.ONCE)

    formula = substitute(formula, share)
    # Adding 0 turns the -0 of a product into the 0 that the block form would have.
    return Slot(scope.evaluate(formula, runs) + 0.0, formula, span, fixed)
