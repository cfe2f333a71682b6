"""`filter` against one posterior for each step, and against the forward algorithm."""

from itertools import pairwise

import numpy as np
import pytest

import gbndsl
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_index
from gbndsl.inference import inference_for
from gbndsl.inference.filtering import Filter
from gbndsl.model import Evidence, Reading


def rows(generator, labels, width):
    return "\n".join(
        f"{label}: {', '.join(map(repr, generator.dirichlet(np.ones(width)).tolist()))}"
        for label in labels
    )


def random_network(generator, kind):
    """Arcs and steps are unrelated, so that arcs also run against time."""
    lines, discrete, gaussian = [], [], []
    for number in range(9):
        name = f"N{number}"
        switches = list(generator.permutation(discrete)[: generator.integers(3)])
        labels = [", ".join("ab"[i] for i in at) for at in np.ndindex((2,) * len(switches))]
        given = f"given {', '.join(switches)}" if switches else ""
        if kind == "discrete" or (kind != "gaussian" and number < 5):
            if len(switches) == 2 and generator.random() < 0.3:
                links = ", ".join(f"{each} = a: {generator.random():.3f}" for each in switches)
                lines.append(f"node {name} [a, b] {given} noisy_or(a) {{ {links}, leak: 0.1 }}")
            else:
                body = rows(generator, labels, 2).removeprefix(": ")
                lines.append(f"node {name} [a, b] {given} {{\n{body}\n}}")
            discrete.append(name)
            continue
        body = "\n".join(
            f"{label}: intercept = {generator.normal()}, sd = {generator.uniform(0.5, 2)}"
            for label in labels
        )
        lines.append(f"node {name} {given} {{\n{body.removeprefix(': ')}\n}}")
        for parent in generator.permutation(gaussian)[
            : generator.integers(2 + (kind == "gaussian"))
        ]:
            lines.append(f"arc {parent} -> {name} = {generator.normal()}")
        gaussian.append(name)
    return gbndsl.loads("\n".join(lines)).network.model


def random_evidence(generator, model, kind):
    evidence = Evidence({}, {}, (), {})
    for node in range(len(model)):
        is_discrete, choice = model.is_discrete[node], generator.random()
        value = int(generator.integers(2)) if is_discrete else generator.normal()
        often = kind == ("switches seen" if is_discrete else "emissions seen")
        if choice < (0.85 if often else 0.3):
            evidence.observed[node] = value
        elif choice > 0.93:
            evidence.forced[node] = value
        elif choice > 0.85 and is_discrete:
            evidence.likelihoods[node] = generator.random(2)
        elif choice > 0.88:
            evidence = evidence._replace(readings=(*evidence.readings, Reading(node, value, 0.5)))
    return evidence


@pytest.mark.parametrize("kind", ["discrete", "gaussian", "emissions seen", "switches seen"])
def test_each_node_has_the_posterior_of_its_own_step(kind):
    generator = np.random.default_rng(7)
    for trial in range(30):
        model = random_network(generator, kind)
        evidence = random_evidence(generator, model, kind)
        steps = generator.integers(-1, 4, len(model))
        if trial % 2:
            steps.sort()
        nodes = generator.permutation(len(model))[: generator.integers(2, 10)]
        found = Filter(model, steps).marginals(nodes, evidence)
        assert list(found) == [model.names[node] for node in nodes]
        for node in nodes:
            seen = (steps <= steps[node]) | (steps[node] < 0)
            known = Evidence(
                {n: x for n, x in evidence.observed.items() if seen[n]},
                evidence.forced,
                tuple(each for each in evidence.readings if seen[each.node]),
                {n: x for n, x in evidence.likelihoods.items() if seen[n]},
            )
            name = model.names[node]
            expected = inference_for(model).marginals(np.array([node]), known)[name]
            assert found[name] == pytest.approx(expected, rel=1e-9, abs=1e-12)


def hidden_markov(count, emission, stay=0.9):
    lines = ['node "S@0" [a, b] { 0.3, 0.7 }']
    for t in range(1, count + 1):
        moves = f"a: {stay}, {1 - stay}\nb: {1 - stay}, {stay}"
        lines.append(f'node "S@{t}" [a, b] given "S@{t - 1}" {{\n{moves}\n}}')
        lines.append(f'node "Y@{t}" {emission}'.replace("PARENT", f'"S@{t}"'))
    return "\n".join(lines)


