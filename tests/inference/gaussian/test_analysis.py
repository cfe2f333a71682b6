import math

import numpy as np
import pytest
from hypothesis import given, settings
from pytest import approx

from benchmarks import shapes
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference import analysis_for, inference_for
from gbndsl.model import NO_EVIDENCE, Evidence, Model, Reading
from gbndsl.model.entries import Kind
from gbndsl.model.evidence import Compound, Constraint, Moment, Threshold
from tests.oracles import gaussian as oracle
from tests.oracles.gaussian import WORN, network
from tests.oracles.networks import generators, machine, random_gaussian


def rows(ranking):
    for at in range(len(ranking.key)):
        yield ranking.parameters.at(at), *(column[at] for column in ranking.columns.values())


def random_question(generator):
    model = random_gaussian(generator)
    targets, evidence = oracle.random_evidence(generator, model)
    kind = generator.random()
    return model, None if kind < 0.4 else targets, NO_EVIDENCE if 0.3 < kind < 0.5 else evidence


def test_the_arc_table(route, kernel_mode):
    plain, refitted = analysis_for(machine()).arc_costs(None, NO_EVIDENCE)
    assert plain == approx([0.5, 2, 0.5, 0.25, 12, 20, 24.25])
    expected = [
        0.346573590,
        0.804718956,
        0.346573590,
        0.202732554,
        1.461580790,
        1.706123609,
        1.950986335,
    ]
    assert refitted == approx(expected, abs=1e-9)
    by_intercept = analysis_for(machine(by_mean=False)).arc_costs(None, NO_EVIDENCE)
    assert by_intercept.plain == approx([1, 20, 5, 0.75, 14, 52, 30.5])
    assert analysis_for(machine()).arc_costs(None, WORN).plain == approx(
        [0.5, 2, 0.5, 0.125, 4, 26, 21.25]
    )
    mixed = Model.of(machine().gaussian.replace(by_mean=np.arange(7) % 3 == 0))
    expected = [oracle.kl(mixed, oracle.without_arc(mixed, arc)) for arc in range(7)]
    assert analysis_for(mixed).arc_costs(None, NO_EVIDENCE).plain == approx(expected)


@given(generator=generators)
def test_arc_costs_match_making_each_edit(route, generator):
    model, targets, evidence = random_question(generator)
    costs = analysis_for(model).arc_costs(targets, evidence)
    for refit, found in enumerate(costs):
        edits = (oracle.without_arc(model, arc, refit) for arc in range(len(found)))
        expected = [oracle.kl(model, edited, targets, evidence) for edited in edits]
        assert found == approx(expected, rel=1e-8, abs=1e-10)
    plain, refitted = analysis_for(model).arc_costs(None, NO_EVIDENCE)
    assert (refitted <= plain).all()


@given(generator=generators)
def test_arc_costs_with_exact_nodes_match_the_divergence(generator):
    model, targets, evidence = random_question(generator)
    model = Model.of(
        model.gaussian.replace(
            spreads=model.gaussian.spreads * (generator.random(len(model)) < 0.7)
        )
    )
    draw = shapes.sampled_evidence(model.intervened(evidence.forced), 1)
    evidence = evidence._replace(observed={node: draw[node] for node in evidence.observed})
    engine, dag = inference_for(model), model.dag
    plain, refitted = analysis_for(model).arc_costs(targets, evidence)
    for arc, (parent, child) in enumerate(zip(dag.parents, dag.children, strict=True)):
        others = [each for each in dag.parents_of(child) if each != parent]
        edits = oracle.without_arc(model, arc), engine.refit({child: others})
        for found, edited in zip((plain[arc], refitted[arc]), edits, strict=True):
            try:
                expected = engine.divergence("kl", edited, targets, evidence).value
            except ImpossibleEvidence:
                expected = math.inf
            assert found == approx(expected, rel=1e-7, abs=1e-10)


@pytest.mark.parametrize(
    "model", [shapes.funnel(40), shapes.complete(36)], ids=["funnel", "complete"]
)
def test_wide_families(model, route):
    evidence = Evidence({len(model) - 1: 1.0, 3: 0.5})
    for targets in (None, np.array([5, 6])):
        costs = analysis_for(model).arc_costs(targets, evidence)
        for refit, arc in [(0, -2), (1, -2), (1, -30)]:
            edited = oracle.without_arc(model, arc % model.dag.arc_count, refit)
            assert costs[refit][arc] == approx(
                oracle.kl(model, edited, targets, evidence), abs=1e-11
            )


