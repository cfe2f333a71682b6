import itertools
import os
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given

from gbndsl.compiler.loader import load, load_text
from gbndsl.compiler.writing.rewrite import rewrite
from gbndsl.core.sources import Overlay
from gbndsl.model.parameters import carried_marks
from tests.oracles.declarations import KINDS, exact, random_edit, random_model, untidy_statements
from tests.oracles.networks import generators, random_gaussian


def valid(program):
    assert not program.errors, program.documents[0].source.text
    return program


def joined(generator, statements):
    ends = ["\n", "\n", "\n\n", "  # note {}\n"]
    text = "".join(each + generator.choice(ends).format(at) for at, each in enumerate(statements))
    text = text.rstrip("\n") if generator.random() < 0.3 else text
    return text.replace("\n", generator.choice(["\n", "\r\n", "\r"]))


def with_many_comments(generator, text):
    """Numbered comments at the ends of lines."""
    numbers = itertools.count(1000)

    def comment(found):
        return f" # note {next(numbers)}" * (generator.random() < 0.4) + found[0]

    return re.sub(r"\r\n?|\n", comment, text)


def comments(text):
    return Counter(re.findall(r"# note \d+|# 0\.5, x", text))


def marks(fixed):
    return {entry._replace(kind=entry.kind.in_plain_form) for entry in fixed}


def saved(folder, name, text):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode())
    return str(folder / name)


def rewritten(program, edited, out):
    return valid(load(out, Overlay({out: rewrite(program, edited, out)})))


@pytest.mark.parametrize("kind", KINDS)
@given(generator=generators)
def test_one_file_compiles_to_the_edited_network(kind, generator):
    model = random_model(generator, kind)
    nodes, arcs = untidy_statements(generator, model)
    text = joined(generator, nodes + arcs if generator.random() < 0.7 else arcs + nodes)
    text = with_many_comments(generator, text)
    program = valid(load_text(text))
    assert exact(program.model) == exact(model)
    assert rewrite(program, model, "out.gbn") == text

    edited = random_edit(generator, model)
    result = rewrite(program, edited, "out.gbn")
    again = valid(load_text(result))
    assert exact(again.model) == exact(edited)
    assert comments(result) == comments(text)
    assert marks(again.fixed) == marks(carried_marks(program.fixed, model, edited))
    if re.search(r"[\r\n]", text):
        assert set(re.findall(r"\r\n?|\n", result)) <= set(re.findall(r"\r\n?|\n", text))


@pytest.mark.parametrize("kind", KINDS)
@given(generator=generators)
def test_unknown_numbers_are_filled_in(kind, generator):
    model = random_model(generator, kind)
    nodes, arcs = untidy_statements(generator, model)
    text = "\n".join(nodes + arcs).replace(" fixed\n", "\n").replace(" fixed}", "}")
    text = re.sub(r"(?<=[= ])\d+\.\d+(e-\d+)?( fixed)?", "?", text)
    text = re.sub(r"(?<=0/7) fixed", "", text)
    text = re.sub(r"(arc \w+->\w+) = \?", lambda arc: arc[int(generator.integers(2))], text)
    program = valid(load_text(text, allow_unknown=True))
    result = rewrite(program, model, "out.gbn")
    assert exact(valid(load_text(result)).model) == exact(model)
    assert comments(result) == comments(text)


@pytest.mark.parametrize("kind", KINDS)
@given(generator=generators)
def test_a_model_split_over_files(kind, generator, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("split"), random_model(generator, kind)
    nodes, arcs = untidy_statements(generator, model)
    statements = nodes + arcs
    one, two, three = sorted(generator.integers(len(statements) + 1, size=3))
    saved(folder, "parts/base.gbn", joined(generator, ["network base", *statements[:one]]))
    middle = ['import "base.gbn"', *statements[one:two], "query posterior()"]
    saved(folder, "parts/middle.gbn", joined(generator, middle))
    saved(folder, "last.gbn", joined(generator, ["# the rest", *statements[three:]]))
    imports = ['import "parts/middle.gbn"', 'import "parts/base.gbn"']
    entry = [*imports, *statements[two:three], 'import "last.gbn"']
    program = valid(load(saved(folder, "model.gbn", joined(generator, entry))))
    assert exact(program.model) == exact(model)

    edited = random_edit(generator, model)
    out = os.path.join(folder, generator.choice(["out.gbn", "parts/out.gbn", "last.gbn"]))
    result = rewritten(program, edited, out)
    assert exact(result.model) == exact(edited)
    assert (result.name, len(result.questions)) == ("base", len(program.questions))


@given(generator=generators)
def test_a_model_in_tables(generator, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("tables"), random_gaussian(generator)
    nodes = ["name,mean,intercept,sd,variance"]
    for node, name in enumerate(model.names):
        location = np.where(
            [model.gaussian.by_mean[node], ~model.gaussian.by_mean[node]],
            repr(float(model.gaussian.locations[node])),
            "",
        )
        spread = np.where(
            [model.gaussian.by_sd[node], ~model.gaussian.by_sd[node]],
            repr(float(model.gaussian.spreads[node])),
            "",
        )
        nodes.append(",".join([name, *location, *spread]))
    columns = model.dag.parents, model.dag.children, model.gaussian.coefficients.tolist()
    arcs = ["from,to,coefficient", *map("G{},G{},{!r}".format, *columns)]
    saved(folder, "nodes.csv", "\n".join(nodes))
    saved(folder, "arcs.csv", "\n".join(arcs))
    program = valid(
        load(saved(folder, "model.gbn", 'arcs from "arcs.csv"\nnodes from "nodes.csv"'))
    )
    assert exact(program.model) == exact(model)

    edited = random_edit(generator, model)
    assert exact(rewritten(program, edited, str(folder / "new/out.gbn")).model) == exact(edited)
