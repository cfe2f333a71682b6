import math

import numpy as np
import pytest
from hypothesis import given, settings
from pytest import approx

from benchmarks import shapes
from gbndsl.core import limits
from gbndsl.core.dag import Dag
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference import inference_for
from gbndsl.model import NO_EVIDENCE, Evidence, GaussianBlock, Model
from tests.oracles import gaussian as oracle
from tests.oracles.gaussian import network
from tests.oracles.networks import generators, machine, random_gaussian

MEASURES = ["kl", "hellinger", "wasserstein"]


def between(first, second):
    return inference_for(first).kl(second)


def distance(measure, first, second, targets=None, evidence=NO_EVIDENCE):
    return inference_for(first).divergence(measure, second, targets, evidence).value


def random_pair(generator):
    first = random_gaussian(generator)
    return first, random_gaussian(generator, len(first))


def with_constant(model, child, slope):
    """With a last node that is always 0, as a further parent of this child."""
    block, dag = model.gaussian, model.dag
    forms = block.locations, block.spreads, block.by_mean, block.by_sd
    wider = GaussianBlock(
        [*block.names, "Zero"],
        Dag(np.append(dag.starts, dag.arc_count), dag.parents),
        block.coefficients,
        *(np.append(each, False) for each in forms),
    )
    family = dict(zip(dag.parents_of(child), block.coefficients[dag.arcs_into(child)], strict=True))
    return Model.of(wider.with_arcs({int(child): family | {len(block): slope}}))


def nudged(model, generator, size):
    def nudge(values):
        return values * (1 + size * generator.normal(size=len(values)))

    fields = ("coefficients", "locations", "spreads")
    return Model.of(
        model.gaussian.replace(**{field: nudge(getattr(model.gaussian, field)) for field in fields})
    )


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            ([0, 0, 0, 0, 0, -1, -1], [0, -1, -1, 0, 0, 0, 0], [0, 1, 0, 1, 1, 0, 0]),
            [0.5, 0.625, 0.204718956, 1.054718956],
        ),
        (
            ([0, 1, 1, 0, 0, -1, -1], [0, -1, -1, 0, -1, -1, 0], [0, 1, 0, 1, 1, 2, 3]),
            [4.375, 12.625, 0.578837133, 6.245503800],
        ),
    ],
)
def test_the_examples_of_the_paper(steps, expected, kernel_mode):
    model, fields = machine(), ("locations", "coefficients", "spreads")
    edits = {
        field: getattr(model.gaussian, field) + step
        for field, step in zip(fields, steps, strict=True)
    }
    each = [Model.of(model.gaussian.replace(**{field: values})) for field, values in edits.items()]
    found = [
        between(model, edited).value
        for edited in [*each, Model.of(model.gaussian.replace(**edits))]
    ]
    assert found == approx(expected, abs=1e-9)


def test_a_refitted_reversal_has_a_negative_share():
    model = machine()
    found = between(
        model, Model.of(inference_for(model).refit({5: [3, 4, 6], 6: []}).gaussian.with_arcs({}))
    )
    assert found.value == approx(0.5 * math.log(99 / 2) - 0.5 * math.log(1.5))
    assert found.shares == approx([0, 0, 0, 0, 0, -0.203, 1.951], abs=5e-4)


@given(generators)
def test_the_three_identities(generator):
    model = random_gaussian(generator)
    model = Model.of(
        model.gaussian.replace(
            locations=model.gaussian.means, by_mean=np.ones(len(model), dtype=bool)
        )
    )
    edited, covariance, dag = nudged(model, generator, 0.2), oracle.prior(model)[1], model.dag
    move, steps = edited.gaussian.locations - model.gaussian.locations, np.zeros_like(covariance)
    steps[dag.parents, dag.children] = edited.gaussian.coefficients - model.gaussian.coefficients
    ratio = model.gaussian.variances / edited.gaussian.variances
    expected = {
        "locations": move @ np.linalg.solve(covariance, move),
        "coefficients": np.trace(covariance @ (steps / model.gaussian.variances) @ steps.T),
        "spreads": np.sum(ratio - 1 - np.log(ratio)),
    }
    for field, twice in expected.items():
        found = between(
            model, Model.of(model.gaussian.replace(**{field: getattr(edited.gaussian, field)}))
        )
        assert found.value == approx(twice / 2, rel=1e-8)


