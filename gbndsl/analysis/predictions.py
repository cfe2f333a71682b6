"""Predictions for rows of data: those of an ensemble, and how well any of them score."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gbndsl.core.arrays import AnyArray, Floats, Ints
from gbndsl.core.mixtures import log_mean_exp, mixture_moments
from gbndsl.core.names import spell
from gbndsl.inference import rows_for
from gbndsl.io.ensembles import ErrorRecord
from gbndsl.model import Model
from gbndsl.model.dataset import DataSet


class StateScore:
    """Accuracy of the most probable state, and the information reward, 1 + log2 P(true state)."""

    def __init__(self) -> None:
        self.rows = self._right = 0
        self._reward = 0.0

    def add(self, posteriors: Floats, truth: AnyArray) -> None:
        rows = np.flatnonzero((truth >= 0) & ~np.isnan(posteriors[:, 0]))
        self.rows += len(rows)
        self._right += int(np.count_nonzero(posteriors.argmax(axis=1)[rows] == truth[rows]))
        with np.errstate(divide="ignore"):
            self._reward += len(rows) + float(np.log2(posteriors[rows, truth[rows]]).sum())

    def summary(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "accuracy": self._right / self.rows,
            "information_reward": self._reward,
            "reward_per_row": self._reward / self.rows,
        }


class ErrorScore:
    """The error of the posterior mean: its root mean square, mean size, and mean."""

    def __init__(self) -> None:
        self.rows = 0
        self._length = self._absolute = self._signed = 0.0

    def add(self, posteriors: Floats, truth: AnyArray) -> None:
        errors = posteriors[:, 0] - truth
        errors = errors[~np.isnan(errors)]
        self.rows += len(errors)
        if largest := float(np.abs(errors).max(initial=0)):
            length = largest * float(np.linalg.norm(errors / largest))
            self._length = math.hypot(self._length, length)
        self._absolute += float(np.abs(errors).sum())
        self._signed += float(errors.sum())

    def summary(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "rmse": self._length / math.sqrt(self.rows),
            "mean_absolute_error": self._absolute / self.rows,
            "bias": self._signed / self.rows,
        }


class CommitteePredictions(NamedTuple):
    """As an engine's predictions; `extras` says for each row how far the members disagree."""

    posteriors: tuple[Floats, ...]
    log_likelihood: Floats
    extras: dict[str, Floats]


def error_record(model: Model, data: DataSet, nodes: Sequence[int] | None = None) -> ErrorRecord:
    """The member's votes on its training rows, each given the rest of its row."""
    record = {}
    for node in np.flatnonzero(model.cardinalities).tolist() if nodes is None else nodes:
        (posteriors,) = rows_for(model).predict(data, np.array([node])).posteriors
        truth, size = data.columns[node], posteriors.shape[1]
        known = (truth >= 0) & ~np.isnan(posteriors[:, 0])
        cells = truth[known] * size + posteriors[known].argmax(axis=1)
        record[model.names[node]] = np.bincount(cells, minlength=size**2).reshape(size, size)
    return record


class Committee:
    """Members with the same nodes and states. With error records they vote; else they average."""

    def __init__(self, members: Sequence[Model], records: Sequence[ErrorRecord] = ()) -> None:
        self.model = members[0]
        self.members = members
        self._records = records

    def predict(self, data: DataSet, targets: Ints) -> CommitteePredictions:
        """A member that finds a row impossible has no say in it."""
        found = [rows_for(member).predict(data, targets) for member in self.members]
        posteriors, extras = [], {}
        for place, node in enumerate(targets.tolist()):
            stack = np.array([each.posteriors[place] for each in found])
            name = self.model.names[node]
            if self.model.states_of(node):
                combined, spread = self._states(name, stack)
            else:
                combined, spread = _moments(stack)
            posteriors.append(combined)
            extras[f"disagreement({spell(name)})"] = spread
        likelihoods = log_mean_exp(np.array([each.log_likelihood for each in found]))
        return CommitteePredictions(tuple(posteriors), likelihoods, extras)

    def _states(self, name: str, stack: Floats) -> tuple[Floats, Floats]:
        """The disagreement is the mean total variation distance from the members' average."""
        average = _mean(stack)
        spread = _mean(np.abs(stack - average).sum(axis=2)) / 2
        if not self._records:
            return average, spread
        votes = weighed_votes(stack, [record[name] for record in self._records])
        return np.where(np.isnan(average), np.nan, votes), spread


def weighed_votes(stack: Floats, records: Sequence[Ints]) -> Floats:
    """P(state | votes), in proportion to P(state) prod_k P(vote_k | state), from the records.

    Every count is raised by one, so that no member has a veto.
    """
    beliefs = np.tile(np.log(records[0].sum(axis=1) + 1.0), (stack.shape[1], 1))
    for posteriors, record in zip(stack, records, strict=True):
        likelihoods = np.log((record + 1.0) / (record + 1.0).sum(axis=1, keepdims=True))
        votes = ~np.isnan(posteriors[:, 0])
        beliefs[votes] += likelihoods.T[posteriors[votes].argmax(axis=1)]
    beliefs = np.exp(beliefs - beliefs.max(axis=1, keepdims=True))
    return np.asarray(beliefs / beliefs.sum(axis=1, keepdims=True))


def _moments(stack: Floats) -> tuple[Floats, Floats]:
    """The mixture's mean and variance; the disagreement is the sd of the members' means."""
    members, rows = np.nonzero(~np.isnan(stack[..., 0]))
    counts = np.bincount(rows, minlength=stack.shape[1])
    means = stack[members, rows, 0]
    mean, between = mixture_moments(1 / counts[rows], means, np.zeros(len(rows)), rows, len(counts))
    mean[counts == 0] = between[counts == 0] = np.nan
    return np.column_stack([mean, _mean(stack[..., 1]) + between]), np.sqrt(between)


def _mean(stack: Floats) -> Floats:
    """Over the members that have an answer; NaN where none has."""
    has_answer = ~np.isnan(stack)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(has_answer, stack, 0).sum(axis=0) / has_answer.sum(axis=0))