SYMBOLS = "[x, y] given PARENT {\na: 0.9, 0.1\nb: 0.1, 0.9\n}"
READINGS = "given PARENT {\na: intercept = 0, sd = 1\nb: intercept = 2, sd = 3\n}"


def filtered(text, values, asked="S@*"):
    findings = ", ".join(f'"Y@{t}" = {value}' for t, value in enumerate(values, 1))
    return gbndsl.loads(text).query(f"filter({asked} | {findings})").nodes


@pytest.mark.parametrize("emission", [SYMBOLS, READINGS])
def test_a_hidden_markov_model_takes_one_forward_pass(emission, monkeypatch):
    monkeypatch.delattr(Filter, "_by_step")
    generator = np.random.default_rng(1)
    if emission is SYMBOLS:
        values = generator.choice(["x", "y"], 200)
        weights = [[0.9, 0.1] if value == "x" else [0.1, 0.9] for value in values]
    else:
        values = generator.normal(1, 2, 200)
        weights = [
            np.exp(-0.5 * ((value - np.array([0, 2])) / [1, 3]) ** 2) / [1, 3] for value in values
        ]
    found, belief = filtered(hidden_markov(200, emission), values), np.array([0.3, 0.7])
    for t, weight in enumerate(weights, 1):
        belief = belief @ [[0.9, 0.1], [0.1, 0.9]] * weight
        belief /= belief.sum()
        assert found[f"S@{t}"]["a"] == pytest.approx(belief[0], rel=1e-11)


def test_a_state_recovers_from_odds_too_small_for_a_double():
    found = filtered(hidden_markov(800, SYMBOLS, stay=1), ["x"] * 400 + ["y"] * 400)
    assert found["S@400"]["b"] == 0
    assert found["S@800"]["b"] == pytest.approx(0.7, rel=1e-9)


def test_impossible_evidence_is_named():
    text = hidden_markov(3, "[x, y] given PARENT {\na: 1, 0\nb: 0, 1\n}", stay=1)
    with pytest.raises(GbnError, match=r"Y@3.* = y is impossible"):
        filtered(text, "xxy")
    assert filtered(text, "xxy", '"S@1", "S@2"')["S@2"]["a"] == 1


def walk(*labels):
    names = [f"X@{spell_index(str(label))}" for label in labels]
    nodes = [f"node {name} {{ intercept = 0, sd = 1 }}" for name in names]
    arcs = [f"arc {a} -> {b} = 1" for a, b in pairwise(names)]
    return "\n".join(nodes + arcs)


@pytest.mark.parametrize(
    ("labels", "mean"),
    [
        (("9", "10"), 0),
        (("10", "9"), 2),
        (("-2", "-1"), 0),
        (("2024-01-31", "2024-02-01"), 0),
        (("2024-02-01", "2024-01-31"), 2),
        (("jan", "feb"), 0),
    ],
)
def test_numbers_and_dates_ascend_and_labels_run_as_declared(labels, mean):
    first, second = (f"X@{spell_index(label)}" for label in labels)
    answer = gbndsl.loads(walk(*labels)).query(f"filter({first} | {second} = 4)")
    assert answer.nodes[first].mean == pytest.approx(mean)


@pytest.mark.parametrize("static", ["Bias", "Bias@north"])
def test_what_has_no_time_sees_all_and_is_seen_by_all(static):
    extra = f'node "{static}" {{ intercept = 0, sd = 1 }}\narc "{static}" -> "X@1" = 1'
    spec = gbndsl.loads(f"{walk(1, 2)}\n{extra}")
    assert spec.query(f'filter("X@1" | "{static}" = 5, "X@2" = 0)').nodes["X@1"].mean == 5
    found = spec.query(f'filter("{static}", "X@1" | "X@2" = 3)').nodes
    assert [each.mean for each in found.values()] == pytest.approx([1, 0])


def test_an_index_with_no_place_in_time_is_refused():
    with pytest.raises(GbnError, match=r"X@end.* has no place in the order"):
        gbndsl.loads(walk(1, 2, "end")).query('filter("X@1" | "X@end" = 1)')