@given(generators)
def test_kl_between_unrelated_networks(generator):
    first, second = random_pair(generator)
    found = between(first, second)
    assert found.value == approx(oracle.kl(first, second), rel=1e-9)
    assert found.shares.sum() == approx(found.value)
    order, units = generator.permutation(len(first)), 10.0 ** generator.uniform(-70, 70, len(first))
    shuffled = between(
        *(
            Model.of(each.renumbered(order).gaussian.replace(names=first.names))
            for each in (first, second)
        )
    )
    assert shuffled.shares == approx(found.shares[order], rel=1e-9)
    rescaled = between(*(oracle.in_units(each, units) for each in (first, second)))
    assert rescaled.shares == approx(found.shares, rel=1e-9)


@given(generators)
def test_unchanged_equations_add_exactly_nothing(generator):
    model = Model.of(random_gaussian(generator).gaussian.replace(by_mean=None))
    copy = Model.of(
        Model.of(model.gaussian.with_arcs({})).gaussian.replace(
            locations=model.gaussian.locations.copy()
        )
    )
    assert [distance(measure, model, copy) for measure in MEASURES] == [0, 0, 0]
    edited = Model.of(
        model.gaussian.replace(locations=model.gaussian.locations + np.eye(len(model))[0])
    )
    assert np.flatnonzero(between(model, edited).shares).tolist() == [0]


@given(generators)
def test_an_equivalent_network_in_another_order_costs_nothing(generator):
    model = random_gaussian(generator)
    model = Model.of(
        model.gaussian.replace(
            spreads=model.gaussian.spreads * (generator.random(len(model)) < 0.8)
        )
    )
    order = generator.permutation(len(model)).tolist()
    equivalent = inference_for(model).refit({node: order[:at] for at, node in enumerate(order)})
    assert 0 <= between(model, equivalent).value < 1e-18
    assert distance("hellinger", model, equivalent) < 1e-9


@pytest.mark.parametrize("size", [1e-8, None])
@pytest.mark.parametrize("by_factors", [False, True])
@given(generator=generators)
@settings(max_examples=12)
def test_divergences_match_mpmath(size, by_factors, route, generator):
    first, second = random_pair(generator)
    second = nudged(first, generator, size) if size else second
    targets, evidence = oracle.random_evidence(generator, first)
    free, targets = targets[0], None if generator.random() < 0.4 else targets
    question = first, second, targets
    if by_factors:  # a constant among the targets leaves them no covariance to invert
        wider = None if targets is None else np.append(targets, len(first))
        question = with_constant(first, free, 1.0), with_constant(second, free, 2.0), wider
    for measure in MEASURES:
        expected = oracle.divergence(measure, first, second, targets, evidence)
        found = distance(measure, *question, evidence)
        assert found == approx(expected, rel=1e-6 if by_factors else 1e-9, abs=0)
    assert between(first, second).value == approx(
        oracle.divergence("kl", first, second), rel=1e-9, abs=0
    )


@given(generators)
def test_marginalising_and_conditioning_on_average_never_raise_kl(generator):
    first, second = random_pair(generator)
    joint, mean, variance = (
        between(first, second).value,
        first.gaussian.means[0],
        oracle.prior(first)[1][0, 0],
    )
    # The KL given a value is quadratic in it, so two points average it exactly.
    values = mean + np.sqrt(variance) * np.array([-1, 1])
    given_it = np.mean(
        [distance("kl", first, second, None, Evidence({0: each})) for each in values]
    )
    marginal = distance("kl", first, second, np.array([0]))
    assert min(given_it, marginal) >= 0
    assert given_it + marginal == approx(joint)


def test_exact_nodes():
    model = network([{}, {0: 2}], [3, 0], [1, 0.5])
    assert between(model, Model.of(model.gaussian.replace(spreads=[6, 0]))).value == approx(
        math.log(2) / 2 - 0.25
    )
    reversed_ = inference_for(model).refit({0: [1], 1: []})
    assert (reversed_.gaussian.coefficients, reversed_.gaussian.variances) == (
        approx([0.5]),
        approx([0, 12]),
    )
    assert between(model, reversed_).value == 0
    wider = between(model, Model.of(reversed_.gaussian.replace(spreads=[0, 24])))
    assert (wider.value, wider.shares.sum()) == approx((math.log(2) / 2 - 0.25,) * 2)
    for edit in ({"coefficients": [2.001]}, {"locations": [1, 0.6]}, {"spreads": [3, 1e-9]}):
        for pair in (
            (model, Model.of(model.gaussian.replace(**edit))),
            (Model.of(model.gaussian.replace(**edit)), model),
        ):
            found = between(*pair)
            assert found.value == found.shares[1] == math.inf
            assert "N1" in found.notes[0]
            assert distance("hellinger", *pair) == 1
    steeper = Model.of(model.gaussian.replace(coefficients=[3]))
    assert distance("wasserstein", model, steeper) ** 2 == approx(1 + 3 * (15 - 2 * 7))
    assert math.isfinite(distance("kl", model, steeper, np.array([1])))


