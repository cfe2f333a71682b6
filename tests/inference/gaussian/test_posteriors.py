import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from pytest import approx
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import spsolve

from benchmarks import shapes
from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference import inference_for
from gbndsl.inference.gaussian.conditioning import CovarianceSolver, condition
from gbndsl.inference.gaussian.equations import Measured
from gbndsl.inference.gaussian.posterior import Findings
from gbndsl.inference.gaussian.total_effects import SweptEffects
from gbndsl.model import NO_EVIDENCE, Evidence, GaussianBlock, Model
from gbndsl.model.evidence import Compound, Threshold
from tests.oracles import gaussian as oracle
from tests.oracles.gaussian import WORN, network
from tests.oracles.networks import generators, machine, random_dag, random_gaussian


def marginals(model, evidence=NO_EVIDENCE):
    return inference_for(model).marginals(np.arange(len(model)), evidence)


def test_the_machine(route, kernel_mode):
    assert isinstance(condition(machine().gaussian), CovarianceSolver) == (route == "dense")
    assert marginals(machine()).variances == approx([1, 1, 2, 6, 10, 97, 99], rel=1e-14)
    joint = inference_for(machine()).joint(np.arange(3, 7), WORN)
    assert joint.mean == approx([0, 1, -3, 0], abs=1e-14)
    rows = [[1, 0, 2, 2], [0, 4, 8, 8], [2, 8, 21, 21], [2, 8, 21, 23]]
    assert joint.covariance == approx(np.array(rows), abs=1e-13)
    assert marginals(machine(), Evidence(forced={3: 3.0}))["X6"].mean == approx(9)


@given(generator=generators)
def test_posteriors_match_the_dense_formula(route, generator):
    model = random_gaussian(generator)
    targets, evidence = oracle.random_evidence(generator, model)
    means, covariance, log_density = oracle.posterior(model, evidence)
    engine, found = inference_for(model), marginals(model, evidence)
    assert found.means == approx(means, abs=1e-9)
    assert found.variances == approx(covariance.diagonal(), abs=1e-9)
    block = covariance[np.ix_(targets, targets)]
    assert engine.joint(targets, evidence).covariance == approx(block, abs=1e-9)
    assert engine.log_evidence(evidence) == approx(log_density, abs=1e-9)


def badly_scaled(generator, tiny, units):
    size = 14
    dag = random_dag(generator, size, most_parents=3)
    scales = 10.0 ** generator.uniform(-units, units, size)
    weights = generator.uniform(0.2, 1.5, dag.arc_count) * generator.choice([-1, 1], dag.arc_count)
    weights *= np.where(generator.random(dag.arc_count) < 0.15, 1e-7, 1)
    variances = np.where(generator.random(size) < 0.4, tiny, 1.0)
    return Model.of(
        GaussianBlock(
            [f"N{node}" for node in range(size)],
            dag,
            weights * scales[dag.children] / scales[dag.parents],
            generator.normal(size=size) * scales,
            variances * scales**2,
        )
    )


@pytest.mark.parametrize(("tiny", "units"), [(1e-8, 0), (1e-16, 0), (1e-12, 70)])
@given(generator=generators)
def test_badly_scaled_posteriors_match_mpmath(tiny, units, generator):
    model = badly_scaled(generator, tiny, units)
    evidence = Evidence(shapes.sampled_evidence(model, 0.3))
    with mpmath.workdps(120):
        means, covariance, _ = oracle.posterior(model, evidence, oracle.exact)
    free = [node for node in range(len(model)) if node not in evidence.observed]
    found, variances = marginals(model, evidence), covariance.diagonal()[free].astype(float)
    assert found.variances[free] == approx(variances, rel=1e-9, abs=0)
    errors = np.abs(found.means - means.astype(float))[free]
    assert (errors <= 1e-7 * (np.sqrt(variances) + np.abs(found.means[free]))).all()


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_extreme_units(route, scale):
    plain = machine()
    model = Model.of(
        plain.gaussian.replace(
            locations=plain.gaussian.locations * scale, spreads=plain.gaussian.spreads * scale**2
        )
    )
    found = marginals(model, Evidence({5: 2 * scale}))
    expected = marginals(plain, Evidence({5: 2.0}))
    assert found.means / scale == approx(expected.means)
    assert found.variances / scale**2 == approx(expected.variances)


