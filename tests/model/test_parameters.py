from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given

import gbndsl
from gbndsl.compiler.loader import load_text
from gbndsl.model.discrete import NoisyMax
from gbndsl.model.entries import Entry, EntryNumbering, Kind
from gbndsl.model.families import Equation, family_of
from tests.oracles.declarations import KINDS, random_model
from tests.oracles.networks import generators

WRITTEN = """
node S [y, n] { 0.5, 0.5 }
node T [a, b, c] given S {
  n: 1, 0, 0
  else: 0, 1, 0
}
node F [y, n] given S, T noisy_or(y) { T = b: 0.5, leak: 0.25 }
node X { mean = 1, sd = 2 }
node W { mean = 10, sd = 11 }
node Y given T {
  sd = 3
  b: intercept = 4, sd = 9
  else: intercept = 5
}
arc X -> Y given S {
  y: 6
  n: 7
}
arc W -> Y = 8
"""


def entries_of(model):
    """Every entry's value, in the order that `EntryNumbering` describes."""
    tables = []
    for node in range(len(model)):
        family = family_of(model, node)
        if isinstance(family, Equation):
            tables.append(np.stack([family.location, family.spread, *family.arcs.values()], -1))
        else:
            each = family.conditional
            tables.append(each.rows() if isinstance(each, NoisyMax) else each)
    return np.concatenate([each.ravel() for each in tables])


@pytest.mark.parametrize("kind", KINDS)
@given(generator=generators)
def test_each_entry_has_one_position(kind, generator):
    model = random_model(generator, kind)
    numbering, positions = EntryNumbering(model), np.arange(len(entries_of(model)))
    entries = list(numbering.at(positions).each())
    assert list(map(numbering.position, entries)) == positions.tolist()
    assert len({entry.label(model) for entry in entries}) == len(entries)
    assert numbering.values(model).tolist() == entries_of(model).tolist()


def test_each_parameter_has_the_number_at_its_place():
    labelled = "node L [a, b, c] { c = 1/8, # 3\n a = 0.625, b = 1 / 4 }"
    table = load_text(WRITTEN + labelled).places.parameters
    spans = [span for first in np.unique(table.firsts) for span in table.locate_numbers(first)]
    assert [Fraction(span.text.replace(" ", "")) for span in spans if span] == [
        value for value, span in zip(table.values, spans, strict=True) if span
    ]
    assert spans.count(None) == 4  # the links of F that are left out


def test_the_map_is_the_derivative_of_the_entries_by_the_written_numbers():
    program = load_text(WRITTEN)
    table, before = program.places.parameters, entries_of(program.model)
    entries, parameters, derivatives = table.jacobian
    assert entries.tolist() == list(range(len(before)))
    dense = np.zeros((len(table.fitting), len(before)))
    dense[parameters, entries] = derivatives
    edits = {str(number): (str(number + 0.5), [0.5]) for number in range(1, 12)} | {
        "T = b: 0.5": ("T = b: 0.75", [0.25]),
        "leak: 0.25": ("leak: 0.75", [0.5]),
        "else: 0, 1, 0": ("else: 0.25, 0, 0.75", [0.25, -1, 0.75]),
    }
    spans = [table.locate(parameter) for parameter in range(len(table.fitting))]
    for old, (new, steps) in edits.items():
        moved = [parameter for parameter, span in enumerate(spans) if span.text == old]
        span = spans[moved[0]]
        after = entries_of(load_text(WRITTEN[: span.start] + new + WRITTEN[span.end :]).model)
        assert (after - before).tolist() == (steps @ dense[moved]).tolist()


@pytest.mark.parametrize(
    ("text", "tied"),
    [
        ("node Y given S { intercept = ?, sd = ? }\narc X -> Y = ?", "INTERCEPT SD ARC"),
        ("node Y given S { sd = ?\n else: intercept = ? }\narc X -> Y", "SD"),
        ("node Y given S { sd = 1\n y: sd = 2, intercept = 0\n n: intercept = 0 }", ""),
        ("node Y given S { intercept = 0 fixed, variance = 1 }", "VARIANCE"),
        ("node Y given S\narc X -> Y = 1", "ARC"),
        ("node Y { intercept = ?, sd = ? }\narc X -> Y given S", "INTERCEPT SD"),
        ("node Y\narc X -> Y given S { else: 1 }", ""),
        ("node Y { intercept = ?, sd = ? }\narc X -> Y = ?", ""),
    ],
)
def test_a_number_written_once_for_all_rows_is_tied(text, tied):
    program = load_text(f"node S [y, n]\nnode X\n{text}", allow_unknown=True)
    assert not program.errors
    expected = [Entry(Kind[kind], 2, 1 if kind == "ARC" else -1) for kind in tied.split()]
    assert program.places.tied_entries() == program.places.parameters.tied_entries() == expected


def test_fit_keeps_one_number_where_only_an_arc_has_rows(tmp_path):
    generator = np.random.default_rng(0)
    switch, x, noise = generator.integers(2, size=200), *generator.normal(size=(2, 200))
    y = 1 + np.where(switch, 2, -3) * x + noise
    path = tmp_path / "m.gbn"
    path.write_text("node S [a, b]\nnode X\nnode Y { intercept = ?, sd = ? }\narc X -> Y given S\n")
    data = {"S": np.array(["a", "b"])[switch], "X": x, "Y": y}
    (fitted,) = gbndsl.fit(path, data).network.model.switches.values()
    design = np.column_stack([np.ones(200), x * (switch == 0), x * switch])
    (intercept, *slopes), (squares,), *_ = np.linalg.lstsq(design, y, rcond=None)
    assert fitted.intercepts == pytest.approx([intercept] * 2)
    assert fitted.coefficients.ravel() == pytest.approx(slopes)
    assert fitted.spreads == pytest.approx([np.sqrt(squares / 197)] * 2)
