import contextlib
import math
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings

import gbndsl
from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference import inference_for
from gbndsl.inference.discrete import most_probable as search
from gbndsl.inference.discrete import noisy_max as wide
from gbndsl.inference.discrete import posterior
from gbndsl.inference.discrete.divergence import shares
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from gbndsl.model.evidence import Compound, InState
from tests.oracles import discrete as oracle
from tests.oracles.discrete import build, chance, noisy_or
from tests.oracles.networks import generators, random_dag, random_table
from tests.support import CORPUS, ROOT, SPECS, expected_values

YES, NO = 0, 1


def close(expected):
    return pytest.approx(expected, rel=1e-10, abs=1e-13)


def some_nodes(generator, model, most=3):
    return generator.permutation(len(model))[: generator.integers(1, most + 1)]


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


@given(generators)
def test_marginals_found_leaf_by_leaf_are_the_same(monkeypatch, generator):
    monkeypatch.setattr(posterior, "_CELLS_WORTH_SPLITTING", 0)
    monkeypatch.setattr(posterior._Parts, "expected_cost", lambda _: 0)
    monkeypatch.setattr(posterior, "_CELLS_PER_PART", -1e9 * generator.integers(2))
    model = oracle.random_network(generator)
    evidence, nodes = oracle.random_evidence(generator, model), generator.permutation(len(model))
    expected = np.concatenate([oracle.posterior(model, evidence, [node]) for node in nodes])
    assert inference_for(model).marginals(nodes, evidence).probabilities == close(expected)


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


def wide_noisy_or(priors, strengths, leak):
    causes = {f"c{n}": ([], chance(prior)) for n, prior in enumerate(priors)}
    return build(**causes, effect=(list(causes), noisy_or(strengths, leak)))


def test_a_noisy_or_of_fifty_parents_is_not_expanded():
    priors, strengths = np.linspace(0.005, 0.05, 50), np.linspace(0.9, 0.3, 50)
    engine = inference_for(model := wide_noisy_or(priors, strengths, 0.001))
    silent = 0.999 * np.prod(1 - priors * strengths)
    assert engine.log_evidence(Evidence({50: NO})) == close(math.log(silent))
    expected = priors * (1 - silent * (1 - strengths) / (1 - priors * strengths)) / (1 - silent)
    assert engine.marginals(np.arange(50), Evidence({50: YES})).probabilities[::2] == close(
        expected
    )
    alone = priors / (1 - priors) * (1 - 0.999 * (1 - strengths))
    best = engine.most_probable(None, Evidence({50: YES}))
    assert np.flatnonzero(best.states == YES).tolist() == [alone.argmax()]
    assert best.log_joint == close(math.log(alone.max() * np.prod(1 - priors)))
    edited = Model.of(model.discrete.with_families({0: ([], chance(0.5))}))
    assert engine.kl(edited).value == close(oracle.kl(chance(0.005), chance(0.5)))


@given(generators)
def test_branch_and_bound_finds_the_best_assignment(monkeypatch, generator):
    for name in ("_CELLS_WITHOUT_SEARCH", "_CELLS_PER_BRANCH", "_CELLS_PER_TABLE"):
        monkeypatch.setattr(search, name, 0)
    model = oracle.random_network(generator, 7)
    evidence = oracle.random_evidence(generator, model)
    unbounded = search._by_search
    with monkeypatch.context() as patch:
        patch.setattr(search, "_by_search", lambda *given, **_: unbounded(*given[:2], math.inf))
        check_explanation(model, None, evidence)
        check_explanation(model, some_nodes(generator, model, 5), evidence)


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


def random_edit(generator, model):
    """New tables for some nodes, or a network with another graph altogether."""
    sizes, zeros = model.cardinalities, generator.choice([0, 0, 0.2])
    rewired = generator.random() < 0.5
    dag = random_dag(generator, len(model), most_parents=2) if rewired else model.dag
    families = {}
    for node in range(len(model)) if rewired else some_nodes(generator, model, 2).tolist():
        parents = dag.parents_of(node).tolist()
        families[node] = parents, random_table(generator, sizes[[*parents, node]], zeros)
    return Model.of(model.discrete.with_families(families))


@pytest.mark.parametrize("cancelled", [1e-6, math.inf], ids=["direct", "by cliques"])
@given(generators)
def test_divergences_agree_with_enumeration(monkeypatch, cancelled, generator):
    monkeypatch.setattr("gbndsl.inference.discrete.divergence._CANCELLED", cancelled)
    model = oracle.random_network(generator)
    other, engine = random_edit(generator, model), inference_for(model)
    found = engine.kl(other)
    assert found.value == close(oracle.kl(oracle.masses(model), oracle.masses(other)))
    assert found.shares.sum() == close(found.value)
    evidence = oracle.random_evidence(generator, model)
    if not oracle.masses(other, evidence).any():
        with pytest.raises(ImpossibleEvidence, match="the other network"):
            engine.divergence("kl", other, None, evidence)
        return
    for targets in (None, some_nodes(generator, model)):
        p, q = (oracle.posterior(each, evidence, targets) for each in (model, other))
        assert engine.divergence("kl", other, targets, evidence).value == close(oracle.kl(p, q))
        squared = engine.divergence("hellinger", other, targets, evidence).value ** 2
        assert squared == close(1 - np.sqrt(p * q).sum())