@given(generator=generators)
@settings(max_examples=20)
def test_derivatives_match_finite_differences(route, generator):
    model = random_gaussian(generator)
    (target, *_), evidence = oracle.random_evidence(generator, model)
    event, analysis = Threshold(target, ">", 0.5), analysis_for(model)
    slopes = {row[0]: row[2] for row in rows(analysis.sensitivity(event, evidence))}
    moments = {row[0]: row[2:4] for row in rows(analysis.sensitivity(int(target), evidence))}
    every = list(rows(analysis.tolerance(1, None, NO_EVIDENCE)))
    assert len(every) == 2 * len(model) + model.dag.arc_count
    for parameter, current, *_ in every:
        found, slope = moments.get(parameter, (0, 0)), slopes.get(parameter, 0)
        ends = []
        for value in (current - 1e-5, current + 1e-5):
            means, covariance, _ = oracle.posterior(
                oracle.with_parameter(model, parameter, value), evidence
            )
            mean, variance = means[target], covariance[target, target]
            ends.append([mean, variance, math.erfc((0.5 - mean) / math.sqrt(2 * variance)) / 2])
        assert [*found, slope] == approx(np.diff(ends, axis=0)[0] / 2e-5, rel=1e-5, abs=1e-6)


@given(generator=generators)
@settings(max_examples=10)
def test_rankings_do_not_depend_on_units(generator):
    model = random_gaussian(generator)
    units = 10.0 ** generator.uniform(-6, 6, len(model))
    keys = []
    for each, value in ((model, 1.0), (oracle.in_units(model, units), units[1])):
        analysis, evidence = analysis_for(each), Evidence({1: value})
        keys.append(
            [*analysis.sensitivity(0, evidence).key, *analysis.tolerance(0.1, None, evidence).key]
        )
    assert keys[1] == approx(keys[0], rel=1e-7, abs=1e-9)


@given(generator=generators)
@settings(max_examples=12)
def test_each_end_of_a_tolerance_is_the_nearest_at_the_budget(route, generator):
    model, targets, evidence = random_question(generator)
    budget = generator.choice([1e-3, 0.1, 2])

    def cost(parameter, value):
        return oracle.kl(model, oracle.with_parameter(model, parameter, value), targets, evidence)

    for parameter, current, *ends in rows(analysis_for(model).tolerance(budget, targets, evidence)):
        for end in ends:
            if math.isinf(end):
                end = current + math.copysign(30, end)
            elif end != 0 or parameter.kind != Kind.VARIANCE:
                assert cost(parameter, end) == approx(budget, rel=1e-6)
            for part in (0.1, 0.5, 0.9):
                assert cost(parameter, current + part * (end - current)) < budget


def test_a_tolerance_stops_at_a_peak_that_barely_passes_the_budget():
    model, targets, evidence = network([{}, {0: 1}], [1, 0.5]), np.array([0]), Evidence({1: 1.0})
    weights = np.linspace(1, -3, 801)
    costs = [
        oracle.kl(model, Model.of(model.gaussian.replace(coefficients=[each])), targets, evidence)
        for each in weights
    ]
    peak = (
        next(at for at in range(800) if costs[at] > costs[at + 1])
        if np.any(np.diff(costs) < 0)
        else 800
    )
    budget = costs[peak] * 0.9999
    low = analysis_for(model).tolerance(budget, targets, evidence).columns["low"][-1]
    assert weights[peak] < low < 1
    assert oracle.kl(
        model, Model.of(model.gaussian.replace(coefficients=[low])), targets, evidence
    ) == approx(budget)


def test_an_exact_node_tolerates_nothing_in_the_joint():
    ranking = analysis_for(network([{}, {0: 2}], [1, 0])).tolerance(0.5, None, NO_EVIDENCE)
    assert ranking.columns["low"][[0, 1, 3, 4]] == approx([-1, 0, 0, 2])
    assert ranking.columns["high"][[0, 1, 3, 4]] == approx([1, 0, 0, 2])


def measured(model, quantity, evidence):
    engine = inference_for(model)
    if not isinstance(quantity, Moment):
        return engine.probability(quantity, evidence)
    return getattr(
        engine.marginals(np.array([quantity.node]), evidence)[model.names[quantity.node]],
        quantity.statistic,
    )


@given(generator=generators)
def test_each_suggestion_just_meets_its_constraint(generator):
    model = random_gaussian(generator)
    (target, *_), evidence = oracle.random_evidence(generator, model)
    mean = measured(model, Moment("mean", target), evidence)
    inside = Compound("and", (Threshold(target, ">", mean + 1), Threshold(target, "<", mean + 2)))
    quantities = [
        Threshold(target, ">", mean + 1),
        inside,
        *(Moment(each, target) for each in ("mean", "variance", "sd")),
    ]
    quantity, sign = quantities[generator.integers(5)], generator.choice([-1, 1])
    value = measured(model, quantity, evidence)
    bound = value + sign * 0.3 * abs(value)
    ranking = analysis_for(model).tune(Constraint(quantity, "><"[int(sign < 0)], bound), evidence)
    suggested = {parameter for parameter, *_ in rows(ranking)}
    for parameter, _, value, cost in rows(ranking):
        edited = oracle.with_parameter(model, parameter, value)
        assert 0 < sign * (measured(edited, quantity, evidence) - bound) < 1e-7 * (1 + abs(bound))
        assert cost == approx(inference_for(model).kl(edited).value, rel=1e-7)
    for parameter, current, *_ in rows(analysis_for(model).sensitivity(int(target), evidence)):
        if parameter not in suggested:
            edited = oracle.with_parameter(model, parameter, current * generator.uniform(0, 4))
            assert sign * (measured(edited, quantity, evidence) - bound) < 0


