"""A tail probability of a cost model, beside Monte Carlo written by hand in NumPy."""

import math

import numpy as np

import gbndsl
from benchmarks.harness import Row, agree, best_time

ITEMS = [(100 + 25 * at, (100 + 25 * at) * (2 + at % 4)) for at in range(14)]  # p5 and p95
RISKS = [(0.03 + 0.02 * at, 1500 - 90 * at) for at in range(13)]  # chance and cost
LIMIT = 16_000
Z95 = 1.6448536269514722

MODEL = "\n".join(
    [
        *(f"node Item@{at} ~ lognormal(p5 = {a}, p95 = {b})" for at, (a, b) in enumerate(ITEMS)),
        *(f"node Risk@{at} [yes, no] {{ {p}, 1 - {p} }}" for at, (p, _) in enumerate(RISKS)),
        "node Days ~ pert(20, 26, 45)",
        "node Rate ~ uniform(80, 100)",
        "node Late [yes, no] when Days > 35",
        "correlate Item@0, Item@1 = 0.5",
        "node Total = sum(Item@*) + Rate * Days + 1500 * (Late = yes) + "
        + " + ".join(f"{cost} * (Risk@{at} = yes)" for at, (_, cost) in enumerate(RISKS)),
    ]
)


def by_hand(draws):
    generator, hits, block = np.random.default_rng(1), 0, 50_000
    for _ in range(draws // block):
        scores = generator.standard_normal((len(ITEMS), block))
        scores[1] = 0.5 * scores[0] + math.sqrt(0.75) * scores[1]
        days = 20 + 25 * generator.beta(1 + 4 * 6 / 25, 5 - 4 * 6 / 25, block)
        total = generator.uniform(80, 100, block) * days + 1500 * (days > 35)
        for (low, high), score in zip(ITEMS, scores, strict=True):
            total += np.exp(math.log(low * high) / 2 + math.log(high / low) / (2 * Z95) * score)
        for chance, cost in RISKS:
            total += cost * (generator.random(block) < chance)
        hits += np.count_nonzero(total > LIMIT)
    return hits / draws


def rows():
    """NumPy runs to our standard error, which is taken as our whole interval over 3.29."""
    ours, answer = best_time(
        lambda spec: spec.query(f"P(Total > {LIMIT})"), lambda: gbndsl.loads(MODEL)
    )
    error = answer.error / 3.29
    draws = round(answer.value * (1 - answer.value) / error**2, -5)
    theirs, estimate = best_time(by_hand, lambda: int(draws), repeats=1)
    agree(answer.value, estimate, 0, 5 * math.sqrt(2) * error)
    work = f"P(Total > limit) = {answer.value:.2g}, 29 sources, to a standard error of {error:.1g}"
    yield Row(work, ours, f"NumPy, {draws:,.0f} draws", theirs, 3)
