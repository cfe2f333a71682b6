import contextlib
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given

import gbndsl
from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference import inference_for
from gbndsl.inference.discrete.assignments import branch_and_bound
from gbndsl.inference.discrete.factor_graph import after_do, factor_graph_of
from gbndsl.inference.discrete.factors import Scopes
from gbndsl.inference.discrete.posterior import AncestralParts
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from gbndsl.model.evidence import Compound, InState
from tests.inference.discrete.support import NO, YES, close, some_nodes
from tests.oracles import discrete as oracle
from tests.oracles.discrete import build, chance
from tests.oracles.networks import generators, random_dag, random_table
from tests.support import CORPUS, ROOT, expected_values


def factor_graph(model, evidence):
    return factor_graph_of(after_do(model.discrete, evidence))


def check_explanation(model, nodes, evidence):
    found = inference_for(model).most_probable(nodes, evidence)
    table = oracle.posterior(model, evidence, found.nodes)
    assert table[tuple(found.states)] == close(table.max())
    assert math.exp(found.log_probability) == close(table.max())
    assert math.exp(found.log_joint) == close(table.max() * oracle.masses(model, evidence).sum())


@pytest.mark.parametrize("budget", [limits.DEFAULT_MEMORY_BYTES, 40])
@given(generators)
def test_every_query_agrees_with_enumeration(kernel_mode, budget, generator):
    model = oracle.random_network(generator)
    evidence, engine = oracle.random_evidence(generator, model), inference_for(model)
    nodes, event = (
        some_nodes(generator, model),
        oracle.random_event(generator, model, 1 + (budget > 40)),
    )
    assert engine.joint(nodes, evidence).table == close(oracle.posterior(model, evidence, nodes))
    with limits.memory_limit(budget):
        everyone = generator.permutation(len(model))
        expected = np.concatenate([oracle.posterior(model, evidence, [n]) for n in everyone])
        assert engine.marginals(everyone, evidence).probabilities == close(expected)
        assert engine.log_evidence(evidence) == close(
            math.log(oracle.masses(model, evidence).sum())
        )
        assert engine.probability(event, evidence) == close(
            oracle.probability(model, event, evidence)
        )
        check_explanation(model, None, evidence)
        check_explanation(model, nodes, evidence)


@pytest.mark.parametrize("seed", range(4))
def test_large_sparse_cliques_agree_with_enumeration(kernel_mode, seed):
    generator = np.random.default_rng(seed)
    dag = random_dag(generator, 8, density=0.8, most_parents=4)
    tables = [random_table(generator, [3] * (len(dag.parents_of(n)) + 1), 0.5) for n in range(8)]
    model = Model.of(
        gbndsl.model.discrete.DiscreteBlock(list("abcdefgh"), dag, [tuple("xyz")] * 8, tables)
    )
    evidence = Evidence(likelihoods={int(dag.order[-1]): np.array([0.2, 0.5, 0.1])})
    expected = np.concatenate([oracle.posterior(model, evidence, [node]) for node in range(8)])
    for budget in (limits.DEFAULT_MEMORY_BYTES, 4000):
        with limits.memory_limit(budget):
            found = inference_for(model).marginals(np.arange(8), evidence)
            assert found.probabilities == close(expected)
            check_explanation(model, None, evidence)


@pytest.mark.parametrize("budget", [math.inf, 1], ids=["all apart", "the rest together"])
@given(generators)
def test_marginals_found_leaf_by_leaf_agree_with_enumeration(budget, generator):
    model = oracle.random_network(generator)
    evidence, nodes = oracle.random_evidence(generator, model), generator.permutation(len(model))
    expected = np.concatenate([oracle.posterior(model, evidence, [node]) for node in nodes])
    parts = AncestralParts(factor_graph(model, evidence), evidence, Scopes.singles(nodes))
    found, log_evidence = parts.solve(budget)
    assert found == close(expected)
    assert math.exp(log_evidence) == close(oracle.masses(model, evidence).sum())


