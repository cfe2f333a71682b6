from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings

from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference import inference_for, rows_for
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from gbndsl.model.dataset import DataSet
from gbndsl.model.discrete import NoisyMax
from tests.oracles import discrete as oracle
from tests.oracles.discrete import build, chance, noisy_or
from tests.oracles.networks import generators


def random_rows(generator, model, count):
    """Columns are complete, gappy or empty, and some rows are impossible."""
    columns = []
    for size in model.cardinalities:
        missing = generator.random(count) < generator.choice([0, 0.4, 0.4, 1])
        columns.append(np.where(missing, -1, generator.integers(size, size=count)).astype(np.int32))
    return DataSet(model.names, model.discrete.states, tuple(columns))


def row_evidence(data, row, hidden=()):
    cells = {node: column[row] for node, column in enumerate(data.columns) if node not in hidden}
    return Evidence({node: int(state) for node, state in cells.items() if state >= 0})


@pytest.fixture(params=[limits.DEFAULT_MEMORY_BYTES, 2500, 600])
def batching(request):
    """As memory gets shorter, rows go all at once, a few at a time, or one by one."""
    with limits.memory_limit(request.param):
        yield


@settings(max_examples=12)
@given(generators)
def test_predictions_agree_with_enumeration(kernel_mode, batching, generator):
    model = oracle.random_network(generator)
    data = random_rows(generator, model, 6)
    targets = generator.permutation(len(model))[: generator.integers(3)]
    found = rows_for(model).predict(data, targets)
    for row in range(6):
        everything = oracle.masses(model, row_evidence(data, row)).sum()
        assert np.exp(found.log_likelihood[row]) == pytest.approx(everything, rel=1e-10, abs=0)
        seen = row_evidence(data, row, targets)
        for target, posteriors in zip(targets, found.posteriors, strict=True):
            if oracle.masses(model, seen).any():
                assert posteriors[row] == pytest.approx(oracle.posterior(model, seen, [target]))
            else:
                assert np.isnan(posteriors[row]).all()


def test_a_batch_with_opposing_observations_does_not_underflow(kernel_mode):
    sensors = {f"s{n}": (["a"], chance([0.999, 0.001])) for n in range(300)}
    model = build(a=([], chance(0.3)), **sensors)
    cells = np.zeros((301, 3), dtype=np.int32)
    cells[151:], cells[1, 1], cells[1:, 2], cells[0] = 1, -1, 1, 0
    found = rows_for(model).predict(
        DataSet(model.names, model.discrete.states, tuple(cells)), np.array([0])
    )
    assert found.posteriors[0][:, 0] == pytest.approx([0.3, 0.3 / (0.3 + 0.7 * 999), 0])
    assert found.log_likelihood[2] == pytest.approx(np.log(0.3) + 300 * np.log(0.001))


def test_no_rows_give_no_predictions():
    model = oracle.cow()
    data = rows_for(model).sample(0, NO_EVIDENCE, np.random.default_rng(0))
    assert rows_for(model).predict(data, np.array([0])).posteriors[0].shape == (0, 2)


@settings(max_examples=20)
@given(generators)
def test_expected_counts_agree_with_enumeration(batching, generator):
    model = oracle.random_network(generator, zeros=0)
    data, weights = random_rows(generator, model, 6), generator.random(6)
    counts, log_likelihood = rows_for(model).expected_counts(data, weights)
    rows = [row_evidence(data, row) for row in range(6)]

    def likelihood(network):
        return weights @ np.log([oracle.masses(network, row).sum() for row in rows])

    assert log_likelihood == pytest.approx(likelihood(model))
    for node, found in enumerate(counts):
        parents = model.dag.parents_of(node).tolist()
        if not isinstance(found, NoisyMax):
            each = [oracle.posterior(model, row, [*parents, node]) for row in rows]
            assert found == pytest.approx(np.tensordot(weights, each, 1))
        elif parents:  # a count is the log-likelihood's derivative by the log of its entry
            noisy = model.discrete.conditionals[node]
            link = noisy.links[0].copy()
            link[0, -1] *= 1 + 1e-7
            nudged = noisy._replace(links=(link, *noisy.links[1:]))
            slope = (
                likelihood(Model.of(model.discrete.with_families({node: (parents, nudged)})))
                - log_likelihood
            ) / 1e-7
            assert found.links[0][0, -1] == pytest.approx(slope, abs=1e-5)
            assert found.leak.sum() == pytest.approx(weights.sum())


