"""A general node with its states in another order, or in other names and units."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from gbndsl.model.distributions import LISTED, SELECTED, THRESHOLD, Distribution, percentile
from gbndsl.model.formulas import Constant, Formula, InState, Leaf, NodeValue, Operation
from gbndsl.model.general import GeneralNode

_ONE = Constant(1.0)
_POSITIVE = "lognormal", "gamma", "exponential", "weibull"
_POWERS = {"sd": 1, "scale": 1, "variance": 2, "rate": -1, "shape": 0, "sigma": 0, "df": 0}


def _of(operator: str, *operands: Formula) -> Formula:
    return Operation(operator, operands)


def with_picked_states(
    node: GeneralNode, own: Sequence[int] | None, parents: Mapping[str, list[int]]
) -> GeneralNode:
    """Each list has, for every new state, the old position or -1."""

    def moved(leaf: Leaf) -> Formula:
        if isinstance(leaf, InState) and leaf.node in parents:
            return leaf._replace(state=parents[leaf.node].index(leaf.state))
        return leaf

    if not parents.keys().isdisjoint(node.parents()):
        node = node.with_leaves(moved)
    if own is None:
        return node
    family, (first, *cuts) = node.distribution.family, node.arguments
    if family not in (LISTED, SELECTED) and list(own) == list(range(len(own)))[::-1]:
        turned = [_of("not" if family == THRESHOLD else "negate", x) for x in (first, *cuts[::-1])]
        return node._replace(arguments=tuple(turned))
    chances = [*_chances(node), Constant(0.0)]
    keys = tuple(f"state{at + 1}" for at in range(len(own)))
    distribution = Distribution(SELECTED if node.distribution.is_definition else LISTED, keys)
    return GeneralNode(distribution, tuple(chances[at] for at in own), node.shared)


def _chances(node: GeneralNode) -> Sequence[Formula]:
    """Of each state, as `laws.ordered_logit` has them."""
    family, (score, *cuts) = node.distribution.family, node.arguments
    if family in (LISTED, SELECTED):
        return node.arguments
    if family == THRESHOLD:
        return score, _of("not", score)
    if family == "logistic":
        score, cuts = _of("negate", score), [Constant(0.0)]

    def odds(low: Formula, high: Formula) -> Formula:
        return _of("exp", _of("-", low, high))

    def chance(low: Formula, high: Formula) -> Formula:
        divisor = _of("*", _of("+", _ONE, odds(score, high)), _of("+", _ONE, odds(low, score)))
        return _of("/", _of("-", _ONE, odds(low, high)), divisor)

    return [chance(*ends) for ends in pairwise([Constant(-math.inf), *cuts, Constant(math.inf)])]


def with_parents_renamed(
    node: GeneralNode, renames: Mapping[str, tuple[str, float, float]]
) -> GeneralNode:
    """Each gives a new name, whose value is scale x + offset."""

    def renamed(leaf: Leaf) -> Formula:
        if isinstance(leaf, InState) and leaf.node in renames:
            return leaf._replace(node=renames[leaf.node][0])
        if not (isinstance(leaf, NodeValue) and leaf.names[0] in renames):
            return leaf
        name, scale, offset = renames[leaf.names[0]]
        value: Formula = leaf._replace(names=(name,))
        value = _of("-", value, Constant(offset)) if offset else value
        return value if scale == 1 else _of("/", value, Constant(scale))

    return node.with_leaves(renamed)


def in_units(node: GeneralNode, scale: float, offset: float) -> GeneralNode | None:
    """The node scale X + offset, or None if that is not in the same family."""
    if (scale, offset) == (1, 0):
        return node
    (family, keys), arguments = node.distribution, node.arguments
    if family in ("beta", "poisson", "binomial") or (family in _POSITIVE and (offset or scale < 0)):
        return None
    if keys == ("df",):
        keys, arguments = (*keys, "location", "scale"), (*arguments, Constant(0.0), _ONE)

    def converted(key: str, value: Formula) -> Formula:
        if key == "mu":
            return _of("+", value, Constant(math.log(scale)))
        factor = abs(scale) ** _POWERS[key] if key in _POWERS else scale
        value = value if factor == 1 else _of("*", Constant(factor), value)
        return _of("+", value, Constant(offset)) if offset and key not in _POWERS else value

    arguments = tuple(map(converted, keys, arguments))
    if scale < 0 and keys[0] == "low":
        arguments = arguments[::-1]
    elif scale < 0 and percentile(keys[0]) is not None:
        keys = tuple(f"p{100 - (percentile(key) or 0):.14g}" for key in keys[::-1])
        arguments = arguments[::-1]
    return GeneralNode(Distribution(family, keys), arguments, node.shared)
