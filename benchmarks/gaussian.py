"""KL, posteriors and arc ranking in Gaussian networks, beside dense numpy, pgmpy and GTSAM.

Every run of ours gets new network objects, so no cached order, factor or answer is timed.
"""

from __future__ import annotations

import gc
import json
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

import gbndsl
from benchmarks import shapes
from benchmarks.harness import Row, agree, best_time, peak_memory, run_process
from gbndsl.core.dag import Dag
from gbndsl.model import Model

KL_TARGETS = {100: 2, 1_000: 50, 10_000: 5_000}
POSTERIOR_TARGETS = {100: 5, 1_000: 20, 10_000: 20}
LARGEST_FOR_PGMPY = 1_000


def fresh(model: Model) -> gbndsl.GaussianNetwork:
    if len(model) >= 100_000:
        gc.collect()  # the factor that the last copy cached
    return gbndsl.GaussianNetwork(
        Model.of(model.gaussian.replace(dag=Dag(model.dag.starts, model.dag.parents)))
    )


def without_an_arc(model: Model) -> Model:
    """The last node, which has the most ancestors, loses its first parent."""
    child = len(model) - 1
    parents, weights = (
        model.dag.parents_of(child),
        model.gaussian.coefficients[model.dag.arcs_into(child)],
    )
    kept = dict(zip(parents[1:].tolist(), weights[1:], strict=True))
    return Model.of(model.gaussian.with_arcs({child: kept}))


def our_kl(model: Model) -> tuple[float, float]:
    edited = without_an_arc(model)
    return best_time(lambda pair: gbndsl.kl(*pair).value, lambda: (fresh(model), fresh(edited)))


def our_posterior(model: Model, evidence: dict[int, float]) -> tuple[float, Any]:
    named = {model.names[node]: value for node, value in evidence.items()}
    elapsed, found = best_time(lambda network: network.posterior(named), lambda: fresh(model))
    return elapsed, np.array([[found[name][key] for name in found] for key in ("mean", "variance")])


def our_ranking(model: Model) -> tuple[float, Any]:
    return best_time(lambda network: network.query("rank_arcs()"), lambda: fresh(model))


def equations(model: Model) -> Any:
    matrix = np.eye(len(model), order="F")
    matrix[model.dag.children, model.dag.parents] = -model.gaussian.coefficients
    return matrix


def dense_root(model: Model, matrix: Any) -> tuple[Any, Any]:
    """The means, and the lower triangle whose square is the covariance."""
    effects = lapack.dtrtri(matrix, lower=True, unitdiag=True)[0]
    means = effects @ model.gaussian.intercepts
    effects *= np.sqrt(model.gaussian.variances)
    return means, effects


def dense_kl(model: Model) -> tuple[float, float]:
    """The textbook formula, from one covariance and one precision matrix."""
    edited = without_an_arc(model)

    def work() -> float:
        means, root = dense_root(model, equations(model))
        other = equations(edited)
        move = (
            solve_triangular(other, edited.gaussian.intercepts, lower=True, check_finite=False)
            - means
        )
        other /= np.sqrt(edited.gaussian.variances)[:, None]
        covariance, precision = root @ root.T, other.T @ other
        logs = np.log(edited.gaussian.variances / model.gaussian.variances).sum()
        trace = np.vdot(precision, covariance)
        return float(trace - len(model) + move @ precision @ move + logs) / 2

    return best_time(work)


def dense_posterior(model: Model, evidence: dict[int, float]) -> tuple[float, Any]:
    seen, values = list(evidence), np.array(list(evidence.values()))

    def work() -> Any:
        means, root = dense_root(model, equations(model))
        covariance = root @ root.T
        factor = np.linalg.cholesky(covariance[np.ix_(seen, seen)])
        gains = solve_triangular(factor, covariance[seen], lower=True)
        means += solve_triangular(factor, values - means[seen], lower=True) @ gains
        variances = covariance.diagonal() - np.einsum("ij,ij->j", gains, gains)
        return np.delete([means, variances], seen, axis=1)

    return best_time(work)


def pgmpy_posterior(model: Model, evidence: dict[int, float]) -> tuple[float, Any]:
    import pandas
    from pgmpy.factors.continuous import LinearGaussianCPD
    from pgmpy.models import LinearGaussianBayesianNetwork

    names, dag, network = model.names, model.dag, LinearGaussianBayesianNetwork()
    network.add_nodes_from(names)
    network.add_edges_from(fresh(model).arcs)
    for node, name in enumerate(names):
        beta = [model.gaussian.intercepts[node], *model.gaussian.coefficients[dag.arcs_into(node)]]
        parents = [names[parent] for parent in dag.parents_of(node)]
        network.add_cpds(
            LinearGaussianCPD(name, beta, model.gaussian.variances[node] ** 0.5, parents)
        )
    row = pandas.DataFrame({names[node]: [value] for node, value in evidence.items()})
    elapsed, (free, means, covariance) = best_time(lambda: network.predict_probability(row))
    order = np.argsort([model.index[name] for name in free])
    return elapsed, np.array([means[0], covariance.diagonal()])[:, order]


