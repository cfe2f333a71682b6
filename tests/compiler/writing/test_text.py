import numpy as np
import pytest
from hypothesis import given

from gbndsl.compiler.loader import load, load_text
from gbndsl.compiler.writing.text import write_model
from gbndsl.core.diagnostics import SourceText
from gbndsl.model import Model
from gbndsl.syntax.formatter import format_text
from tests.oracles.declarations import KINDS, exact, random_model, untidy_statements
from tests.oracles.networks import generators, machine
from tests.support import CORPUS, needs_corpus


@pytest.mark.parametrize("kind", KINDS)
@given(generator=generators)
def test_reads_back_bit_for_bit_and_is_already_formatted(kind, generator):
    model = random_model(generator, kind)
    arcs = zip(model.dag.parents.tolist(), model.dag.children.tolist(), strict=True)
    comments = {arc: "strong" for arc in arcs if generator.random() < 0.3}
    text = write_model(model, "a name", header=["Two\nlines"], arc_comments=comments)
    program = load_text(text)
    assert (program.diagnostics, program.name) == ((), "a name")
    assert exact(program.model) == exact(model)
    assert text.count("strong") == len(comments)
    assert format_text(SourceText("", text)) == text


@pytest.mark.parametrize("kind", KINDS)
@given(generator=generators)
def test_fixed_marks_read_back(kind, generator):
    nodes, arcs = untidy_statements(generator, random_model(generator, kind))
    program = load_text("\n".join(nodes + arcs))
    again = load_text(write_model(program.model, fixed=program.fixed))
    assert (exact(again.model), again.fixed) == (exact(program.model), program.fixed)


def test_extreme_numbers_and_awkward_names():
    model = Model.of(
        machine(by_mean=False).gaussian.replace(
            names=["node", "4", "a b", "é", "x\ny", "else", "#"],
            locations=np.array([-0.0, 5e-324, 1e300, 0.1 + 0.2, -1e-7, 1e22, 3]),
        )
    )
    assert exact(load_text(write_model(model)).model) == exact(model)


def test_a_comment_cannot_become_a_statement():
    text = write_model(machine(), header=["a\rnode Z"], arc_comments={(0, 3): "b\nnode Y"})
    assert exact(load_text(text).model) == exact(machine())


def test_layout():
    text = """\
network clinic

node Sex [f, m] { 0.5, 0.5 }
node Age [1, 2, 3, 4] { 0.25, 0.25, 0.25, 0.25 }

node Smoker [yes, no] given Sex, Age {
  m, 2: 0.4, 0.6
  else: 0.1, 0.9
}

node Cough [yes, no] given Smoker noisy_or(yes) {
  Smoker = yes: 0.3
  leak: 0.05
}

node Weight { mean = 70, sd = 10 }

node Pressure given Smoker, Sex {
  sd = 12
  yes, f: intercept = 100
  yes, m: intercept = 110
  no, f: intercept = 90
  no, m: intercept = 95
}

arc Weight -> Pressure given Sex {
  f: 0.3
  m: 0.4
}
"""
    assert write_model(load_text(text).model, "clinic") == text


def test_a_structure_keeps_its_unknowns():
    text = "node A [a, b]\nnode B [a, b] given A\nnode X given A\nnode Y\narc X -> Y"
    model = load_text(text, allow_unknown=True).model
    assert exact(load_text(write_model(model), allow_unknown=True).model) == exact(model)


@needs_corpus
@pytest.mark.parametrize(
    "name", ["discrete/alarm.bif.gz", "gaussian/ecoli70.json", "discrete/formats/benefits.xdsl"]
)
def test_published_networks(name):
    model = load(str(CORPUS / name)).model
    assert exact(load_text(write_model(model)).model) == exact(model)
