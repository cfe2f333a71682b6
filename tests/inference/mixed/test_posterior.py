import math

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from pytest import approx
from scipy.stats import multivariate_normal, norm

import gbndsl
from benchmarks.sweep_networks import network
from gbndsl.core import limits
from gbndsl.core.dag import Dag
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference import inference_for
from gbndsl.inference.mixed.configurations import switches_of
from gbndsl.inference.mixed.posterior import NodeGroup, group_mixtures, posterior_of
from gbndsl.model import Evidence, Model
from gbndsl.model.discrete import DiscreteBlock
from gbndsl.model.evidence import Compound, InState, Threshold
from tests.inference.mixed.support import CLAIMS, pairs, value
from tests.oracles.mixed import Enumeration, random_evidence, random_mixed
from tests.oracles.networks import generators
from tests.support import CORPUS, expected_values, gbnc, needs_corpus


def check_posterior(model, evidence, tolerance=1e-9):
    truth, engine = Enumeration(model, evidence), inference_for(model)
    found = engine.marginals(np.arange(len(model)), evidence)
    mean, covariance = truth.moments(model.gaussian_nodes)
    assert_allclose(found.means, mean, rtol=tolerance, atol=tolerance)
    assert_allclose(found.variances, covariance.diagonal(), rtol=tolerance, atol=tolerance)
    tables = [truth.table([node]) for node in model.discrete_nodes]
    assert_allclose(found.probabilities, np.concatenate(tables), rtol=tolerance, atol=1e-290)
    assert engine.log_evidence(evidence) == pytest.approx(truth.log_evidence, rel=1e-10, abs=1e-10)
    joint = engine.joint(np.arange(len(model))[::-1], evidence)
    assert_allclose(joint.covariance, covariance[::-1, ::-1], rtol=tolerance, atol=tolerance)
    assert_allclose(joint.table, truth.table(model.discrete_nodes[::-1]), atol=tolerance)
    best = engine.most_probable(None, evidence)
    assert best.log_probability == pytest.approx(truth.log_weights.max(), abs=tolerance)
    assert best.log_joint == pytest.approx(truth.log_weights.max() + truth.log_evidence)


def with_constant_nodes(model, count=17):
    """Nodes of one state change no answer, but so many are solved on a junction tree."""
    block, names = model.discrete, [f"K{at}" for at in range(count)]
    parents = [block.dag.parents_of(node).tolist() for node in range(len(block))]
    padded = DiscreteBlock(
        [*block.names, *names],
        Dag.from_parents(parents + [[]] * count),
        [*block.states, *[("only",)] * count],
        [*block.conditionals, *[np.ones(1)] * count],
    )
    return Model([*model.names, *names], padded, model.gaussian, model.switches)


@given(generators)
def test_posteriors_agree_with_enumeration(generator):
    model = random_mixed(generator)
    evidence = random_evidence(generator, model)
    check_posterior(with_constant_nodes(model) if generator.random() < 0.5 else model, evidence)


@given(generators)
def test_far_out_observations_do_not_underflow(generator):
    model = random_mixed(generator, zeros=0.3)
    evidence = random_evidence(generator, model)
    far = {int(node): generator.normal(0, 150) for node in model.gaussian_nodes[:2]}
    far = {node: x for node, x in far.items() if node not in evidence.forced}
    check_posterior(model, evidence._replace(observed={**evidence.observed, **far}), 1e-7)


def test_many_configurations_go_through_the_sparse_solver(kernel_mode):
    generator = np.random.default_rng(5)
    model = random_mixed(generator, 5, 12, zeros=0)
    seen = model.gaussian_nodes[model.gaussian.dag.order[-3:]].tolist()
    readings = (gbndsl.model.Reading(int(model.gaussian_nodes[0]), 1.0, 0.5),)
    check_posterior(model, Evidence(dict.fromkeys(seen, 0.5), readings=readings))


