"""Values against Python's own arithmetic, and derivatives against finite differences."""

import math
import operator

import numpy as np
import pytest

from gbndsl.model.formulas import (
    OPERATORS,
    Chain,
    Constant,
    Operation,
    Shared,
    differentiate,
    evaluate,
    first_fault,
)

UNARY = {"negate": operator.neg, "exp": math.exp, "log": math.log, "sqrt": math.sqrt, "abs": abs}
UNARY["not"] = operator.not_
BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
BINARY |= {"^": math.pow, "min": min, "max": max, "<": operator.lt, "<=": operator.le}
BINARY |= {">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
BINARY |= {"and": lambda a, b: bool(a and b), "or": lambda a, b: bool(a or b)}
A, B, C = map(Shared, range(3))


def gradient(formula, point):
    total = np.zeros(len(point))
    for position, derivative in differentiate(formula, point)[1]:
        total[position] += derivative
    return total


def differences(function, point, step=1e-6):
    return [
        (function(*(point + shift)) - function(*(point - shift))) / (2 * step)
        for shift in step * np.eye(len(point))
    ]


@pytest.mark.parametrize("name", sorted(set(OPERATORS) - {"if"}))
@pytest.mark.parametrize("point", [(0.7, 2.3), (3.1, 0.4)])
def test_each_operator_has_its_value_and_derivatives(name, point):
    function, count = (UNARY[name], 1) if name in UNARY else (BINARY[name], 2)
    formula, point = Operation(name, (A, B)[:count]), np.array(point[:count])
    assert evaluate(formula, point) == pytest.approx(float(function(*point)))
    expected = differences(lambda *values: float(function(*values)), point)
    assert gradient(formula, point) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("point", [(0.5, 2.0, 1.5), (2.5, 0.3, -1.5)])
def test_the_chain_rule_adds_up_the_uses_of_a_number(point):
    product = Chain(("*", "/"), (A, Operation("exp", (C,)), B))
    power = Operation("^", (A, Operation("abs", (C,))))
    choice = Operation("if", (Operation("<", (A, B)), product, power))
    formula, point = Chain(("-", "+"), (choice, product, A)), np.array(point)

    def function(a, b, c):
        return (a * math.exp(c) / b if a < b else a ** abs(c)) - a * math.exp(c) / b + a

    assert evaluate(formula, point) == pytest.approx(function(*point))
    assert gradient(formula, point) == pytest.approx(differences(function, point), abs=1e-7)


def test_a_branch_that_is_not_taken_may_be_undefined():
    formula = Operation("if", (Operation(">", (A, Constant(0.0))), Operation("sqrt", (A,)), A))
    point = np.array([-4.0])
    assert (evaluate(formula, point), first_fault(formula, point)) == (-4, None)
    assert gradient(formula, point) == [1]


@pytest.mark.parametrize(
    ("name", "problem", "row"),
    [("/", "divides by zero", 1), ("log", "logarithm of 0", 1), ("sqrt", "root of -1", 2)],
)
def test_a_fault_has_its_cause_and_first_row(name, problem, row):
    column = Constant(np.array([1.0, 0.0, -1.0, 0.0]))
    fault = first_fault(Operation(name, (Constant(1.0), column) if name == "/" else (column,)))
    assert problem in fault.problem
    assert fault.row == row


def test_an_unknown_number_is_no_fault():
    assert first_fault(Chain(("+",), (A, Constant(1.0))), np.array([np.nan])) is None
