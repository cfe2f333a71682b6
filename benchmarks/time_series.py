"""Smoothing and filtering of state-space models, beside statsmodels.

Both sides have their model loaded, and get new readings in every run, so no answer is reused.
We keep the order of elimination between runs. The rows marked "first query" do not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import gbndsl
from benchmarks.gaussian import fresh
from benchmarks.harness import Row, agree, best_time
from gbndsl.core.dag import Dag
from gbndsl.inference.filtering import Filter
from gbndsl.model import Evidence, GaussianBlock, Model

SIZES = (
    (1, 1, 10_000),
    (10, 4, 1_000),
    (10, 4, 10_000),
    (50, 20, 1_000),
    (3, 2, 5_000),
    (25, 5, 2_000),
    (100, 30, 300),
)
TARGET = 2
_ROUNDS = 3  # the two sides take turns, so that a busy moment does not fall on one alone


class Series:
    """Each of d states follows itself and three others. Each of m sensors reads three states."""

    def __init__(
        self, d: int, m: int, steps: int, missing: float = 0.0, first: float = 1.0
    ) -> None:
        generator = np.random.default_rng(0)
        self.transition, self.design = np.zeros((d, d)), np.zeros((m, d))
        for matrix, size in ((self.transition, 0.15), (self.design, 1.0)):
            for row in matrix:
                chosen = generator.choice(d, min(d, 3), replace=False)
                row[chosen] = size * generator.uniform(0.5, 1, len(chosen))
                row[chosen] *= generator.choice([-1, 1], len(chosen))
        np.fill_diagonal(self.transition, 0.7)
        self.noise, self.first = generator.uniform(0.5, 1.5, d + m), first
        self.is_seen = generator.random((steps, m)) >= missing
        self.nodes = np.arange(steps * (d + m)).reshape(steps, d + m)
        self.states, self.sensors = self.nodes[:, :d].ravel(), self.nodes[:, d:][self.is_seen]
        self.steps, self.runs = self.nodes.ravel() // (d + m), 0

    def model(self) -> Model:
        d, nodes = len(self.transition), self.nodes
        (to, of), (sensor, state) = self.transition.nonzero(), self.design.nonzero()
        parents = np.append(nodes[:-1, of], nodes[:, state])
        children = np.append(nodes[1:, to], nodes[:, d + sensor])
        weights = np.append(
            np.tile(self.transition[to, of], len(nodes) - 1),
            np.tile(self.design[sensor, state], len(nodes)),
        )
        dag, origin = Dag.from_arcs(nodes.size, parents, children)
        variances = np.tile(self.noise, len(nodes))
        variances[:d] = self.first
        names = [f"X{node}" for node in range(nodes.size)]
        return Model.of(GaussianBlock(names, dag, weights[origin], np.zeros(nodes.size), variances))

    def readings(self) -> Any:
        self.runs += 1
        values = np.random.default_rng(self.runs).normal(size=self.is_seen.shape)
        return np.where(self.is_seen, values, np.nan)

    def peer(self, readings: Any) -> Any:
        from statsmodels.tsa.statespace import kalman_smoother as module

        m, d = self.design.shape
        peer = module.KalmanSmoother(m, d, d)
        peer.bind(readings)
        peer["design"], peer["obs_cov"] = self.design, np.diag(self.noise[d:])
        peer["transition"], peer["selection"] = self.transition, np.eye(d)
        peer["state_cov"] = np.diag(self.noise[:d])
        peer.initialize_known(np.zeros(d), self.first * np.eye(d))
        peer.set_smoother_output(module.SMOOTHER_STATE | module.SMOOTHER_STATE_COV)
        return peer


def _row(
    label: str,
    series: Series,
    ours: Callable[[Any], Any],
    prepare: Callable[[Any], Any],
    method: str,
) -> Row:
    readings = series.readings()
    peer = series.peer(readings)
    result, prefix = getattr(peer, method)(), "smoothed" if method == "smooth" else "filtered"
    means, covariances = (getattr(result, f"{prefix}_state{end}") for end in ("", "_cov"))
    # statsmodels stops updating its covariances before they have all their digits.
    found = ours(prepare(readings))
    is_state = np.isin(found.nodes, series.states)
    moments = found.means[is_state], found.variances[is_state]
    agree(moments, [means.T.ravel(), covariances.diagonal().ravel()], 1e-6, 1e-6)
    times = [
        (
            best_time(ours, lambda: prepare(series.readings()), seconds=0.2)[0],
            best_time(getattr(peer, method), seconds=0.2)[0],
        )
        for _ in range(_ROUNDS)
    ]
    mine, theirs = np.min(times, axis=0)
    return Row(label, mine, "statsmodels", theirs, TARGET)


def series_rows(label: str, series: Series, first_query: bool = False) -> Iterator[Row]:
    """The smoother is timed through the public API, from a mapping of names to readings."""
    model = series.model()
    network, names = gbndsl.GaussianNetwork(model), [model.names[n] for n in series.sensors]

    def named(readings: Any, new: bool = False) -> Any:
        asked = fresh(model) if new else network
        asked.parents(names[0])  # a loaded model has its index of names, its order and its means
        _ = asked.model.gaussian.means
        return asked, dict(zip(names, readings[series.is_seen].tolist(), strict=True))

    def smoothed(given: Any) -> Any:
        return given[0].posterior(given[1]).result.nodes

    def evidence(readings: Any) -> Evidence:
        values = readings[series.is_seen].tolist()
        return Evidence(dict(zip(series.sensors.tolist(), values, strict=True)))

    yield _row(f"Smoother, {label}", series, smoothed, named, "smooth")
    if first_query:
        work = f"Smoother, {label}, first query"
        yield _row(work, series, smoothed, partial(named, new=True), "smooth")
    ours = partial(Filter(model, series.steps).marginals, series.states)
    yield _row(f"Filter, {label}", series, ours, evidence, "filter")


def rows() -> Iterator[Row]:
    for size in SIZES:
        label = "d = {}, m = {}, T = {:,}".format(*size)
        yield from series_rows(label, Series(*size), first_query=True)
        yield from series_rows(f"{label}, a tenth missing", Series(*size, missing=0.1))
