"""Random models that must be sampled, each with a question whose answer is known.

The answers are closed forms, or quadrature over one variable.
"""

import math

import numpy as np
from scipy import integrate, special, stats

_Z = np.linspace(-12, 12, 24_001)
_PHI = np.exp(-(_Z**2) / 2) / math.sqrt(math.tau)


def over_score(values):
    """The mean of a smooth function of a standard normal, given at `_Z`."""
    return float(integrate.simpson(values * _PHI, x=_Z))


def number(generator, low, high):
    return round(float(generator.uniform(low, high)), 3)


def lognormal_product(generator, sigma, count=3):
    """X is log-normal with mu 0; returns its sigma. `max` hides that from any closed form."""
    sigmas = [number(generator, sigma / 2, sigma) for _ in range(count)]
    rho = number(generator, -0.5, 0.8)
    lines = [f"node L{at} ~ lognormal(0, sigma = {each})" for at, each in enumerate(sigmas)]
    product = " * ".join(f"L{at}" for at in range(count))
    lines += [f"correlate L0, L1 = {rho}", f"node X = max({product}, 0)"]
    return lines, math.sqrt(sum(s * s for s in sigmas) + 2 * rho * sigmas[0] * sigmas[1])


def gamma_sum(generator, count):
    """X is gamma, with the sum of the shapes."""
    shapes = [number(generator, 0.5, 4) for _ in range(count)]
    lines = [f"node G{at} ~ gamma(shape = {each}, scale = 2)" for at, each in enumerate(shapes)]
    lines.append("node X = " + " + ".join(f"G{at}" for at in range(count)))
    return lines, shapes, stats.gamma(sum(shapes), scale=2)


def moments(generator):
    lines, s = lognormal_product(generator, 0.5)
    mean, variance = math.exp(s * s / 2), math.exp(s * s) * math.expm1(s * s)
    asked = [
        ("mean(X)", mean),
        ("variance(X)", variance),
        ("sd(X) / mean(X)", variance**0.5 / mean),
    ]
    return lines, *asked[generator.integers(3)]


def heavy_lognormal(generator):
    lines, s = lognormal_product(generator, 1.6)
    if generator.random() < 0.5:
        return lines, "mean(X)", math.exp(s * s / 2)
    return lines, "sd(X)", math.sqrt(math.exp(s * s) * math.expm1(s * s))


def heavy_student(generator):
    df, asks_mean = number(generator, 2.6, 5), generator.random() < 0.5
    lines = [f"node T ~ student_t({df - asks_mean * 1.2})", "node U ~ uniform(1, 2)"]
    lines.append("node X = abs(T) * U" if asks_mean else "node X = T * U")
    if not asks_mean:
        return lines, "variance(X)", df / (df - 2) * 7 / 3
    df -= 1.2
    return lines, "mean(X)", 1.5 * 2 * math.sqrt(df) / ((df - 1) * special.beta(df / 2, 0.5))


def probability(generator):
    lines, s = lognormal_product(generator, 1)
    z = number(generator, -2, 2)
    return lines, f"P(X > {math.exp(s * z)!r})", stats.norm.sf(z)


def quantile(generator):
    lines, _, law = gamma_sum(generator, 4)
    level = generator.choice([1e-5, 0.01, 0.3, 0.5, 0.8, 0.95, 0.999, 0.999999])
    return lines, f"quantile(X, {level})", law.ppf(level)


def rare_sum(generator):
    lines, _, law = gamma_sum(generator, int(generator.choice([2, 6, 20])))
    p = 10 ** -number(generator, 3, 12)
    if generator.random() < 0.3:
        return lines, f"P(X < {law.ppf(p):.17g})", p
    return lines, f"P(X > {law.isf(p):.17g})", p


def rare_product(generator):
    lines, s = lognormal_product(generator, 1, int(generator.choice([2, 5, 12])))
    z = number(generator, 3, 7)
    return lines, f"P(X > {math.exp(s * z)!r})", stats.norm.sf(z)


def rare_in_several_ways(generator):
    """Any one of some unlike nodes may pass the limit."""
    limit, zs = 1000, [number(generator, 4.3, 5.3) for _ in range(5)]
    sigmas = [number(generator, 0.2, 3) for _ in zs]
    lines = [
        f"node L{at} ~ lognormal({math.log(limit) - z * s!r}, sigma = {s})"
        for at, (z, s) in enumerate(zip(zs, sigmas, strict=True))
    ]
    lines.append("node X = max(L0, L1, L2, L3, L4)")
    return lines, f"P(X > {limit})", -math.expm1(stats.norm.logcdf(zs).sum())


def rare_on_both_sides(generator):
    """A B > c has two regions, and neither lies on an axis."""
    c, shift = number(generator, 6, 16), number(generator, 0, 0.5)
    lines = [f"node A ~ normal({shift}, sd = 1)", "node B ~ normal(0, sd = 1)"]
    lines.append("node X = max(A * B, 0)")
    with np.errstate(divide="ignore"):
        return lines, f"P(X > {c})", over_score(special.ndtr(-c / np.abs(_Z + shift)))


