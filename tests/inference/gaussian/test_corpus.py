import numpy as np
import pytest
from pytest import approx

from gbndsl.compiler.loader import load
from gbndsl.inference import inference_for
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from tests.support import CORPUS, expected_values, needs_corpus


def edited(model, edit):
    if edit["op"] == "set_variance":
        spreads = model.gaussian.variances.copy()
        spreads[model.node(edit["node"])] = edit["variance"]
        return Model.of(model.gaussian.replace(spreads=spreads, by_sd=None))
    parent, child, dag = model.node(edit["parent"]), model.node(edit["child"]), model.dag
    families = {
        node: dict(
            zip(dag.parents_of(node), model.gaussian.coefficients[dag.arcs_into(node)], strict=True)
        )
        for node in (parent, child)
    }
    families[child].pop(parent, None)
    if edit["op"] == "reverse_arc":
        parent, child = child, parent
    if edit["op"] != "remove_arc":
        families[child][parent] = edit["coefficient"]
    return Model.of(model.gaussian.with_arcs(families))


@needs_corpus
@pytest.mark.parametrize("expected", expected_values("gaussian"))
def test_published_networks(expected, route):
    model = load(str(CORPUS / "gaussian" / f"{expected['name']}.json")).model
    engine, tolerance = inference_for(model), expected["tolerance"]
    close = {"rel": tolerance["relative"], "abs": tolerance["absolute"]}
    evidence = Evidence({model.node(name): value for name, value in expected["evidence"].items()})
    for key, given in (("marginals", NO_EVIDENCE), ("posterior", evidence)):
        found = engine.marginals(np.arange(len(model)), given)
        for name, moments in expected[key].items():
            assert dict(found[name]) == approx(moments, **close)
    assert engine.log_evidence(evidence) == approx(expected["log_density_evidence"], **close)
    for case in expected["edits"]:
        other = edited(model, case["edit"])
        assert engine.kl(other).value == approx(case["kl"], **close)
        assert inference_for(other).kl(model).value == approx(case["kl_reverse"], **close)
