"""M(s) = E exp(s Y) for complex s, of the skewed and bounded distributions, with bounds.

Y is a shifted and scaled x(u), with x = e^u or the logistic function, and u has a density w that
is analytic. Moving the integral of w(u) exp(s x(u)) to the line Im u = psi puts x in the upper
half plane, where exp(i t x) decays instead of oscillating. There the trapezoid rule with step h
errs by at most (I_0 + I_2psi) / (exp(2 pi psi / h) - 1), where I_y is the integral of the modulus
along Im u = y.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import AnyArray, Floats
from gbndsl.inference.mixed.exact.polynomials import Inapplicable
from gbndsl.model import laws

_STEPS = 42.0  # 2 pi psi / h
_FAINTEST = -56.0  # the log density of u at which the line is cut off
_CUT_OFF = 1e-22  # more than the mass that this loses
_LEAST_SHAPE = 0.2
_ROUNDING = 8 * np.finfo(np.float64).eps


class Line(NamedTuple):
    """Values x and weights of the trapezoid rule, along Im u = 0, psi and 2 psi."""

    points: AnyArray
    weights: AnyArray


@lru_cache(maxsize=256)
def _lines(family: str, a: float, b: float = 1.0) -> Line:
    """Of lognormal(0, a), or of the gamma, Weibull or beta with these shapes and scale 1."""
    if family == "lognormal":
        mode, sd, below, above = 0.0, a, 0.0, 0.0
    elif min(a, b) < _LEAST_SHAPE:
        raise Inapplicable
    elif family == "beta":
        mode, sd, below, above = math.log(a / b), math.sqrt(1 / a + 1 / b), 60 / a, 60 / b
    elif family == "gamma":
        mode, sd, below, above = math.log(a), 1 / math.sqrt(a), 60 / a, 0.0
    else:
        mode, sd, below, above = 0.0, 1 / a, 60 / a, 0.0
    psi = min(0.6 / max(a, 1.0) if family == "weibull" else 0.6, 2 * sd)
    step = math.tau * psi / _STEPS
    count = math.ceil((26 * sd + below + above) / step)
    u = mode - 13 * sd - below + step * np.arange(count) + 1j * psi * np.arange(3)[:, None]
    x = np.exp(u)
    if family == "lognormal":
        logs = -((u / a) ** 2) / 2
    elif family == "beta":
        logs, x = a * u - (a + b) * np.log1p(x), x / (1 + x)
    else:
        logs = a * u - (x if family == "gamma" else np.exp(a * u))
    logs -= logs[0].real.max()
    kept = logs[1].real > _FAINTEST
    weights = np.exp(logs[:, kept])
    return Line(x[:, kept], weights / weights[0].real.sum())


class Transform:
    """Of `shift + scale x`. Where x has no upper end, Re(s) scale must not be positive."""

    def __init__(self, law: laws.Law, factor: float) -> None:
        """For the factor times a draw from a law with scalar numbers."""
        if not isinstance(law, laws.Continuous) or isinstance(law, laws.StudentT):
            raise Inapplicable
        self.shift, self.scale = factor * float(law.location), factor * float(law.scale)
        self.is_bounded = math.isfinite(law.ends[1])
        shapes = [float(each) for each in law.shapes]
        if isinstance(law, laws.LogNormal):
            self.scale *= math.exp(law.mu)
            self._line = _lines("lognormal", float(law.sigma))
        elif isinstance(law, laws.Triangular):  # a rising beta(2, 1), and then a falling one
            (c,), rising, falling = shapes, _lines("beta", 2.0), _lines("beta", 1.0, 2.0)
            self._line = Line(
                np.hstack([c * rising.points, c + (1 - c) * falling.points]),
                np.hstack([c * rising.weights, (1 - c) * falling.weights]),
            )
        elif self.is_bounded:
            self._line = _lines("beta", *(shapes or [1.0]))
        else:
            self._line = _lines("gamma" if isinstance(law, laws.Gamma) else "weibull", *shapes)

    def _origin(self, tilt: AnyArray | float) -> AnyArray:
        """The end of x from which it is measured, so that no exponential exceeds 1."""
        return np.asarray(1.0 * (tilt * self.scale > 0))

    def at_real(self, tilts: Floats) -> Floats:
        """ln M."""
        points, weights = (each[0].real for each in self._line)
        origins = self._origin(tilts)
        sums = np.exp((tilts * self.scale)[:, None] * (points - origins[:, None])) @ weights
        found: Floats = np.log(sums + _CUT_OFF) + tilts * (self.shift + self.scale * origins)
        return found

    def along(self, tilt: float, step: float, first: int, count: int) -> AnyArray:
        """ln M(tilt + i k step) for `count` values of k. As k = a B + b, it is a matrix product."""
        origin, width = self._origin(tilt), math.isqrt(count) + 1
        points, weights = self._line.points[1] - origin, self._line.weights[1]
        phases = 1j * step * abs(self.scale) * points
        rows = np.arange(first, first + count, width)[:, None] * phases + tilt * self.scale * points
        sums = ((weights * np.exp(rows)) @ np.exp(phases[:, None] * np.arange(width))).ravel()
        sums = sums[:count] if self.scale > 0 else sums[:count].conj()
        s = tilt + 1j * step * np.arange(first, first + count)
        return np.asarray(np.log(sums) + s * (self.shift + self.scale * origin))

    def envelope(self, tilt: float, frequencies: Floats) -> Floats:
        """A bound on ln |M(tilt + i t)| that falls with t."""
        origin, points = self._origin(tilt), self._line.points[1]
        heights = np.abs(self._line.weights[1]) * np.exp(tilt * self.scale * (points.real - origin))
        sums = np.exp(-abs(self.scale) * frequencies[:, None] * points.imag) @ heights
        logs = np.log(sums + _CUT_OFF) + tilt * (self.shift + self.scale * origin)
        found: Floats = np.minimum(logs, self.at_real(np.array([tilt])))
        return found

    def relative_error(self, tilt: float) -> float:
        """A bound on the error of `along`, as a share of M(tilt)."""
        exponents = tilt * self.scale * (self._line.points.real - self._origin(tilt))
        axis, line, edge = (np.abs(self._line.weights) * np.exp(exponents)).sum(axis=1)
        return float(((axis + edge) / math.expm1(_STEPS) + _ROUNDING * line + _CUT_OFF) / axis)
