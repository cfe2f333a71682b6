"""The KL over shared nodes, where definitions change and nodes come or go, by dense algebra."""

import numpy as np
import pytest
from pytest import approx

from gbndsl.analysis.gate.records import Verdict
from gbndsl.analysis.gate.review import judge_change
from gbndsl.analysis.gate.versions import Rename, Renaming, translated
from gbndsl.compiler.program import Program
from gbndsl.report.verdict import verdict_blocks
from tests.inference.test_definitions import versions
from tests.oracles import discrete, gaussian


@pytest.mark.parametrize("kind", ["gaussian", "discrete"])
def test_definitions_and_unshared_nodes_are_both_left_out(kind):
    for seed in range(60):
        generator, _, old, new = versions(kind, seed)
        gone = int(generator.integers(len(old)))
        others = [n for n in np.flatnonzero(~old.definitions).tolist() if n != gone]
        if not others:
            continue
        if kind == "gaussian":
            expected = gaussian.kl(old, new, others)
        else:
            expected = discrete.kl(*(discrete.posterior(each, nodes=others) for each in (old, new)))
        new = translated(new, Renaming({new.names[gone]: Rename("Other")}, {}))
        verdict = judge_change(Program("old", old), Program("new", new), 1.0)
        assert verdict.kl == approx(expected, rel=1e-7, abs=1e-9)
        listed = {name for each in verdict.unchecked_definitions for name in each.nodes}
        children = {old.names[n] for n in old.dag.children_of(gone) if old.definitions[n]}
        assert kind == "discrete" or old.definitions[gone] or children <= listed
        assert list(verdict_blocks(Verdict((verdict,), baseline="old")))
