"""The `let`s that one version's scenarios see when they are applied to the other version."""

from __future__ import annotations

from gbndsl.compiler.program import Program
from gbndsl.model import Model
from gbndsl.model.formulas import Formula, Shared, substitute
from gbndsl.model.shared import SharedNumbers


def numbers_across(own: Program, other: Program | None, model: Model) -> SharedNumbers:
    """For `model`, which is the network of `other` in the names of `own`.

    The statements' formulas keep their own values, so that an edited `let` moves no limit. Only the
    other's numbers can be edited by name, since only they feed that network.
    """
    numbers = [each._replace(name_span=None) for each in own.numbers]
    if other is None or not other.numbers:
        return SharedNumbers(numbers, model.with_numbers_moved(None))
    theirs, count = other.shared, len(numbers)

    def moved(formula: Formula) -> Formula:
        return substitute(formula, lambda x: Shared(x.position + count) if type(x) is Shared else x)

    for at in {at for scenario in own.scenarios.values() for at in scenario.numbers}:
        if (partner := theirs.index.get(numbers[at].label)) is not None:  # as edited so far
            value = theirs.numbers[partner].value
            formula = numbers[at].formula or Shared(partner + count)
            numbers[at] = numbers[at]._replace(value=value, formula=formula)
    numbers += [x._replace(formula=x.formula and moved(x.formula)) for x in theirs.numbers]
    uses = [use._replace(formula=moved(use.formula)) for use in theirs.uses]
    rows = [[at + count for at in row] for row in theirs.rows]
    model = model.with_numbers_moved(count)
    return SharedNumbers(numbers, model, theirs.entries, theirs.written, uses, rows)
