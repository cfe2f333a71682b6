"""Functions that ask about one network's distribution."""

from __future__ import annotations

import math
from itertools import combinations
from typing import TYPE_CHECKING, cast

import numpy as np

from gbndsl.arrays import Floats, Ints, indices
from gbndsl.diagnostics import GbnError
from gbndsl.model import Evidence, Marginals, Result, Table
from gbndsl.model.events import Event
from gbndsl.model.results import Column, LazyColumn, unused_key
from gbndsl.names import spell
from gbndsl.queries.arguments import all_of
from gbndsl.queries.context import Context

if TYPE_CHECKING:
    from gbndsl.engines.protocol import Mixtures


def posterior(context: Context, *nodes: int) -> Result:
    wanted = context.named_or_unsettled(nodes)
    notes = () if len(wanted) else ("Every node is observed or forced.",)
    return Result(nodes=_marginals(context, wanted), notes=notes)


def mean(context: Context, node: int) -> Result:
    return Result(value=float(_marginals(context, indices([node])).means[0]))


def variance(context: Context, node: int) -> Result:
    return Result(value=float(_marginals(context, indices([node])).variances[0]))


def sd(context: Context, node: int) -> Result:
    return Result(value=math.sqrt(_marginals(context, indices([node])).variances[0]))


def covariance(context: Context, first: int, second: int) -> Result:
    return Result(value=float(_covariances(context, first, second)[0, -1]))


def correlation(context: Context, first: int, second: int) -> Result:
    matrix = _covariances(context, first, second)
    for node, spread in ((first, matrix[0, 0]), (second, matrix[-1, -1])):
        if spread == 0:
            name = spell(context.model.names[node])
            problem = f"{name} has variance 0 here, so its correlation is not defined"
            raise GbnError(problem, hint="ask for the covariance, or leave it unobserved")
    value = matrix[0, -1] / math.sqrt(matrix[0, 0]) / math.sqrt(matrix[-1, -1])
    return Result(value=1.0 if first == second else float(np.clip(value, -1, 1)))


def probability(context: Context, *events: Event) -> Result:
    return Result(value=float(context.inference.probability(all_of(events), context.evidence)))


def log_evidence(context: Context, everything: Evidence) -> Result:
    """`everything` takes in what follows the bar, so this is a conditional probability."""
    value = context.inference.log_evidence(everything)
    given = context.evidence._replace(forced=everything.forced)
    if not given._replace(forced={}).is_empty:
        value -= context.inference.log_evidence(given)
    return Result(value=float(value))


def mpe(context: Context) -> Result:
    return most_probable(context)


def most_probable(context: Context, *nodes: int) -> Result:
    model = context.model
    best = context.inference.most_probable(indices(nodes) if nodes else None, context.evidence)
    pairs = zip(best.nodes.tolist(), best.states.tolist(), strict=True)
    value, logarithm = math.exp(best.log_probability), float(best.log_probability)
    too_small = f"The probability is too small to hold: its natural log is {logarithm:.6g}."
    return Result(
        value=value,
        assignment={model.names[node]: model.states_of(node)[state] for node, state in pairs},
        facts={"log_probability": logarithm, "log_joint": float(best.log_joint)},
        notes=() if value else (too_small,),
    )


def joint(context: Context, *nodes: int) -> Result:
    wanted = indices(nodes)
    is_discrete = context.model.cardinalities[wanted] > 0
    answer = context.inference.joint(wanted, context.evidence)
    table = None
    if answer.table is not None and is_discrete.any():
        table = _joint_table(context, wanted[is_discrete], answer.table)
    if answer.mean is None or answer.covariance is None or is_discrete.all():
        return Result(rows=table)
    gaussian = wanted[~is_discrete]
    context.require_finite(gaussian, "mean", answer.mean)
    context.require_finite(gaussian, "covariance", answer.covariance)
    names = list(context.names(gaussian))
    columns: dict[str, Column] = {"node": names, "mean": answer.mean}
    for name, column in zip(names, answer.covariance, strict=True):
        columns[unused_key(name, columns)] = column
    note = "The columns after the mean are the covariance matrix."
    if context.is_mixture(gaussian):
        note += " These are the moments of a mixture, which `components` lists."
    return Result(
        rows=Table(columns),
        tables={"table": table} if table else {},
        facts={"order": names, "mean": answer.mean, "covariance": answer.covariance},
        notes=(note,),
    )


def components(context: Context, *nodes: int) -> Result:
    wanted = indices(nodes)
    if context.is_mixture(wanted):
        return Result(rows=cast("Mixtures", context.inference).components(wanted, context.evidence))
    names, columns = list(context.names(wanted)), {"weight": [1.0]}
    for name, moments in _marginals(context, wanted).items():
        for statistic, value in moments.items():
            columns[f"{statistic} {name}" if len(nodes) > 1 else statistic] = [value]
    if len(nodes) > 1:
        matrix = cast(Floats, context.inference.joint(wanted, context.evidence).covariance)
        for one, other in combinations(range(len(nodes)), 2):
            columns[f"covariance {names[one]}, {names[other]}"] = [float(matrix[one, other])]
    return Result(rows=Table(columns))


def _marginals(context: Context, nodes: Ints) -> Marginals:
    marginals = context.inference.marginals(nodes, context.evidence)
    if len(marginals.means):
        gaussian = nodes[context.model.cardinalities[nodes] == 0]
        context.require_finite(gaussian, "mean", marginals.means)
        context.require_finite(gaussian, "variance", marginals.variances)
    return marginals


def _covariances(context: Context, first: int, second: int) -> Floats:
    nodes = indices(dict.fromkeys((first, second)))
    matrix = cast(Floats, context.inference.joint(nodes, context.evidence).covariance)
    context.require_finite(nodes, "covariance", matrix)
    return matrix


def _joint_table(context: Context, nodes: Ints, table: Floats) -> Table:
    def states(axis: int, names: tuple[str, ...]) -> LazyColumn:
        stride = math.prod(table.shape[axis + 1 :])
        return LazyColumn(table.size, lambda row: names[row // stride % len(names)])

    columns: dict[str, Column] = {}
    for axis, node in enumerate(nodes.tolist()):
        key = unused_key(context.model.names[node], {*columns, "probability"})
        columns[key] = states(axis, context.model.states_of(node))
    return Table(columns | {"probability": table.ravel()})