def test_a_nearly_exact_arc_reverses_for_nothing():
    model = network([{}, {0: 2}], [3, 1e-14])
    assert between(model, inference_for(model).refit({0: [1], 1: []})).value < 1e-15


def test_evidence_that_only_the_edit_makes_impossible():
    model = network([{}, {0: 2}, {1: 1}], [1, 0, 1])
    with pytest.raises(ImpossibleEvidence, match="in the edited network"):
        distance(
            "kl",
            model,
            Model.of(model.gaussian.replace(coefficients=[3, 1])),
            None,
            Evidence({0: 1.0, 1: 2.0}),
        )


def test_overflow_is_an_error():
    model = network([{}] + [{node: 1e10} for node in range(30)], np.ones(31))
    with pytest.raises(GbnError, match="overflows"):
        between(model, Model.of(model.gaussian.with_arcs({30: {}})))


@pytest.mark.parametrize("shape", ["window", "funnel", "complete"])
def test_many_changes_share_one_factorisation(shape, route):
    first = shapes.SHAPES[shape](150)
    turned = shapes.window(150).renumbered(np.arange(150)[::-1])
    for second in (nudged(first, np.random.default_rng(0), 0.1), turned):
        assert between(first, second).value == approx(oracle.kl(first, second), rel=1e-9)


def test_an_edit_of_a_wide_family_given_evidence_needs_little_memory():
    model = shapes.funnel(3001)
    edited, evidence = (
        Model.of(
            model.gaussian.replace(locations=model.gaussian.locations + (np.arange(3001) == 3000))
        ),
        Evidence({3000: 1.0}),
    )
    total = (
        model.gaussian.coefficients**2 @ model.gaussian.variances[:-1]
        + model.gaussian.variances[-1]
    )
    with limits.memory_limit(2**25):
        found = distance("kl", model, edited, None, evidence)
    assert found == approx((1 / model.gaussian.variances[-1] - 1 / total) / 2)


@given(generator=generators)
def test_refit_is_the_regression(route, generator):
    model = random_gaussian(generator)
    nodes = np.arange(len(model))
    families = {
        node: nodes[(generator.random(len(model)) < 0.5) & (nodes != node)].tolist()
        for node in nodes
    }
    found = inference_for(model).refit(families)
    for node, parents in families.items():
        expected = oracle.refitted(model, node, parents)
        slopes = [
            each.gaussian.coefficients[each.dag.arcs_into(node)] for each in (found, expected)
        ]
        assert slopes[0] == approx(slopes[1], abs=1e-9)
        assert found.gaussian.locations[node] == approx(expected.gaussian.locations[node], abs=1e-9)
        assert found.gaussian.spreads[node] == approx(expected.gaussian.spreads[node])


def test_the_wasserstein_distance_counts_nodes_below_the_edit():
    first = machine()
    second = oracle.without_arc(first, 0)
    found = inference_for(first).divergence("wasserstein", second, None, NO_EVIDENCE).value
    assert found == approx(oracle.divergence("wasserstein", first, second))


def test_the_wasserstein_distance_of_a_slight_edit_to_nearly_collinear_nodes():
    families = [{}, {0: 0.7}, {0: 0.3, 1: -1.2}, {1: 0.4, 2: 0.9}]
    first, second = (network(families, [1, each, 3e-12, 2e-12]) for each in (1e-12, 1.000001e-12))
    found = inference_for(first).divergence("wasserstein", second, None, NO_EVIDENCE).value
    assert found == approx(oracle.divergence("wasserstein", first, second), rel=2e-9, abs=0)


def test_exact_nodes_take_the_share_that_the_others_leave():
    """Both are one distribution. Node 0 alone has a share by the formula, of either sign."""
    forward = network([{}, {0: 1}, {1: 2}], [1, 1, 0])
    backward = network([{1: 0.5}, {2: 0.5}, {}], [0.5, 0, 8])
    for first, second, sign in ((forward, backward, -1), (backward, forward, 1)):
        found = inference_for(first).kl(second)
        assert found.value == approx(0, abs=1e-12)
        assert found.shares == approx(sign * math.log(2) * np.array([0.5, -0.25, -0.25]))
