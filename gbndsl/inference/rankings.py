"""What the analyses of all engines share: the `effect` of a parameter, and joining rankings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gbndsl.core.arrays import Floats, Ints
from gbndsl.inference.protocol import Ranking
from gbndsl.model.entries import EntryColumns
from gbndsl.model.evidence import Moment, Quantity


def effect_of(
    target: int | Quantity,
    derivatives: Mapping[str, Floats],
    steps: Floats | float = 1.0,
    sd: float | None = None,
) -> Floats:
    """The target's first-order response to a natural step h of each parameter, without units.

    `sd` is the posterior sd s of a Gaussian target; a probability has none.

        an event or a discrete node    h max |dP|
        a mean or an sd                h |d| / s
        a variance                     h |d| / s^2
        a Gaussian node                h sqrt(d_mean^2 / s^2 + d_variance^2 / (2 s^4))
    """
    moves = [np.abs(each) * steps for each in derivatives.values()]
    effect: Floats
    if sd is None:
        effect = np.max(moves, axis=0)
    elif isinstance(target, Moment):
        effect = moves[0] / sd / (sd if target.statistic == "variance" else 1.0)
    else:
        effect = np.hypot(moves[0] / sd, moves[1] / sd / sd / math.sqrt(2))
    return effect


def coarse(values: Floats, bits: int) -> Floats:
    """Rounded to this many bits, so that values which differ only by rounding tie."""
    fraction, exponent = np.frexp(values)
    rounded: Floats = np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)
    return rounded


def taken(ranking: Ranking, chosen: Ints) -> Ranking:
    columns = {name: column[chosen] for name, column in ranking.columns.items()}
    return Ranking(ranking.parameters.take(chosen), columns, ranking.key[chosen], ranking.notes)


def renumbered(ranking: Ranking, nodes: Ints) -> Ranking:
    """From a part of a network, which has these nodes, to the whole."""
    own = ranking.parameters
    parents = np.where(own.parents < 0, -1, nodes[own.parents])
    return ranking._replace(parameters=own._replace(nodes=nodes[own.nodes], parents=parents))


def joined(parts: Sequence[Ranking]) -> Ranking:
    return Ranking(
        EntryColumns(*map(np.concatenate, zip(*(part.parameters for part in parts), strict=True))),
        {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns},
        np.concatenate([part.key for part in parts]),
        tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )
