from hypothesis import given

import gbndsl
from gbndsl.inference import inference_for
from tests.inference.discrete.support import close, some_nodes
from tests.oracles import discrete as oracle
from tests.oracles.networks import generators
from tests.support import SPECS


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


def test_an_arc_that_a_refit_finds_idle_has_a_share_of_exactly_0():
    text = (SPECS / "chest_clinic.gbn").read_text("utf-8") + (
        "scenario rewired {\n remove arc Asia -> Tuberculosis refit\n"
        "reverse arc Smoker -> Bronchitis refit\n add arc Smoker -> Xray refit\n}"
    )
    shares = gbndsl.loads(text).query("kl(rewired)").by_node
    assert shares.get("Xray", 0) == 0 < shares["Tuberculosis"]