def test_a_constraint_that_holds_needs_no_change_and_two_nodes_are_refused():
    analysis, event = analysis_for(machine()), Threshold(6, ">", 10)
    assert len(analysis.tune(Constraint(event, "<=", 0.5), WORN).key) == 0
    with pytest.raises(GbnError, match="one uncertain Gaussian node"):
        analysis.tune(Constraint(Compound("or", (event, Threshold(5, ">", 0))), "<", 0.1), WORN)


@given(generator=generators)
def test_information_matches_determinants(route, generator):
    model = random_gaussian(generator)
    targets, evidence = oracle.random_evidence(generator, model)
    covariance = oracle.posterior(model, evidence)[1]
    for node, found in enumerate(analysis_for(model).information(targets, evidence)):
        if node in targets or node in evidence.settled:
            assert found == (math.inf if node in targets else 0)
        else:
            logs = [
                np.linalg.slogdet(covariance[np.ix_(each, each)])[1]
                for each in ([node], targets, [node, *targets])
            ]
            assert found == approx((logs[0] + logs[1] - logs[2]) / 2, abs=1e-10)


def test_a_mean_that_is_held_gets_no_suggestion_from_rounding(route):
    model = network([{}, {0: -0.91}, {0: -1.97, 1: 1.15}], [3, 0.5, 0.5], [3.5, 0.5, 1.5])
    analysis = analysis_for(Model.of(model.gaussian.replace(by_mean=[True, False, True])))
    ranking = analysis.tune(Constraint(Moment("mean", 2), "<=", -3.83), NO_EVIDENCE)
    assert [parameter[:2] for parameter, *_ in rows(ranking)] == [(Kind.MEAN, 2)]


def test_targets_in_an_exact_relation_do_not_bind_noisy_equations():
    families = [{5: -2, 1: 0.25}, {5: -0.5, 2: 2}, {}, {5: 0.5, 4: 1}, {1: 1, 0: -2}, {}]
    model, targets = network(families, [0, 1, 2, 2, 0, 0.5]), np.array([5, 1, 3])
    evidence = Evidence({0: -0.5}, readings=(Reading(0, 2.0, 4.0),))
    expected = oracle.kl(model, oracle.without_arc(model, 2), [1, 3], evidence)
    assert analysis_for(model).arc_costs(targets, evidence).plain[2] == approx(expected)


def test_nearly_collinear_targets():
    model, targets = network([{}, {0: -1.12}, {1: 1.2}], [1e-8, 0.5, 1e-16]), np.array([1, 2])
    expected = oracle.divergence("kl", model, oracle.without_arc(model, 1), targets)
    assert analysis_for(model).arc_costs(targets, NO_EVIDENCE).plain[1] == approx(expected)


@pytest.mark.parametrize("exact_share", [0, 0.1])
def test_held_means_in_a_network_too_large_for_a_solve_each(exact_share):
    size = 6000
    generator, block = np.random.default_rng(3), shapes.window(size, width=6).gaussian
    exact = (generator.random(size) < exact_share) & (np.arange(size) % 7 > 0)
    by_mean = generator.random(size) < 0.5
    model = Model.of(block.replace(by_mean=by_mean, spreads=block.spreads * ~exact))
    seen = dict.fromkeys(range(7, size, 7), 0.5)
    evidence, target = Evidence(seen, {57: 1.0}, (Reading(100, 1.0, 0.5),)), np.array([80])
    ranking = analysis_for(model).tolerance(1e-4, target, evidence)
    ends = {parameter: (low, high) for parameter, _, low, high in rows(ranking)}
    near = [each for each in ends if each.kind == Kind.ARC and 72 <= each.node <= 92]
    near = [each for each in near if not by_mean[each.node] and abs(ends[each][1]) < 100]
    assert len(near) > 5
    for parameter in near[:8]:
        edited = oracle.with_parameter(model, parameter, ends[parameter][1])
        found = inference_for(model).divergence("kl", edited, target, evidence).value
        assert found == approx(1e-4, rel=1e-6)


def test_the_natural_steps_of_exact_nodes_and_constants():
    """The constant takes the larger of the sds 6 / 2 and 5 / 10 that its children carry over."""
    model = network([{}, {0: 2}, {0: 10}, {1: 0.5, 2: 0.8}], [0, 36, 25, 0])
    columns = analysis_for(model).sensitivity(3, NO_EVIDENCE).columns
    sd, slope = 5, 2 * 0.5 + 10 * 0.8
    assert columns["effect"][0] == approx(3 * slope / sd)
    assert columns["effect"][7] == approx(sd**2 / (math.sqrt(2) * sd**2))


def test_the_probability_of_an_exact_node_has_no_derivative():
    model = network([{}, {0: 2}], [1, 0])
    ranking = analysis_for(model).sensitivity(Threshold(1, ">", 0), Evidence({0: 1.0}))
    assert not ranking.columns["derivative"].any()