def test_unobserved_leaves_do_not_make_a_network_too_hard():
    causes = {f"c{n}": ([], chance(0.5)) for n in range(45)}
    both = {f"{a}_{b}": ([a, b], chance([[1, 0], [0, 0]])) for a in causes for b in causes if a < b}
    found = inference_for(build(**causes, **both)).marginals(np.arange(45, 1035), NO_EVIDENCE)
    assert found.probabilities[::2] == close(0.25)


def test_asia_gives_the_published_values():
    engine, seen = inference_for(oracle.asia()), Evidence({6: YES, 7: NO})
    assert math.exp(engine.log_evidence(seen)) == pytest.approx(0.0396199356, abs=1e-10)
    explanation = engine.most_probable(None, seen)
    assert explanation.states.tolist() == [NO] * 6
    assert math.exp(explanation.log_probability) == pytest.approx(0.385720194, abs=1e-9)
    best = engine.most_probable(np.array([0, 2]), seen)
    assert best.states.tolist() == [NO, YES]
    assert math.exp(best.log_probability) == pytest.approx(0.507389568, abs=1e-9)
    assert engine.joint(np.array([0, 2]), seen).table[NO, NO] == pytest.approx(
        0.480932012, abs=1e-9
    )
    either = Compound("or", (InState(6, YES), InState(7, YES)))
    assert engine.probability(either, NO_EVIDENCE) == pytest.approx(0.4755905356, abs=1e-10)


BIF_NETWORKS = [
    each for each in expected_values("discrete") if ".bif" in str(each.values[0]["files"])
]


@pytest.mark.parametrize("expected", BIF_NETWORKS)
def test_corpus_networks_give_their_reference_values(expected):
    model = gbndsl.load(CORPUS / "discrete" / f"{expected['name']}.bif.gz").network.model
    observed = {model.node(name): state for name, state in expected["evidence"].items()}
    evidence = Evidence({node: model.state(node, state) for node, state in observed.items()})
    engine = inference_for(model)
    found = engine.marginals(np.arange(len(model)), evidence)
    for name, distribution in expected["posterior"].items():
        assert found[name] == pytest.approx(distribution, abs=1e-9)
    assert engine.log_evidence(evidence) == pytest.approx(expected["log_pr_evidence"], abs=1e-9)
    best = engine.most_probable(None, evidence)
    assert best.log_joint == pytest.approx(expected["mpe"]["log_joint"], abs=1e-9)
    states = {**evidence.observed, **dict(zip(best.nodes.tolist(), best.states, strict=True))}
    entries = [
        model.discrete.table(node)[
            tuple(states[each] for each in [*model.dag.parents_of(node), node])
        ]
        for node in range(len(model))
    ]
    assert np.log(entries).sum() == pytest.approx(best.log_joint, abs=1e-9)


@given(generators)
def test_impossible_evidence_is_an_error_from_every_query(generator):
    model = oracle.random_network(generator, 6, zeros=0.7)
    evidence = oracle.random_evidence(generator, model, possible=False)
    engine, nodes = inference_for(model), some_nodes(generator, model)
    impossible = not oracle.masses(model, evidence).any()
    for question in (
        lambda: engine.marginals(nodes, evidence),
        lambda: engine.joint(nodes, evidence),
        lambda: engine.probability(oracle.random_event(generator, model), evidence),
        lambda: engine.log_evidence(evidence),
        lambda: engine.most_probable(None, evidence),
        lambda: engine.most_probable(nodes, evidence),
        lambda: engine.divergence("kl", model, None, evidence),
        lambda: engine.divergence("hellinger", model, None, evidence),
        lambda: engine.divergence("kl", model, nodes, evidence),
    ):
        with pytest.raises(ImpossibleEvidence) if impossible else contextlib.nullcontext():
            question()


def test_impossible_evidence_names_only_the_observations_at_fault():
    with pytest.raises(GbnError, match="error: tub = yes, either = no is impossible"):
        inference_for(oracle.asia()).log_evidence(Evidence({0: NO, 1: YES, 6: NO, 5: NO}))


def test_evidence_that_no_single_table_rules_out_is_still_impossible():
    differ = chance([[0, 1], [1, 0]])
    coins = dict.fromkeys("abc", ([], chance(0.5)))
    model = build(**coins, ab=("ab", differ), bc=("bc", differ), ac=("ac", differ))
    with pytest.raises(ImpossibleEvidence, match="ab = yes, bc = yes, ac = yes"):
        inference_for(model).most_probable(None, Evidence({3: YES, 4: YES, 5: YES}))


