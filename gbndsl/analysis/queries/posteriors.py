"""Functions that ask about one network: its distribution, exact or simulated, and its graph."""

from __future__ import annotations

import math
from itertools import combinations, pairwise
from typing import cast

import numpy as np

from gbndsl.analysis.queries.context import Context
from gbndsl.core.arrays import Floats, Ints, indices
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.independence import minimal_imap, open_path
from gbndsl.core.names import counted, spell
from gbndsl.inference import Inference
from gbndsl.model import Evidence, Marginals, Result, Table
from gbndsl.model.evidence import Event, all_of, nodes_in
from gbndsl.model.results import Column, LazyColumn, unused_key

_SEED = 0
_FEW_DRAWS = 100
_ENDS_SHOWN = 12


def posterior(context: Context, *nodes: int) -> Result:
    wanted = context.named_or_unsettled(nodes)
    notes = () if len(wanted) else ("Every node is observed or forced.",)
    return Result(nodes=_marginals(context, wanted), notes=notes)


def filtered(context: Context, *nodes: int) -> Result:
    from gbndsl.inference.filtering import Filter
    from gbndsl.model.indexing import time_steps

    model, evidence, wanted = context.model, context.evidence, context.named_or_unsettled(nodes)
    if not len(wanted):
        return posterior(context)
    steps = time_steps(model, wanted.tolist(), nodes_in(evidence._replace(forced={})))
    return Result(nodes=_finite(context, wanted, Filter(model, steps).marginals(wanted, evidence)))


def mean(context: Context, node: int) -> Result:
    return Result(value=float(_marginals(context, indices([node])).means[0]))


def variance(context: Context, node: int) -> Result:
    return Result(value=float(_marginals(context, indices([node]), with_means=False).variances[0]))


def sd(context: Context, node: int) -> Result:
    return Result(
        value=math.sqrt(_marginals(context, indices([node]), with_means=False).variances[0])
    )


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
    given = context.evidence._replace(forced=everything.forced)
    return Result(value=float(context.inference.log_evidence_given(everything, given)))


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
    if context.inference.is_mixture(gaussian, context.evidence):
        note += " These are the moments of a mixture, which `components` lists."
    return Result(
        rows=Table(columns),
        tables={"table": table} if table else {},
        facts={"order": names, "mean": answer.mean, "covariance": answer.covariance},
        notes=(note,),
    )


def components(context: Context, *nodes: int) -> Result:
    model, wanted = context.model, indices(nodes)
    weights, means, covariances, switches = context.inference.components(wanted, context.evidence)
    context.require_finite(wanted, "mean", means.T)
    context.require_finite(wanted, "variance", covariances.T)
    names = list(context.names(wanted))
    numbers: dict[str, Column] = {"weight": weights}
    for at, name in enumerate(names):
        suffix = f" {name}" if len(names) > 1 else ""
        numbers[f"mean{suffix}"] = means[:, at]
        numbers[f"variance{suffix}"] = covariances[:, at, at]
    for one, other in combinations(range(len(names)), 2):
        numbers[f"covariance {names[one]}, {names[other]}"] = covariances[:, one, other]

    def labels(states: tuple[str, ...], chosen: Ints) -> LazyColumn:
        return LazyColumn(len(chosen), lambda row: states[chosen[row]])

    columns: dict[str, Column] = {}
    for node, chosen in switches.items():
        key = unused_key(model.names[node], numbers | columns)
        columns[key] = labels(model.states_of(node), chosen)
    return Result(rows=Table(columns | numbers))


def _marginals(context: Context, nodes: Ints, with_means: bool = True) -> Marginals:
    inference = Inference(context.model, with_means)
    return _finite(context, nodes, inference.marginals(nodes, context.evidence))


def _finite(context: Context, nodes: Ints, marginals: Marginals) -> Marginals:
    if len(marginals.means):
        gaussian = nodes[context.model.cardinalities[nodes] == 0]
        context.require_finite(gaussian, "mean", marginals.means)
        context.require_finite(gaussian, "variance", marginals.variances)
    return marginals


def _covariances(context: Context, first: int, second: int) -> Floats:
    nodes = indices(dict.fromkeys((first, second)))
    matrix = cast(
        Floats, Inference(context.model, with_means=False).joint(nodes, context.evidence).covariance
    )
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


def simulate(context: Context, draws: int, *nodes: int) -> Result:
    model, wanted = context.model, context.named_or_unsettled(nodes)
    wanted = wanted[model.cardinalities[wanted] > 0]
    estimates, errors, effective = context.inference.simulate(
        wanted, context.evidence, draws, np.random.default_rng(_SEED)
    )
    notes = [
        f"Approximate: likelihood weighting with {draws:,} draws, worth {effective:,.0f} "
        "independent ones. The seed is fixed."
    ]
    if effective < _FEW_DRAWS:
        notes.append("With so few effective draws, the standard errors themselves are unreliable.")
    columns: dict[str, Column] = {
        "node": context.names(np.repeat(wanted, model.cardinalities[wanted])),
        "state": [state for node in wanted.tolist() for state in model.states_of(node)],
        "estimate": estimates,
        "standard_error": errors,
    }
    facts = {"approximate": True, "draws": draws, "effective_draws": float(effective)}
    return Result(rows=Table(columns), facts=facts, notes=tuple(notes))


def independent(context: Context, first: list[int], second: list[int], given: list[int]) -> Result:
    dag, names = context.model.dag, context.model.names
    path = open_path(dag, first, second, given)
    if path is None:
        return Result(value=True)

    def drawn(nodes: list[int]) -> str:
        return spell(names[nodes[0]]) + "".join(
            f" {'<-' if dag.arc_index(before, node) is None else '->'} {spell(names[node])}"
            for before, node in pairwise(nodes)
        )

    is_long = len(path) > 2 * _ENDS_SHOWN
    shown = " ... ".join(
        map(drawn, [path[:_ENDS_SHOWN], path[-_ENDS_SHOWN:]] if is_long else [path])
    )
    facts = {"path": [names[node] for node in path]}
    return Result(value=False, facts=facts, notes=(f"Open path: {shown}",))


def imap(context: Context, *order: int) -> Result:
    model = context.model
    families = minimal_imap(model.dag, order)
    parents = {
        model.names[node]: [model.names[parent] for parent in family]
        for node, family in zip(order, families, strict=True)
    }
    arcs = [(parent, child) for child, family in parents.items() for parent in family]
    note = f"This order needs {counted(len(arcs), 'arc')}"
    if len(order) == len(model):
        note += f"; the network has {model.dag.arc_count:,}"
    rows = Table({"from": [arc[0] for arc in arcs], "to": [arc[1] for arc in arcs]})
    return Result(rows=rows, facts={"parents": parents}, notes=(f"{note}.",))