def test_a_vague_prior_far_away_does_not_blur_the_posterior():
    model = network([{}, {0: 1}], [1e40, 1], [1e15, 0])
    assert marginals(model, Evidence({1: 1.2345})).means[0] == approx(1.2345, rel=1e-12)


def test_evidence_that_holds_down_an_exploding_prior():
    model = shapes.window(70, width=4)
    model = Model.of(model.gaussian.replace(coefficients=8 * np.abs(model.gaussian.coefficients)))
    evidence = Evidence(dict.fromkeys(range(5, 70, 11), 1.0))
    with mpmath.workdps(150):
        means, _, log_density = oracle.posterior(model, evidence, oracle.exact)
    assert marginals(model, evidence).means == approx(means.astype(float), rel=1e-9)
    assert inference_for(model).log_evidence(evidence) == approx(log_density, rel=1e-10)


@pytest.mark.parametrize("seen", [0, 0.1])
def test_sweeps_stand_in_for_a_factor(seen, kernel_mode):
    model = shapes.earlier(300).renumbered(np.arange(300)[::-1])
    evidence = Evidence(shapes.sampled_evidence(model, seen) if seen else {})
    solver = CovarianceSolver(SweptEffects(model.gaussian), Findings.of(evidence).measured)
    covariance, arcs = oracle.posterior(model, evidence)[1], (model.dag.parents, model.dag.children)
    assert solver.variances == approx(covariance.diagonal(), abs=1e-12)
    assert solver.covariances(*arcs) == approx(covariance[arcs], abs=1e-12)
    assert solver.covariance_matrix(np.arange(9)) == approx(covariance[:9, :9], abs=1e-12)


def exact_pair():
    return network([{}, {}, {0: 0.1, 1: 0.3}, {0: 0.3, 1: 0.9}], [1, 1, 0, 0])


def test_redundant_evidence_adds_nothing(kernel_mode):
    model, once, twice = exact_pair(), Evidence({2: 1.0}), Evidence({2: 1.0, 3: 3.0})
    assert marginals(model, twice).means == approx([1, 3, 1, 3])
    assert marginals(model, twice).variances == approx([0.9, 0.1, 0, 0])
    assert marginals(model, once).variances[3] == 0
    density = -(math.log(2 * math.pi * 0.1) + 10) / 2
    assert inference_for(model).log_evidence(twice) == approx(density)


def test_contradictory_evidence_names_its_nodes():
    with pytest.raises(ImpossibleEvidence, match="values of N2, N3 contradict"):
        marginals(exact_pair(), Evidence({2: 1.0, 3: 3.001}))
    with pytest.raises(ImpossibleEvidence, match="fixes N1 at 6"):
        marginals(network([{}, {0: 2}], [1, 0]), Evidence({1: 5.0}, {0: 3.0}))


def test_overflow_names_a_node_and_spares_its_ancestors():
    model = network([{}] + [{node: 1e10} for node in range(30)], np.ones(31))
    with pytest.raises(GbnError, match="variance of N16 overflows"):
        marginals(model)
    assert inference_for(model).marginals(np.array([1]), NO_EVIDENCE).variances == approx([1e20])


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_shapes_match_the_dense_formula(shape, route):
    model = shapes.SHAPES[shape](220)
    evidence = Evidence(shapes.sampled_evidence(model) | {219: 0.5})
    means, covariance, log_density = oracle.posterior(model, evidence)
    assert marginals(model, evidence).means == approx(means, abs=1e-10)
    assert marginals(model, evidence).variances == approx(covariance.diagonal(), abs=1e-10)
    assert inference_for(model).log_evidence(evidence) == approx(log_density)