def test_opposing_observations_do_not_underflow(kernel_mode):
    """Each half alone leaves odds of 1e-477, across an exact copy."""
    sensor = chance([0.9, 0.1])
    model = build(
        a=([], chance(0.3)),
        b=(["a"], chance([1, 0])),
        **{f"s{n}": (["a" if n < 500 else "b"], sensor) for n in range(1000)},
    )
    evidence = Evidence({2 + n: int(n >= 500) for n in range(1000)})
    engine = inference_for(model)
    assert engine.marginals(np.arange(2), evidence).probabilities == close([0.3, 0.7, 0.3, 0.7])
    assert engine.log_evidence(evidence) == close(500 * math.log(0.09))
    assert math.exp(engine.most_probable(None, evidence).log_probability) == close(0.7)


def test_a_long_observed_chain_does_not_underflow():
    nodes, step, sensor = {"x0": ([], chance(0.5))}, chance([0.8, 0.3]), chance([0.01, 0.02])
    belief, expected = chance(0.5), 0.0
    for n in range(1, 1001):
        nodes |= {f"x{n}": ([f"x{n - 1}"], step), f"y{n}": ([f"x{n}"], sensor)}
        belief = belief @ step * sensor[:, YES]
        belief, expected = belief / belief.sum(), expected + math.log(belief.sum())
    engine, evidence = (
        inference_for(build(**nodes)),
        Evidence(dict.fromkeys(range(2, 2001, 2), YES)),
    )
    assert engine.log_evidence(evidence) == close(expected)
    assert engine.marginals(np.array([1999]), evidence).probabilities == close(belief)


@given(generators)
def test_branch_and_bound_finds_the_best_assignment(generator):
    model = oracle.random_network(generator, 7)
    evidence, nodes = oracle.random_evidence(generator, model), some_nodes(generator, model, 7)
    network = factor_graph(model, evidence)
    chosen = np.isin(np.arange(len(network.sizes)), nodes)
    best = branch_and_bound(network.problem(evidence, nodes).narrowed(), chosen, math.inf)
    table = oracle.posterior(model, evidence, nodes)
    assert table[tuple(best.states[nodes])] == close(table.max())
    assert math.exp(best.log_value) == close(table.max() * oracle.masses(model, evidence).sum())


def test_an_or_over_forty_nodes_keeps_its_relative_accuracy():
    engine = inference_for(build(**{f"c{n}": ([], chance(1e-20)) for n in range(40)}))
    event = Compound("or", tuple(InState(node, YES) for node in range(40)))
    assert engine.probability(event, NO_EVIDENCE) == pytest.approx(4e-19, rel=1e-12, abs=0)
    assert engine.probability(Compound("not", (event,)), NO_EVIDENCE) == 1


def grid(side):
    nodes = {}
    for row, column in np.ndindex(side, side):
        parents = [f"g{r}_{c}" for r, c in [(row - 1, column), (row, column - 1)] if min(r, c) >= 0]
        nodes[f"g{row}_{column}"] = (
            parents,
            chance(np.linspace(0.2, 0.7, 2 ** len(parents)).reshape([2] * len(parents))),
        )
    return build(**nodes)


def test_a_hopeless_question_is_refused_with_its_size():
    engine = inference_for(model := grid(40))
    with pytest.raises(GbnError, match=r"needs tables of \d.*e\+\d+ entries and .* TiB"):
        engine.marginals(np.array([len(model) - 1]), NO_EVIDENCE)
    assert engine.marginals(np.array([1]), NO_EVIDENCE).probabilities[0] == close(0.6)
    with pytest.raises(GbnError, match=r"1,073,741,824 entries needs .* over the memory budget"):
        engine.joint(np.arange(30), NO_EVIDENCE)


def test_a_small_question_loads_neither_numba_nor_scipy():
    script = (
        "import sys, gbndsl\n"
        "spec = gbndsl.loads('node A [y, n] { 0.5, 0.5 }')\n"
        "spec.query('posterior()'), spec.query('mpe()')\n"
        "assert not {'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
