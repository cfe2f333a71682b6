"""Random rows from a network with general nodes or correlations, or given events."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gbndsl.core.arrays import AnyArray, indices
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.inference.planner import rows_for
from gbndsl.inference.sampling.engine import Sampler
from gbndsl.inference.sampling.forward import Draws
from gbndsl.inference.sampling.proposal import log_sum
from gbndsl.inference.sampling.schedule import scheduled
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from gbndsl.model.dataset import DataSet
from gbndsl.model.evidence import evidence_within, nodes_in

if TYPE_CHECKING:
    from numpy.random import Generator

_TRIAL_DRAWS, _MOST_TRIAL_DRAWS = 2**16, 2**20
_ENOUGH_KEPT, _FEWEST_KEPT = 2000, 200  # of the trial draws, were they judged as the rows are
_CELLS_AT_ONCE = 2**20
_ROUNDING = 1e-9


def general_draws(model: Model, evidence: Evidence, generator: Generator) -> ExactDraws | KeptDraws:
    """Exact if the evidence and its ancestors are for an exact engine."""
    model, evidence = model.intervened(evidence.forced), evidence._replace(forced={})
    above = model.dag.ancestors(indices(nodes_in(evidence)))
    special = [*model.general, *(node for group in model.correlations for node in group.nodes)]
    if evidence.events or above[special].any():
        return KeptDraws(model, evidence, generator)
    return ExactDraws(model, evidence, above, generator)


def _as_rows(model: Model, columns: list[Any]) -> DataSet:
    states = tuple(map(model.states_of, range(len(model))))
    # Adding 0 turns -0.0 into 0.0.
    kinds = (np.int32 if own else np.float64 for own in states)
    cells = (np.array(column + 0, kind) for column, kind in zip(columns, kinds, strict=True))
    return DataSet(model.names, states, tuple(cells))


class ExactDraws:
    """The nodes `above` the evidence come from an exact engine, and the others follow them."""

    note = None

    def __init__(
        self, model: Model, evidence: Evidence, above: AnyArray, generator: Generator
    ) -> None:
        self._model, self._generator, self._above = model, generator, np.flatnonzero(above)
        self._evidence = evidence_within(evidence, above, above.cumsum() - 1)
        self._engine = rows_for(model.renumbered(self._above)) if above.any() else None
        given = self._above.tolist()
        self._forward = scheduled(model, NO_EVIDENCE, range(len(model)), given)

    def take(self, count: int) -> DataSet:
        names, generator = sorted(self._forward.sources.values()), self._generator
        noise = dict(zip(names, generator.standard_normal((len(names), count)), strict=True))
        draws = Draws(noise, count)
        if self._engine:
            columns = self._engine.sample(count, self._evidence, generator).columns
            draws.values.update(zip(self._above.tolist(), columns, strict=True))
        self._forward.run(draws)
        return _as_rows(self._model, list(map(draws.column, range(len(self._model)))))


class KeptDraws:
    """Rejection sampling: a draw of weight w is kept with the probability w / (the greatest yet).

    So no row repeats. They follow the posterior but for weights greater than any that was seen,
    whose share is about (the greatest weight) / (the sum of all).
    """

    def __init__(self, model: Model, evidence: Evidence, generator: Generator) -> None:
        self._model, self._generator = model, generator
        self._sampler = sampler = Sampler(model, evidence).adapt()
        self._block = min(max(_CELLS_AT_ONCE // len(model), 256), _TRIAL_DRAWS // 4)
        self._heaviest, self._tried, self._kept = -math.inf, 0, 0
        self._spare = [np.empty(0)] * len(model)
        logs, worth = np.empty(0), 0.0
        while len(logs) < _TRIAL_DRAWS or (worth < _ENOUGH_KEPT and len(logs) < _MOST_TRIAL_DRAWS):
            logs = np.append(logs, self._draws().log_weights)
            self._heaviest = float(logs.max())
            worth = math.exp(log_sum(logs) - self._heaviest) if self._heaviest > -math.inf else 0.0
        if not worth:
            sampler.require_effective(0.0, len(logs))
        if worth < _FEWEST_KEPT:
            named = spell_list(model.names[node] for node in dict.fromkeys(nodes_in(evidence)))
            raise GbnError(
                f"too few draws agree with what is known of {named}: {len(logs):,} would give "
                f"only {worth:.0f} rows",
                hint="give less evidence; a posterior this hard needs an MCMC tool",
            )
        self._missed = 0.0 if np.ptp(logs) < _ROUNDING else 1 / worth

    @property
    def note(self) -> str | None:
        """None if all weights are equal, which makes the rows exact."""
        if not (self._missed and self._tried):
            return None
        return (
            "the rows are not exact: they were picked from weighted draws, of which "
            f"{100 * self._kept / self._tried:.3g}% were kept; a probability in them may be off by "
            f"about {self._missed:.1g}"
        )

    def _draws(self) -> Draws:
        shape = len(self._sampler.sources) + 1, self._block
        with np.errstate(all="ignore"):
            return self._sampler.through_proposal(self._generator.standard_normal(shape))

    def take(self, count: int) -> DataSet:
        parts, held = [self._spare], len(self._spare[0])
        while held < count:
            draws = self._draws()
            logs = draws.log_weights
            self._heaviest = max(self._heaviest, float(logs.max()))
            kept = np.flatnonzero(self._generator.random(len(logs)) < np.exp(logs - self._heaviest))
            parts.append([draws.column(node)[kept] for node in range(len(self._model))])
            held += len(kept)
            self._tried, self._kept = self._tried + len(logs), self._kept + len(kept)
        columns = list(map(np.concatenate, zip(*parts, strict=True)))
        self._spare = [column[count:] for column in columns]
        return _as_rows(self._model, [column[:count] for column in columns])