def check_sample(generator, count):
    model = oracle.random_network(generator)
    evidence = oracle.random_evidence(generator, model)
    data = rows_for(model).sample(count, evidence, generator)
    expected, seen = oracle.posterior(model, evidence), np.zeros(model.cardinalities)
    np.add.at(seen, data.columns, 1)
    assert not seen[expected == 0].any()
    assert np.all(np.abs(seen - count * expected) <= 5 * np.sqrt(count * expected) + 3)


@settings(max_examples=15)
@given(generators)
def test_samples_follow_the_posterior(kernel_mode, generator):
    check_sample(generator, 20_000 if kernel_mode == "compiled" else 300)


@settings(max_examples=3)
@given(generators)
def test_samples_follow_the_posterior_when_memory_is_short(kernel_mode, generator):
    model = oracle.binary_network(generator, [list(range(node)) for node in range(8)])
    evidence = Evidence({7: 0})
    rows, batches = rows_for(model), 100 if kernel_mode == "compiled" else 10
    with limits.memory_limit(1000):  # room for 30 rows, but not for the messages
        drawn = np.hstack([rows.sample(30, evidence, generator).columns for _ in range(batches)])
    expected, seen = oracle.posterior(model, evidence), np.zeros(model.cardinalities)
    np.add.at(seen, tuple(drawn), 1)
    for pair in combinations(range(len(model)), 2):
        others = tuple(set(range(len(model))) - set(pair))
        counts = drawn.shape[1] * expected.sum(others)
        assert np.all(np.abs(seen.sum(others) - counts) <= 5 * np.sqrt(counts) + 3)


def test_a_seed_gives_the_same_rows_however_they_are_batched():
    rows, evidence = rows_for(oracle.asia()), Evidence({7: 0})
    whole = rows.sample(30, evidence, np.random.default_rng(5))
    generator = np.random.default_rng(5)
    parts = [rows.sample(count, evidence, generator).columns for count in (10, 20)]
    assert np.array_equal(whole.columns, np.hstack(parts))


def test_a_wide_noisy_or_is_sampled_given_its_effect():
    causes = {f"c{n}": ([], chance(0.01)) for n in range(50)}
    model = build(**causes, effect=(list(causes), noisy_or([0.5] * 50, 0)))
    data = rows_for(model).sample(100, Evidence({50: 0}), np.random.default_rng(0))
    assert (np.array(data.columns[:50]) == 0).any(axis=0).all()


def simulated(model, nodes, evidence, draws):
    return inference_for(model).simulate(nodes, evidence, draws)


def test_impossible_evidence_is_an_error():
    rows, evidence = rows_for(oracle.asia()), Evidence({1: 0, 5: 1})
    with pytest.raises(ImpossibleEvidence):
        rows.sample(1, evidence, np.random.default_rng(0))
    with pytest.raises(GbnError, match="impossible"):
        simulated(oracle.asia(), np.array([0]), evidence, 10)


@settings(max_examples=15)
@given(generators)
def test_simulation_is_within_its_errors(generator):
    model = oracle.random_network(generator)
    evidence, nodes = oracle.random_evidence(generator, model), np.arange(len(model))
    draws = 20_000
    found, effective = simulated(model, nodes, evidence, draws)
    expected = np.concatenate([oracle.posterior(model, evidence, [node]) for node in nodes])
    assert np.all(np.abs(found.value - expected) <= 1.2 * found.error)
    assert found.standard_error.max() <= 1 / np.sqrt(effective) and effective <= draws * (1 + 1e-9)


@pytest.mark.parametrize("budget", [limits.DEFAULT_MEMORY_BYTES, 40])
def test_evidence_that_no_single_table_rules_out_gives_no_sample(budget):
    differ, coins = chance([[0, 1], [1, 0]]), dict.fromkeys("abc", ([], chance(0.5)))
    model = build(**coins, ab=("ab", differ), bc=("bc", differ), ac=("ac", differ))
    with limits.memory_limit(budget), pytest.raises(ImpossibleEvidence):
        rows_for(model).sample(1, Evidence({3: 0, 4: 0, 5: 0}), np.random.default_rng(0))


def test_likelihood_weights_too_small_for_a_float_give_their_estimate_and_error():
    """`a` is drawn from its prior, with weights near 1e-600 that stand as 3 to 1."""
    rare = {f"s{n}": (["a"], chance([1e-200, 1e-200])) for n in range(3)}
    model = build(
        a=([], chance(0.5)), b=(["a"], chance([1, 0])), test=(["b"], chance([0.9, 0.3])), **rare
    )
    found, _ = simulated(model, np.array([0]), Evidence(dict.fromkeys(range(2, 6), 0)), 1500)
    assert abs(found.value[0] - 0.75) < found.error[0] < 0.02