def gtsam_posterior(model: Model, evidence: dict[int, float]) -> tuple[float, Any]:
    """The graph of factors, with the evidence substituted, is built outside the timing."""
    import gtsam

    graph, dag = gtsam.GaussianFactorGraph(), model.dag
    for node in range(len(model)):
        keys = [node, *dag.parents_of(node).tolist()]
        terms = dict(
            zip(keys, [1.0, *-model.gaussian.coefficients[dag.arcs_into(node)]], strict=True)
        )
        side = model.gaussian.intercepts[node] - sum(
            terms[key] * evidence.get(key, 0) for key in keys
        )
        blocks = [
            each for key in keys if key not in evidence for each in (key, np.eye(1) * terms[key])
        ]
        if blocks:
            noise = gtsam.noiseModel.Diagonal.Variances(model.gaussian.variances[[node]])
            graph.add(gtsam.JacobianFactor(*blocks, np.array([side]), noise))
    free = [node for node in range(len(model)) if node not in evidence]

    def work() -> Any:
        tree = graph.eliminateMultifrontal()
        means = tree.optimize()
        return np.array([(means.at(key)[0], tree.marginalCovariance(key)[0, 0]) for key in free]).T

    return best_time(work)


def window_rows() -> Iterator[Row]:
    for size, target in KL_TARGETS.items():
        model = shapes.window(size)
        (ours, found), (theirs, expected) = our_kl(model), dense_kl(model)
        agree(found, expected)
        yield Row(f"KL, one arc removed, Window({size:,})", ours, "dense numpy", theirs, target)
    for size, target in POSTERIOR_TARGETS.items():
        model = shapes.window(size)
        evidence = shapes.sampled_evidence(model)
        ours, found = our_posterior(model, evidence)
        peers = {"GTSAM": gtsam_posterior(model, evidence)}
        if size <= LARGEST_FOR_PGMPY:
            peers["pgmpy"] = pgmpy_posterior(model, evidence)
        for _, expected in peers.values():
            agree(found, expected, absolute=1e-6)  # pgmpy rounds covariances
        peer = min(peers, key=lambda name: peers[name][0])
        yield Row(f"All posteriors, Window({size:,})", ours, peer, peers[peer][0], target)
    model = shapes.window(1_000)
    ours, ranking = our_ranking(model)
    child, parent = model.names[-1], model.names[model.dag.parents_of(len(model) - 1)[0]]
    costs = {(row["from"], row["to"]): row["kl"] for row in ranking.rows}
    agree(costs[parent, child], dense_kl(model)[1])
    marginals = our_posterior(model, {})[0]
    yield Row("Ranking all arcs, Window(1,000)", ours, "all marginals", marginals, 5, at_most=True)


def shape_rows(sizes: tuple[int, ...] = (1_000, 3_000)) -> Iterator[Row]:
    for size in sizes:
        for name, shape in shapes.SHAPES.items():
            model = shape(size)
            evidence = shapes.sampled_evidence(model)
            for work, (ours, found), (theirs, expected) in (
                ("KL", our_kl(model), dense_kl(model)),
                (
                    "All posteriors",
                    our_posterior(model, evidence),
                    dense_posterior(model, evidence),
                ),
            ):
                agree(found, expected)
                yield Row(f"{work}, {name}({size:,})", ours, "dense numpy", theirs, 0.8)


def large_times(size: int, repeats: int = 3) -> dict[str, float]:
    """Each size gets the same number of runs, so that neither has more luck than the other."""
    model = shapes.window(size)
    named = {model.names[node]: value for node, value in shapes.sampled_evidence(model).items()}

    def timed(work: Any) -> float:
        return min(best_time(work, lambda: fresh(model), repeats=1)[0] for _ in range(repeats))

    return {
        "KL": our_kl(model)[0],
        "All posteriors": timed(lambda network: network.posterior(named)),
        "Ranking all arcs": timed(lambda network: network.query("rank_arcs()")),
    }


def large_rows() -> Iterator[Row]:
    command = [sys.executable, "-m", "benchmarks.gaussian"]

    small, large = (json.loads(run_process([*command, size])) for size in (100_000, 1_000_000))
    for work, ours in large.items():
        yield Row(f"{work}, Window(1,000,000)", ours, "at 100,000", small[work], 15, at_most=True)
    peak = peak_memory([*command, 1_000_000])
    yield Row("Memory for those three", peak, "the limit", 3e9, 1, at_most=True, unit="bytes")


def rows() -> Iterator[Row]:
    large_times(10_000)  # imports the engines, as any long-running program has
    yield from window_rows()
    yield from shape_rows()
    yield from large_rows()


if __name__ == "__main__":
    large_times(10_000)
    print(json.dumps(large_times(int(sys.argv[1]))))
