"""The mixtures of many small groups of nodes, such as every family, from a few solves."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Floats, Ints, offsets
from gbndsl.inference.mixed.configurations import (
    NO_NODES,
    Scope,
    projected,
    shape_of,
)
from gbndsl.inference.mixed.posterior import MixedPosterior, Mixture, matrix_pairs

_FEW = 2
_CELLS_AT_ONCE, _BYTES_PER_CELL = 2**22, 128


class NodeGroup(NamedTuple):
    """The arguments of `MixedPosterior.mixture`."""

    targets: Ints
    also: Sequence[int]


def group_mixtures(
    posterior: MixedPosterior, groups: Sequence[NodeGroup]
) -> Iterator[tuple[int, Mixture]]:
    """Each group's number and mixture. Those that follow the same switches are solved together."""
    if len(groups) <= _FEW:
        yield from enumerate(posterior.mixture(*group) for group in groups)
        return
    nodes = np.unique(np.concatenate([NO_NODES, *(group.targets for group in groups)]))
    free = nodes[np.isnan(posterior.constants[nodes])]
    by_node = dict(zip(free.tolist(), posterior.scopes(free), strict=True))
    alike: dict[Scope, list[int]] = {}
    scopes = []
    for number, (targets, also) in enumerate(groups):
        switches = {each for node in targets.tolist() for each in by_node.get(node, ())}
        alike.setdefault(tuple(sorted(switches)), []).append(number)
        scopes.append(tuple(sorted({*switches, *also})))
    counts = {scope: math.prod(shape_of(posterior.model, scope)) for scope in (*scopes, *alike)}
    tables = dict(zip(counts, map(np.ravel, posterior.tables(list(counts))), strict=True))

    @cache
    def live_configurations(scope: Scope, own: Scope) -> tuple[Ints, Ints]:
        """The scope's live configurations, and which live one of its part each agrees with."""
        model, live = posterior.model, np.flatnonzero(tables[scope])
        within = projected(model, scope, live, own)
        return live, np.flatnonzero(tables[own]).searchsorted(within)

    at_once = min(_CELLS_AT_ONCE, limits.memory_budget() / _BYTES_PER_CELL)
    for own, numbers in alike.items():
        cells = np.cumsum([counts[own] * len(groups[each].targets) ** 2 for each in numbers])
        for run in np.split(numbers, np.flatnonzero(np.diff(cells // at_once)) + 1):
            members = [groups[number].targets for number in run]
            moments = _moments(posterior, members, own, np.flatnonzero(tables[own]))
            for number, (means, covariances) in zip(run.tolist(), moments, strict=True):
                scope = scopes[number]
                live, at = live_configurations(scope, own)
                yield number, Mixture(scope, live, tables[scope][live], means[at], covariances[at])


def _moments(
    posterior: MixedPosterior, groups: list[Ints], scope: Scope, configurations: Ints
) -> Iterator[tuple[Floats, Floats]]:
    places = cache(matrix_pairs)
    pairs = np.concatenate([group[places(len(group))] for group in groups], axis=1)
    targets = np.concatenate(groups)
    means, covariances = posterior.pair_moments(targets, pairs, scope, configurations)
    widths = np.array([len(group) for group in groups])
    for width, start, corner in zip(widths, offsets(widths), offsets(widths**2), strict=False):
        block = covariances[:, corner : corner + width**2]
        yield means[:, start : start + width], block.reshape(len(means), width, width)
