"""The point masses of a sum of tables, by convolution along the junction tree.

Values are counted in the largest decimal unit that divides them all, so equal sums merge exactly.
Only positive numbers are added, so a far tail keeps its relative accuracy.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Floats, Ints, equal_within_rounding
from gbndsl.inference.mixed.configurations import Scope
from gbndsl.inference.mixed.exact.cliques import Cliques
from gbndsl.inference.mixed.exact.polynomials import Inapplicable, widened

_NEGLIGIBLE = 1e-60
_MOST_ATOMS, _MOST_WORK = 2**22, 2**29
_WORK_PER_CALL, _WORK_PER_SORTED = 2000, 8
_Masses = tuple[Ints, Floats]


class Atoms(NamedTuple):
    """`lost` bounds the mass that was left out. `size` is that of the terms behind a value."""

    values: Floats
    masses: Floats
    lost: float
    size: float

    @property
    def total(self) -> float:
        return float(self.masses.sum())

    def tail(self, x: float, upper: bool, closed: bool) -> float:
        is_equal = equal_within_rounding(self.values, x, self.size)
        return float(self.masses[np.where(is_equal, closed, (self.values > x) == upper)].sum())


def atoms_of(cliques: Cliques, tables: Mapping[Scope, Floats], size: float) -> Atoms:
    """A cell of NaN has a continuous term, so no configuration with it is an atom."""
    logs = cliques.log_expectation(tables, lambda s: np.log(1.0 * ~np.isnan(tables[s]))[..., None])
    if (mass := math.exp(logs[0])) < _NEGLIGIBLE:
        return Atoms(np.empty(0), np.empty(0), mass, size)
    offset = float(tables[()])
    varying = {scope: table for scope, table in tables.items() if scope}
    multiple, per_one = _unit(np.concatenate([[0.0], *varying.values()], axis=None), size)
    own = [np.zeros(clique.joint.shape) for clique in cliques.steps]
    for scope, table in varying.items():
        step = cliques.home(scope)
        own[step] += widened(
            np.round(table * per_one) / multiple, scope, cliques.steps[step].variables
        )
    convolver = _Convolver()
    received: list[list[tuple[Scope, dict[Scope, _Masses]]]] = [[] for _ in own]

    def given(step: int, cell: Scope) -> _Masses:
        """Of all that lies below the clique, in one of its cells."""
        states = dict(zip(cliques.steps[step].variables, cell, strict=True))
        found = np.array([int(own[step][cell])]), np.ones(1)
        for scope, message in received[step]:
            found = convolver.convolve(found, message[tuple(states[node] for node in scope)])
        return found

    for step, (variables, joint, chances, parent) in enumerate(cliques.steps[:-1]):
        is_atom, message = (joint > 0) & ~np.isnan(own[step]), {}
        for row in np.ndindex(joint.shape[:-1]):
            cells = [(*row, state) for state in np.flatnonzero(is_atom[row]).tolist()]
            message[row] = convolver.mix([(0, chances[cell], given(step, cell)) for cell in cells])
        received[parent].append((variables[:-1], message))
        received[step].clear()
    counts, masses = given(cliques.root, ())
    return Atoms(offset + counts * multiple / per_one, masses, convolver.lost, size)


def _unit(values: Floats, size: float) -> tuple[float, float]:
    """As a fraction. Numbers that are no short decimals are rounded below what counts as equal."""
    values = values[~np.isnan(values)]
    for digits in range(13):
        scaled = values * 10.0**digits
        if size * 10.0**digits < 2**53 and np.allclose(scaled, np.round(scaled), 1e-15, 0):
            return float(np.gcd.reduce(np.round(scaled).astype(np.int64)) or 1), 10.0**digits
    return 1.0, 2.0 ** min(60 - math.frexp(size)[1], 1000)


class _Convolver:
    """Arithmetic on sorted values with their masses, within a budget of work."""

    def __init__(self) -> None:
        self.lost, self._work_left = 0.0, _MOST_WORK

    def convolve(self, first: _Masses, second: _Masses) -> _Masses:
        (values, masses), longer = sorted((first, second), key=lambda each: len(each[0]))
        return self.mix([(x, mass, longer) for x, mass in zip(values, masses, strict=True)])

    def mix(self, parts: Sequence[tuple[int, float, _Masses]]) -> _Masses:
        """Of distributions that each have a shift and a weight."""
        count = sum(len(values) for _, _, (values, _) in parts)
        self._work_left -= count + _WORK_PER_CALL * len(parts)
        if count > 4 * _MOST_ATOMS or self._work_left < 0:
            raise Inapplicable
        if not count:
            return np.empty(0, dtype=np.int64), np.empty(0)
        values = np.concatenate([values + shift for shift, _, (values, _) in parts])
        masses = np.concatenate([masses * weight for _, weight, (_, masses) in parts])
        if len(parts) == 1:
            return values, masses
        if int(values.max()) - (low := int(values.min())) < 4 * count:
            masses = np.bincount(values - low, masses)
            values = np.arange(low, low + len(masses))
        else:
            self._work_left -= _WORK_PER_SORTED * count
            values, places = np.unique(values, return_inverse=True)
            masses = np.bincount(places, masses)
        kept = masses >= _NEGLIGIBLE
        self.lost += float(masses[~kept].sum())
        if np.count_nonzero(kept) > _MOST_ATOMS:
            raise Inapplicable
        return values[kept], np.asarray(masses[kept], dtype=np.float64)