@settings(max_examples=12)
@given(generators)
def test_the_series_for_a_wide_noisy_max_agrees_with_enumeration(monkeypatch, generator):
    monkeypatch.setattr(wide, "_MOST_EXPANDED_CELLS", 0)
    model = oracle.random_network(generator, 4)
    node = int(np.diff(model.dag.starts).argmax())
    model, other = (oracle.with_noisy_max(generator, model, [node], 0.1) for _ in range(2))
    evidence = oracle.random_evidence(generator, model)
    if oracle.masses(other, evidence).any():
        found = inference_for(model).divergence("kl", other, None, evidence)
        expected = oracle.kl(*(oracle.posterior(each, evidence) for each in (model, other)))
        assert found.value == pytest.approx(expected, rel=0, abs=found.error + 1e-15)


@pytest.mark.parametrize("slowest", [1e-15, 1e-4, 0.3, 2.0, 100.0])
def test_the_series_sums_to_the_logarithm(slowest):
    powers, weights = wide.series(slowest)
    rates = np.geomspace(slowest, 200, 300)
    found = np.exp(-np.outer(rates, powers)) @ weights
    assert found == pytest.approx(-np.log(-np.expm1(-rates)), rel=0, abs=wide.ERROR / 4)


def test_editing_the_leak_of_fifty_parents_has_an_exact_kl():
    model, other = (wide_noisy_or([0.05] * 50, [0.4] * 50, leak) for leak in (0.01, 0.2))
    expected = sum(
        math.comb(50, on)
        * 0.05**on
        * 0.95 ** (50 - on)
        * oracle.kl(chance(0.99 * 0.6**on), chance(0.8 * 0.6**on))
        for on in range(51)
    )
    assert inference_for(model).kl(other).value == close(expected)


@pytest.mark.parametrize("evidence", [NO_EVIDENCE, Evidence({3: NO, 4: YES})])
def test_a_tiny_edit_keeps_its_relative_accuracy(evidence):
    step, model = 2.0**-32, oracle.cow()
    model = Model.of(model.discrete.with_families({2: ([0], chance([0.75, 0.125]))}))
    other = Model.of(model.discrete.with_families({2: ([0], chance([0.75 + step, 0.125]))}))
    with mpmath.workdps(60):
        p = np.vectorize(mpmath.mpf)(oracle.posterior(model, evidence, [0, 2]))
        q = p * np.vectorize(mpmath.mpf)(other.discrete.table(2)) / model.discrete.table(2)
        p, q = (p / p.sum()).ravel(), (q / q.sum()).ravel()
        kl = float(sum(a * mpmath.log(a / b) for a, b in zip(p, q, strict=True)))
        hellinger = float(mpmath.sqrt(1 - sum(map(mpmath.sqrt, p * q))))
    for measure, expected in (("kl", kl), ("hellinger", hellinger)):
        found = inference_for(model).divergence(measure, other, None, evidence).value
        assert found == pytest.approx(expected, rel=1e-5, abs=0)


def test_kl_names_the_worst_row_and_the_row_that_makes_it_infinite():
    model = oracle.cow()
    worse = Model.of(model.discrete.with_families({1: ([0], chance([0.85, 0.3]))}))
    rows = [
        0.87 * oracle.kl(chance(0.9), chance(0.85)),
        0.13 * oracle.kl(chance(0.01), chance(0.3)),
    ]
    assert shares(model.discrete, worse.discrete, [1])[0].rows == close(rows)
    assert "scan is pregnant = no" in inference_for(model).kl(worse).notes[0]
    found = inference_for(model).kl(
        Model.of(model.discrete.with_families({1: ([0], chance([1, 0.01]))}))
    )
    assert found.value == found.shares[1] == math.inf
    assert "the row of scan for pregnant = yes" in found.notes[0]


def test_wasserstein_is_refused():
    with pytest.raises(GbnError, match="needs Gaussian nodes"):
        inference_for(oracle.cow()).divergence("wasserstein", oracle.cow(), None, NO_EVIDENCE)


@given(generators)
def test_refit_gives_the_conditional_on_the_new_parents(generator):
    model = oracle.random_network(generator, zeros=0.4)
    node, *parents = some_nodes(generator, model, 4).tolist()
    table = inference_for(model).refit({node: parents}).discrete.table(node)
    joint = oracle.posterior(model, nodes=[*parents, node])
    assert table * joint.sum(axis=-1, keepdims=True) == close(joint)
    assert table.sum(axis=-1) == close(1)


def test_reversing_a_covered_arc_with_refit_costs_nothing():
    engine = inference_for(oracle.asia())
    assert 0 <= engine.kl(engine.refit({0: [1], 1: []})).value < 1e-28


def test_a_small_question_loads_neither_numba_nor_scipy():
    script = (
        "import sys, gbndsl\n"
        "spec = gbndsl.loads('node A [y, n] { 0.5, 0.5 }')\n"
        "spec.query('posterior()'), spec.query('mpe()')\n"
        "assert not {'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_an_arc_that_a_refit_finds_idle_has_a_share_of_exactly_0():
    text = (SPECS / "chest_clinic.gbn").read_text("utf-8") + (
        "scenario rewired {\n remove arc Asia -> Tuberculosis refit\n"
        "reverse arc Smoker -> Bronchitis refit\n add arc Smoker -> Xray refit\n}"
    )
    shares = gbndsl.loads(text).query("kl(rewired)").by_node
    assert shares.get("Xray", 0) == 0 < shares["Tuberculosis"]
