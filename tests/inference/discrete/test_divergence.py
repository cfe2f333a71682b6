import math

import mpmath
import numpy as np
import pytest
from hypothesis import given

from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference import inference_for
from gbndsl.inference.discrete.divergence import CliquePosteriors, changed_nodes, shares
from gbndsl.inference.discrete.factor_graph import after_do
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from tests.inference.discrete.support import NO, YES, close, some_nodes
from tests.oracles import discrete as oracle
from tests.oracles.discrete import chance
from tests.oracles.networks import generators, random_dag, random_table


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


@given(generators)
def test_divergences_agree_with_enumeration(generator):
    model = oracle.random_network(generator)
    other, engine = random_edit(generator, model), inference_for(model)
    found = engine.kl(other)
    others = np.flatnonzero(~(model.definitions | other.definitions))
    priors = (oracle.posterior(each, nodes=others) for each in (model, other))
    assert found.value == close(oracle.kl(*priors))
    if len(others) == len(model):
        assert found.shares.sum() == close(found.value)
    evidence = oracle.random_evidence(generator, model)
    if not oracle.masses(other, evidence).any():
        with pytest.raises(ImpossibleEvidence, match="the other network"):
            engine.divergence("kl", other, None, evidence)
        return
    for targets in (None, some_nodes(generator, model)):
        nodes = others if targets is None else targets
        p, q = (oracle.posterior(each, evidence, nodes) for each in (model, other))
        assert engine.divergence("kl", other, targets, evidence).value == close(oracle.kl(p, q))
        squared = engine.divergence("hellinger", other, targets, evidence).value ** 2
        assert squared == close(1 - np.sqrt(p * q).sum())
    p, q = (oracle.posterior(each, evidence) for each in (model, other))
    blocks = [after_do(each.discrete, evidence) for each in (model, other)]
    cliques = CliquePosteriors(*blocks, changed_nodes(*blocks), evidence)
    assert cliques.kl() == close(oracle.kl(p, q))
    assert cliques.squared_hellinger() == close(1 - np.sqrt(p * q).sum())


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