@given(generators)
def test_components_make_up_the_posterior(generator):
    model = random_mixed(generator)
    evidence = random_evidence(generator, model)
    nodes = np.setdiff1d(model.gaussian_nodes, evidence.settled)[:1].astype(int)
    if len(nodes):
        weights, means, covariances, _ = inference_for(model).components(nodes, evidence)
        density = weights @ norm.pdf(0.3, means[:, 0], np.sqrt(covariances[:, 0, 0]))
        assert density == pytest.approx(Enumeration(model, evidence).density(nodes, 0.3))
        assert (np.diff(weights) <= 0).all()


@given(generators)
def test_events_mix_states_and_thresholds(generator):
    model = random_mixed(generator)
    evidence = random_evidence(generator, model)
    truth, state, node = (
        Enumeration(model, evidence),
        model.discrete_nodes[0],
        model.gaussian_nodes[0],
    )
    event = Compound("or", (InState(state, 0), Threshold(node, ">", 1.5)))
    expected = sum(
        weight
        * max(
            w.states[state] == 0,
            norm.sf(1.5, w.mean[node], abs(w.covariance[node, node]) ** 0.5 + 1e-12),
        )
        for weight, w in zip(truth.weights, truth.worlds, strict=True)
    )
    assert inference_for(model).probability(event, evidence) == pytest.approx(expected, abs=1e-10)


def test_two_thresholds_and_a_far_tail():
    text = pairs(2, "Age")
    expected = sum(
        p * q * multivariate_normal([a, b], [[2, 1], [1, 2]]).cdf([1, 0.5])
        for p, a in ((0.25, 0), (0.75, 2))
        for q, b in ((0.25, 0), (0.75, 2))
    )
    assert value(text, "P(R0 < 1 and R1 < 0.5)") == pytest.approx(expected, abs=2e-5)
    tail = 0.25 * norm.sf(30) + 0.75 * norm.sf(28)
    assert value(text, "P(R0 > 30 | Age = 0)") == pytest.approx(tail, rel=1e-10, abs=0)


def test_independent_pairs_are_enumerated_apart():
    seen = ", ".join(f"R{at} = 1" for at in range(1, 60))
    spec = gbndsl.loads(pairs(60))
    assert spec.query(f"P(S7 = a | {seen})").value == pytest.approx(0.25)
    assert spec.query(f"log_evidence({seen})").value == pytest.approx(59 * norm.logpdf(1))
    names = ", ".join(f"R{at}" for at in range(22))
    assert_allclose(
        spec.query(f"joint({names})").to_dict()["covariance"], 1.75 * np.eye(22), atol=1e-12
    )


def test_a_shared_parent_joins_blocks_only_while_unobserved():
    spec, seen = gbndsl.loads(pairs(30, "Age")), {f"R{at}": 1.0 for at in range(30)}
    assert spec.network.posterior()["R29"]["variance"] == pytest.approx(2.75)
    assert spec.network.posterior({**seen, "Age": 0.0})["S3"]["a"] == pytest.approx(0.25)
    with pytest.raises(GbnError, match=f"1,073,741,824 config.*{limits.MIXTURE_COMPONENTS:,}"):
        spec.network.posterior(seen)


def test_findings_that_cannot_reach_the_question_are_not_enumerated():
    text = pairs(30, "Age") + "\nnode Late { intercept = 1, sd = 2 }\narc R3 -> Late = 2"
    seen = ", ".join(f"R{at} = 1.5" for at in range(30))
    assert value(text, f"P(Late > 4 | {seen})") == 0.5


def test_far_out_findings_that_disagree_still_weigh_each_other():
    text = pairs(2).replace(
        "node S1 [a, b] { 0.25, 0.75 }", "node S1 [a, b] given S0 {\na: 1, 0\nb: 0, 1\n}"
    )
    odds = 3 * math.exp(2 * 5000 - 2 + 2 * -4999 - 2)
    assert value(text, "P(S0 = b | R0 = 5000, R1 = -4999)") == pytest.approx(
        odds / (1 + odds), rel=1e-7
    )