def test_a_long_thin_network_is_ordered_a_block_at_a_time():
    size = 17_000
    block, nodes = shapes.window(size, width=5).gaussian, [0, 8190, 8192, 8195, 16_383, size - 1]
    arcs = csr_array((block.coefficients, (block.dag.parents, block.dag.children)), (size, size))
    units = np.equal.outer(np.arange(size), nodes) * 1.0
    effects = spsolve((eye_array(size) - arcs).tocsc(), units)
    assert marginals(Model.of(block)).variances[nodes] == approx(block.variances @ effects**2)


def test_a_deep_random_walk_tied_at_its_end():
    size = 100_000
    model = Model.of(
        shapes.chain(size).gaussian.replace(
            coefficients=np.ones(size - 1), locations=np.zeros(size), spreads=np.ones(size)
        )
    )
    steps = np.arange(1, size + 1)
    found = marginals(model, Evidence({size - 1: 50.0}))
    np.testing.assert_allclose(found.means, 50 * steps / size, rtol=1e-9)
    np.testing.assert_allclose(found.variances, steps * (size - steps) / size, rtol=1e-9)


def test_ten_thousand_parents_need_little_memory():
    model = shapes.funnel(10_001)
    with limits.memory_limit(2**25):
        found = marginals(model, Evidence({10_000: 1.0}))
    shared = model.gaussian.coefficients * model.gaussian.variances[:-1]
    total = shared @ model.gaussian.coefficients + model.gaussian.variances[-1]
    np.testing.assert_allclose(
        found.variances[:-1], model.gaussian.variances[:-1] - shared**2 / total
    )


def test_too_much_fill_is_refused():
    model = shapes.earlier(2000)
    with limits.memory_limit(2**20):
        assert marginals(model).variances[1] == approx(
            oracle.prior(model.renumbered(np.arange(2)))[1][1, 1]
        )
        with pytest.raises(GbnError, match="memory budget"):
            marginals(model, Evidence(shapes.sampled_evidence(model)))


def probability(model, event, evidence=NO_EVIDENCE):
    return inference_for(model).probability(event, evidence)


def both(*parts):
    return Compound("and", parts)


@pytest.mark.parametrize(("low", "high"), [(30, 31), (-1, 2), (-9, -8), (3, 3 + 1e-9)])
def test_an_interval_keeps_its_digits(low, high):
    event = both(Threshold(0, ">", low), Compound("not", (Threshold(0, ">", high),)))
    with mpmath.workdps(300):
        expected = float(mpmath.ncdf(high) - mpmath.ncdf(low))
    assert probability(network([{}], [1]), event) == approx(expected, rel=1e-11, abs=0)


@pytest.mark.parametrize("noise", [3, 1e-3, 1e-14, 0])
def test_orthants_match_the_arcsine_law(noise):
    model = network([{}, {0: -1}], [1, noise])
    expected = math.atan(math.sqrt(noise)) / (2 * math.pi)
    event = both(Threshold(0, ">", 0), Threshold(1, ">", 0))
    assert probability(model, event) == approx(expected, rel=1e-10, abs=0)
    assert probability(model, Compound("or", event.parts)) == approx(1 - expected, rel=1e-12)


def test_far_tails_of_two_nodes():
    event = both(Threshold(0, ">", 12), Threshold(1, "<", -15))
    expected = float(mpmath.ncdf(-12) * mpmath.ncdf(-15))
    assert probability(network([{}, {}], [1, 1]), event) == approx(expected, rel=1e-11, abs=0)


def test_known_nodes_are_certain_and_three_uncertain_ones_are_refused():
    assert probability(machine(), Threshold(0, ">=", 2), WORN) == 1
    assert probability(machine(), Threshold(0, ">", 2), WORN) == 0
    event = both(Threshold(0, ">", 1), Threshold(1, ">", 1), Threshold(6, ">", 0))
    assert probability(machine(), event, WORN) == approx(0.5)
    with pytest.raises(GbnError, match="at most two"):
        probability(machine(), event)


def test_most_probable_points_to_the_posterior():
    with pytest.raises(GbnError, match=r"posterior\(\)"):
        inference_for(machine()).most_probable(None, NO_EVIDENCE)


def test_a_small_ordinary_network_needs_no_sparse_factor():
    solver = condition(machine().gaussian, Measured.exactly(np.array([0, 5])))
    assert isinstance(solver, CovarianceSolver)