def rare_cost(generator):
    """Skewed items and risks, convolved on a grid. The tail is reached in several ways."""
    step, size = 0.02, 2**15
    edges, spectrum, lines = step * (np.arange(size + 1) - 0.5), 1.0, []
    for at in range(8):
        mu, sigma = number(generator, 0, 1.5), number(generator, 0.2, 0.8)
        lines.append(f"node L@{at} ~ lognormal({mu}, sigma = {sigma})")
        masses = -np.diff(stats.lognorm.sf(edges, sigma, scale=math.exp(mu)))
        spectrum = spectrum * np.fft.rfft(masses, 4 * size)
    total = "node X = max(0, sum(L@*))" if generator.random() < 0.3 else "node X = sum(L@*)"
    for at in range(6):
        p, cost = number(generator, 0.01, 0.3), int(generator.integers(1, 12))
        lines.append(f"node R{at} [yes, no] {{ {p}, 1 - {p} }}")
        total += f" + {cost} * (R{at} = yes)"
        turns = np.arange(2 * size + 1) * round(cost / step) / (4 * size)
        spectrum = spectrum * (1 - p + p * np.exp(-1j * math.tau * turns))
    above = 1 - np.fft.irfft(spectrum)[:size].cumsum()
    at = int(np.argmax(above < 10 ** -number(generator, 2, 7)))
    return [*lines, total], f"P(X > {edges[at + 1]:.17g})", above[at]


def rare_risk(generator):
    """Each way to the tail needs both a state and a far score."""
    chances = [number(generator, 0.002, 0.2) for _ in range(5)]
    sigmas, limit = [number(generator, 0.8, 1.2) for _ in chances], number(generator, 20, 200)
    lines = []
    for at, (p, s) in enumerate(zip(chances, sigmas, strict=True)):
        lines += [
            f"node R{at} [yes, no] {{ {p}, 1 - {p} }}",
            f"node C{at} ~ lognormal(0, sigma = {s})",
        ]
    lines.append(f"node X = max({', '.join(f'C{at} * (R{at} = yes)' for at in range(5))})")
    each = chances * stats.lognorm.sf(limit, sigmas)
    return lines, f"P(X > {limit})", -math.expm1(np.log1p(-each).sum())


def rare_jump(generator):
    """A small chance of a large loss, which carries much of the mean."""
    p = 10 ** -number(generator, 2, 7)
    lines = [f"node R [yes, no] {{ {p!r}, {1 - p!r} }}", "node U ~ uniform(0, 1)"]
    lines.append(f"node X = sqrt(U) * (1 + {1 / p!r} * (R = yes))")
    return lines, "mean(X)", 4 / 3


def conjugate_counts(generator):
    shape, counts = number(generator, 1, 4), generator.poisson(generator.uniform(1, 12), 6)
    lines = [f"node R ~ gamma(shape = {shape}, rate = 0.5)"]
    lines += [f"node N{at} ~ poisson(R)" for at in range(6)]
    seen = ", ".join(f"N{at} = {each}" for at, each in enumerate(counts))
    law = stats.gamma(shape + counts.sum(), scale=1 / 6.5)
    mass = stats.gamma.logpdf(1, shape, scale=2) + stats.poisson.logpmf(counts, 1).sum()
    asked = [
        (f"mean(R | {seen})", law.mean()),
        (f"sd(R | {seen})", law.std()),
        (f"quantile(R, 0.9 | {seen})", law.ppf(0.9)),
        (f"P(R > {law.isf(1e-4):.17g} | {seen})", 1e-4),
        (f"log_evidence({seen})", mass - law.logpdf(1)),
    ]
    return lines, *asked[generator.integers(5)]


def observed_total(generator):
    """Given the sum of gammas, a term's share of it is beta."""
    lines, shapes, law = gamma_sum(generator, 4)
    total = float(law.ppf(generator.choice([0.1, 0.5, 0.9, 0.9999])))
    if generator.random() < 0.3:
        return lines, f"log_evidence(X = {total!r})", law.logpdf(total)
    return lines, f"mean(G0 | X = {total!r})", total * shapes[0] / sum(shapes)


def given_a_tail(generator):
    lines, shapes, law = gamma_sum(generator, 5)
    limit = float(law.isf(10 ** -number(generator, 0.5, 8)))
    beyond = stats.gamma.sf(limit, sum(shapes) + 1, scale=2) / law.sf(limit)
    return lines, f"mean(G0 | X > {limit!r})", 2 * shapes[0] * beyond


def linear_findings(generator):
    """Two precise readings of a normal node whose mean is skewed."""
    s, sd, y = number(generator, 0.3, 1), number(generator, 0.001, 0.5), number(generator, 0, 6)
    lines = [f"node L ~ lognormal(0, sigma = {s})", "node G ~ normal(L, sd = 0.7)"]
    lines.append(f"node Y ~ normal(G, sd = {sd})")
    level, noise = np.exp(s * _Z), sd * sd / 2
    weights = stats.norm.pdf(y, level, math.sqrt(0.49 + noise))
    means = (level * noise + y * 0.49) / (0.49 + noise)
    truth = over_score(weights * (level + means)) / over_score(weights)
    seen = f"Y = {y}, G = {y} sd {sd}"
    return lines, f"mean(L | {seen}) + mean(G | {seen})", truth


def observed_state(generator):
    s, a = number(generator, 0.3, 0.8), number(generator, -9, -1)
    lines = [f"node L ~ lognormal(0, sigma = {s})", f"node C [yes, no] ~ logistic({a} + L)"]
    level = np.exp(s * _Z)
    chance = special.expit(a + level)
    if generator.random() < 0.4:
        return lines, "P(C = yes)", over_score(chance)
    return lines, "mean(L | C = yes)", over_score(chance * level) / over_score(chance)


KINDS = {
    "plain": (moments, probability, quantile),
    "heavy tails": (heavy_lognormal, heavy_student, rare_jump),
    "rare events": (
        rare_sum,
        rare_cost,
        rare_risk,
        rare_product,
        rare_in_several_ways,
        rare_on_both_sides,
    ),
    "evidence": (conjugate_counts, observed_total, given_a_tail, linear_findings, observed_state),
}