def test_a_point_mass_beats_any_density():
    assert value(CLAIMS, "P(Claim = no | Cost = 0)") == 1
    assert value(CLAIMS, "log_evidence(Cost = 0)") == pytest.approx(math.log(0.9))
    assert value(CLAIMS, "P(Claim = no | Cost = 0.001)") == 0
    assert value(CLAIMS, "P(Cost <= 0)") == pytest.approx(0.9)
    assert value(CLAIMS, "P(Cost < 0)") < 1e-20
    never = CLAIMS.replace("0.9, 0.1", "0, 1")
    assert value(never, "log_evidence(Cost = 0)") == pytest.approx(norm.logpdf(0, 0.1, 0.01))


def test_a_point_mass_is_seen_through_exact_nodes():
    text = CLAIMS + "node Paid { intercept = 1, sd = 0 }\narc Cost -> Paid = 2"
    assert value(text, "P(Claim = no | Paid = 1)") == 1
    assert value(text, "mean(Cost | Paid = 1.2)") == pytest.approx(0.1)
    expected = math.log(0.1) + norm.logpdf(1.2, 1.2, 0.02)
    assert value(text, "log_evidence(Paid = 1.2)") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("more", "expression", "error", "words"),
    [
        ("", "mean(Cost | Cost = 1, Claim = no)", ImpossibleEvidence, "fixes Cost at 0"),
        (
            "",
            "mean(Cost | Cost = 1, Claim likelihood [1, 0])",
            ImpossibleEvidence,
            "Cost is imposs",
        ),
        ("", "P(Claim = no | Cost = 1e200)", GbnError, "Cost is so far.*overflows"),
        (
            "node Fee given Claim {\nno: mean = 0, sd = 1\nyes: mean = 0, sd = 0\n}",
            "P(Claim = no | Cost = 0, Fee = 0)",
            GbnError,
            "Cost, Fee cannot be weighed",
        ),
        (
            "node Big given Claim {\nsd = 1\nno: mean = 1e200\nyes: mean = -1e200\n}",
            "variance(Big)",
            GbnError,
            "Big overflows",
        ),
        (
            "node Sure [a, b] { 1, 0 }",
            "P(Claim = no | Cost = 0.1, Sure = b)",
            ImpossibleEvidence,
            "Sure = b is impossible",
        ),
    ],
)
def test_refusals_name_the_nodes(more, expression, error, words):
    with pytest.raises(error, match=words):
        value(CLAIMS + more, expression)


@needs_corpus
@pytest.mark.parametrize("expected", expected_values("mixed"))
def test_published_networks_give_their_marginals(expected, tmp_path):
    assert gbnc("convert", CORPUS / expected["files"][0], tmp_path / "net.gbn").exit_code == 0
    found = gbndsl.load(tmp_path / "net.gbn").network.posterior()
    assert len(found) == expected["n_nodes"]
    for name, marginal in expected["marginals"].items():
        assert dict(found[name]) == pytest.approx(marginal, rel=1e-9, abs=1e-12)


def test_a_divergence_between_mixtures_that_overflows_is_an_error():
    spec = gbndsl.loads(
        """node S [a, b] { 0.5, 0.5 }
        node X given S {
          a: intercept = 0, sd = 1e-150
          b: intercept = 1e300, sd = 1
        }
        scenario s { set P(S = a) = 0.6 }"""
    )
    with pytest.raises(GbnError, match="overflows"):
        spec.query("kl(s, X)")


@pytest.mark.parametrize("shape", ["ladder", "islands"])
def test_groups_solved_together_match_each_solved_alone(shape):
    model = network("mixed", shape, 60)
    posterior = posterior_of(model, Evidence({3: 0.5, 20: -1.0, 41: 2.0, 59: 0}, {7: 1.0}))
    dag = model.gaussian.dag
    groups = [
        NodeGroup(np.array([5, *dag.parents_of(node), node]), switches_of(model, node))
        for node in range(dag.node_count)
    ]
    with limits.memory_limit(2**19):  # too little for all the groups at once
        found = dict(group_mixtures(posterior, groups))
    for number, group in enumerate(groups):
        alone = posterior.mixture(*group)
        assert found[number].scope == alone.scope
        for ours, theirs in zip(found[number][1:], alone[1:], strict=True):
            assert ours == approx(theirs, rel=1e-9, abs=1e-12)
