"""One Gaussian network with exact nodes, written from other origins, in other units or order."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    """Numbers are quarters, so that they stay exact beside 1.7e12. `world` is a possible case."""

    arcs: dict
    means: dict
    sds: dict
    by_mean: set
    world: dict
    findings: dict
    targets: tuple
    edited: str

    @property
    def nodes(self):
        return list(self.means)


def random_problem(generator):
    nodes = [f"N{at}" for at in generator.permutation(generator.integers(4, 7))]
    arcs, means, sds, world = {}, {}, {}, {}

    def quarters(*choices):
        return Fraction(int(generator.choice(choices)), 4)

    for at, node in enumerate(nodes):
        parents = [each for each in nodes[:at] if generator.random() < 0.5] or nodes[:at][-1:]
        arcs |= {(parent, node): quarters(-8, -4, -3, 2, 4, 4, 6, 12) for parent in parents}
        means[node] = quarters(*range(-12, 13))
        sds[node] = quarters(0, 0, 2, 4, 7) if parents else quarters(3, 4, 8)
        pull = sum(arcs[parent, node] * (world[parent] - means[parent]) for parent in parents)
        world[node] = means[node] + pull + sds[node] * quarters(-6, -3, -1, 2, 5)
    first, second, *rest = generator.permutation(nodes).tolist()
    kinds = generator.choice(["seen", "seen", "seen", "read", ""], len(rest)).tolist()
    findings = {node: kind for node, kind in zip(rest, ["seen", *kinds[1:]], strict=True) if kind}
    if len(findings) > 1 and generator.random() < 0.3:
        findings[list(findings)[-1]] = "do"
    by_mean = {node for node in nodes if generator.random() < 0.4}
    edited = str(generator.choice(nodes))
    return Problem(arcs, means, sds, by_mean, world, findings, (first, second), edited)


def written(number):
    return repr(float(number))


class View:
    """Each node is written as `unit * node + origin`. A seed shuffles lines and findings."""

    def __init__(self, problem, units=None, origins=None, seed=None):
        self.problem, self._seed = problem, seed
        self.units = units or dict.fromkeys(problem.nodes, 1)
        self.origins = origins or dict.fromkeys(problem.nodes, 0)

    def _shuffled(self, lines):
        if self._seed is None:
            return lines
        return np.random.default_rng(self._seed).permutation(lines).tolist()

    def at(self, node, value):
        return self.units[node] * value + self.origins[node]

    def coefficient(self, parent, child):
        return self.problem.arcs[parent, child] * self.units[child] / self.units[parent]

    def near(self, node, step=0):
        """The node's value in the possible case, or a step from it, as text."""
        return written(self.at(node, self.problem.world[node] + Fraction(step)))

    def network(self, moved=0):
        """`moved` is added to the mean or intercept of the edited node."""
        problem, lines = self.problem, []
        means = {node: self.at(node, mean) for node, mean in problem.means.items()}
        for node in problem.nodes:
            form, location = (
                "mean",
                means[node] + moved * self.units[node] * (node == problem.edited),
            )
            if node not in problem.by_mean:
                parents = [parent for parent, child in problem.arcs if child == node]
                form = "intercept"
                location -= sum(self.coefficient(each, node) * means[each] for each in parents)
            sd = written(problem.sds[node] * self.units[node])
            lines.append(f"node {node} {{ {form} = {written(location)}, sd = {sd} }}\n")
        lines += [f"arc {a} -> {b} = {written(self.coefficient(a, b))}\n" for a, b in problem.arcs]
        return "".join(self._shuffled(lines))

    def scenarios(self):
        node, arcs = self.problem.edited, list(self.problem.arcs)
        return (
            f"scenario moved {{ shift mean {node} by {written(self.units[node] / Fraction(2))} }}\n"
            f"scenario wider {{ scale sd {node} by 1.5 }}\n"
            f"scenario simpler {{ remove arc {' -> '.join(arcs[-1])} refit }}\n"
            f"scenario flipped {{ reverse arc {' -> '.join(arcs[0])} refit }}\n"
        )

    def evidence(self):
        forms = {"seen": "{} = {}", "do": "do {} = {}", "read": "{} = {} sd {}"}
        findings = [
            forms[kind].format(node, self.near(node), written(self.units[node]))
            for node, kind in self.problem.findings.items()
        ]
        return ", ".join(self._shuffled(findings))


def shifted(problem, generator):
    origins = [0, 1_700_000_000, 1_700_000_000_000, -3_000_000_000]
    return View(problem, origins={node: int(generator.choice(origins)) for node in problem.nodes})


def rescaled(problem, generator):
    units = ["1e-12", "1e-3", "0.3048", "1", "2.54", "3600", "1e9"]
    return View(problem, units={node: Fraction(generator.choice(units)) for node in problem.nodes})


def reordered(problem, generator):
    return View(problem, seed=int(generator.integers(2**32)))
