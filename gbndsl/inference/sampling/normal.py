"""The standard normal distribution on arrays, without the cost of importing scipy."""

from __future__ import annotations

import math

import numpy as np

from gbndsl.core.arrays import Bools2D, Floats, Floats2D
from gbndsl.core.kernels import inline_helper, kernel, kernel_helper

# Wichura's algorithm AS 241 (1988): a numerator and a denominator each, highest power first.
# fmt: off
_CENTRE = (
    2509.0809287301227, 33430.57558358813, 67265.7709270087, 45921.95393154987, 13731.69376550946,
    1971.5909503065513, 133.14166789178438, 3.3871328727963665, 5226.495278852854,
    28729.085735721943, 39307.89580009271, 21213.794301586597, 5394.196021424751,
    687.1870074920579, 42.31333070160091, 1.0,
)
_TAIL = (
    0.0007745450142783414, 0.022723844989269184, 0.2417807251774506, 1.2704582524523684,
    3.6478483247632045, 5.769497221460691, 4.630337846156546, 1.4234371107496835,
    1.0507500716444169e-09, 0.0005475938084995345, 0.015198666563616457, 0.14810397642748008,
    0.6897673349851, 1.6763848301838038, 2.053191626637759, 1.0,
)
_FAR_TAIL = (
    2.0103343992922881e-07, 2.7115555687434876e-05, 0.0012426609473880784, 0.026532189526576124,
    0.29656057182850487, 1.7848265399172913, 5.463784911164114, 6.657904643501103,
    2.0442631033899397e-15, 1.421511758316446e-07, 1.8463183175100548e-05, 0.0007868691311456133,
    0.014875361290850615, 0.1369298809227358, 0.599832206555888, 1.0,
)
# fmt: on
_CENTRAL = 0.425


@inline_helper
def _rational(c: tuple[float, ...], x: float) -> float:
    above = (((c[0] * x + c[1]) * x + c[2]) * x + c[3]) * x + c[4]
    below = (((c[8] * x + c[9]) * x + c[10]) * x + c[11]) * x + c[12]
    above = ((above * x + c[5]) * x + c[6]) * x + c[7]
    return above / (((below * x + c[13]) * x + c[14]) * x + c[15])


@inline_helper
def _central_score(p: float) -> float:
    return (p - 0.5) * _rational(_CENTRE, _CENTRAL * _CENTRAL - (p - 0.5) * (p - 0.5))


@kernel_helper
def _score(p: float) -> float:
    if abs(p - 0.5) <= _CENTRAL:
        return _central_score(p)
    tail, size = min(p, 1 - p), math.inf
    if tail > 0:
        r = math.sqrt(-math.log(tail))
        size = _rational(_TAIL, r - 1.6) if r <= 5 else _rational(_FAR_TAIL, r - 5)
    return size if p > 0.5 else -size


@kernel_helper
def fill_scores(probabilities: Floats, out: Floats) -> None:
    """The first loop has no branch, so that it runs on vectors."""
    for at in range(len(out)):
        out[at] = _central_score(probabilities[at])
    for at in range(len(out)):
        if abs(probabilities[at] - 0.5) > _CENTRAL:
            out[at] = _score(probabilities[at])


@kernel
def _scores(probabilities: Floats, out: Floats) -> None:
    fill_scores(probabilities, out)


def normal_scores(probabilities: Floats) -> Floats:
    """Phi^-1(p), which is infinite at 0 and 1."""
    out = np.empty(probabilities.shape)
    _scores(probabilities.ravel(), out.reshape(-1))
    return out


@inline_helper
def _below(z: float) -> float:
    return 0.5 * math.erfc(-z * 0.7071067811865476)


@kernel
def truncate(edges: Floats2D, allowed: Bools2D, scores: Floats, masses: Floats) -> None:
    """For each draw, the normal mass of its allowed cells, and its score moved into them.

    A draw's cell c lies between its edges c and c + 1. The score keeps its rank: with the mass m,
    Phi(z) m of the allowed mass lies below the new one. Where m is 0, it stays.
    """
    cells = allowed.shape[0]
    own = np.empty(cells)
    for draw in range(len(scores)):
        total = 0.0
        for cell in range(cells):
            own[cell] = 0.0
            if allowed[cell, draw]:
                low, high = edges[cell, draw], edges[cell + 1, draw]
                mass = _below(-low) - _below(-high) if low > 0 else _below(high) - _below(low)
                own[cell] = mass if mass > 0 else 0.0
                total += own[cell]
        masses[draw] = total
        # It is counted from the nearer end, so that both tails keep their digits.
        sign = -1.0 if scores[draw] > 0 else 1.0
        left = _below(sign * scores[draw]) * total
        for step in range(cells):
            cell = step if sign > 0 else cells - 1 - step
            if own[cell] > 0 and left <= own[cell]:
                near = sign * edges[cell if sign > 0 else cell + 1, draw]
                found = _score(_below(near) + left) if near < 0 else -_score(_below(-near) - left)
                if abs(found) < math.inf:
                    scores[draw] = sign * found
                break
            left -= own[cell]
