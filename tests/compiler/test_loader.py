import subprocess
import sys

import numpy as np
import pytest

from gbndsl.compiler.imports import FileCache, dependencies
from gbndsl.compiler.loader import load, load_many, load_text
from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError
from gbndsl.model.entries import Entry, Kind
from tests.support import SPECS

A, B = "node A { mean = 1, sd = 1 }\n", "node B { intercept = 2, sd = 1 }\n"
TABLES = 'nodes from "n.csv"\narcs from "a.csv"\n'


def reported(program):
    return [f"{each.span.place} {each.message}" for each in program.diagnostics]


class Memory:
    """A source with nothing on disk."""

    def __init__(self, texts):
        self.texts, self.reads = texts, []

    def read(self, path, named_by=None):
        self.reads.append((path, named_by))
        if path not in self.texts:
            raise GbnError(f"there is no file {path}", hint="add it")
        return self.texts[path].encode()

    def identity(self, path):
        return path

    def label(self, path):
        return f"old:{path}"


def test_the_questions_of_a_file_without_nodes_belong_to_the_file_that_imports_it():
    source = Memory(
        {
            "limits.gbn": 'import "more.gbn"\nassert mean(A) < 9',
            "more.gbn": "assert sd(A) < 9",
            "a.gbn": 'import "limits.gbn"\n' + A,
            "top.gbn": 'import "a.gbn"\n' + B,
        }
    )
    places = [each.span.place for each in load("a.gbn", source).questions]
    assert places == ["old:more.gbn:1:1", "old:limits.gbn:2:1"]
    assert load("top.gbn", source).questions == ()


def test_imports_bring_all_but_questions_once_each():
    source = Memory(
        {
            "top.gbn": 'import "sub/b.gbn"\nimport "./a.gbn"\narc A -> B = 3\nquery mean(B)',
            "sub/b.gbn": 'import "../a.gbn"\n' + B + "scenario s {}\nrenamed Z -> B",
            "a.gbn": A + 'network n\nevidence e { A = 1 }\nquery mean(A)\naccept "f" because "r"',
        }
    )
    program = load("top.gbn", source)
    assert (program.diagnostics, program.name, program.model.gaussian.means.tolist()) == (
        (),
        "n",
        [1, 5],
    )
    assert [each.span.place for each in program.questions] == ["old:top.gbn:4:1"]
    assert (*program.evidence, *program.scenarios, len(program.renames), len(program.accepts)) == (
        "e",
        "s",
        1,
        1,
    )
    assert source.reads == [("top.gbn", None), ("sub/b.gbn", "top.gbn"), ("a.gbn", "sub/b.gbn")]
    assert list(program.dependencies) == dependencies("top.gbn", source)


def test_a_missing_file_is_the_only_mistake(files):
    files({"m.gbn": 'import "modle.gbn"\n' + A + "arc A -> B = 1", "model.gbn": B})
    program = load("m.gbn")
    assert reported(program) == ["m.gbn:1:8 there is no file modle.gbn"]
    assert "model.gbn" in program.diagnostics[0].hint
    assert "" in program.broken_names
    assert list(program.dependencies) == dependencies("m.gbn") == ["m.gbn", "modle.gbn"]
    with pytest.raises(GbnError, match="there is no file"):
        load("modle.gbn")


def test_mistakes_come_by_file_then_position(files):
    files(
        {
            "z.gbn": 'import "a.gbn"\nimport "bad.gbn"\n' + A,
            "a.gbn": A + 'import "z.gbn"',
            "bad.gbn": b"# caf\xe9",
        }
    )
    assert reported(load("z.gbn")) == [
        "z.gbn:3:6 the node A is declared twice",
        "a.gbn:2:8 the imports form a cycle: z.gbn -> a.gbn -> z.gbn",
        "bad.gbn:1:6 this file is not UTF-8 text",
    ]


def test_imports_nest_to_a_limit():
    texts = {f"{at}.gbn": f'import "{at + 1}.gbn"' for at in range(limits.IMPORT_DEPTH + 1)}
    source = Memory(texts | {f"{limits.IMPORT_DEPTH + 1}.gbn": A})
    assert not load("1.gbn", source).diagnostics
    assert "deeper than the limit" in load("0.gbn", source).errors[0].message


def test_an_empty_import_does_not_make_a_model(files):
    files({"m.gbn": 'import "e.gbn"', "e.gbn": ""})
    assert reported(load("m.gbn")) == [
        "m.gbn:1:1 this file has no nodes",
        "e.gbn:1:1 this file is empty",
    ]
    assert not load_text('accept "f" because "the model is retired"').diagnostics


def test_tables_as_a_spreadsheet_saves_them(files):
    nodes = "\ufeffSD;Note;Name;Intercept;Mean\r\n0,5;x;A;;1,5\r\n2;;B;-1;\r\n"
    files({"m.gbn": TABLES, "n.csv": nodes, "a.csv": "To,From,Coefficient\nB,A,2\n"})
    program = load("m.gbn")
    model = program.model
    assert not program.diagnostics
    assert (
        model.gaussian.means.tolist(),
        model.gaussian.variances.tolist(),
        model.gaussian.by_mean.tolist(),
    ) == (
        [1.5, 2],
        [0.25, 4],
        [True, False],
    )
    assert program.places.parameters.place(Entry(Kind.INTERCEPT, 1)).text == "-1"
    assert program.places.parameters.place(Entry(Kind.ARC, 1, 0)).place == "a.csv:2:5"


def test_mistakes_in_tables_are_at_their_cells(files):
    nodes = "name,mean,intercept,sd\nA,1,2,1\nB,,,1\n,1,,1\nC,x,,-1\nA,0,,1\n"
    files({"m.gbn": TABLES, "n.csv": nodes, "a.csv": "from,to,coefficient\nA,Cc,1\nB,C,1\nC,B,1\n"})
    places = [each.span.place for each in load("m.gbn").diagnostics]
    assert places == [
        *(f"n.csv:{at}" for at in ("2:5", "3:3", "4:1", "5:3", "5:6", "6:1")),
        "a.csv:2:3",
        "a.csv:4:1",
    ]


def test_a_table_needs_its_columns_unless_it_is_a_bare_structure(files):
    files({"m.gbn": TABLES, "n.csv": "name\nA\nB\n", "a.csv": "from,to\nA,B\n"})
    assert "gbnc fit" in load("m.gbn").errors[0].hint
    program = load("m.gbn", allow_unknown=True)
    assert not program.diagnostics and np.isnan(program.model.gaussian.coefficients).tolist() == [
        True
    ]
    files({"n.csv": "name,mean,std\nA,1,1\n", "a.csv": "from,to,coefficient\nA,B,1\n"})
    assert reported(load("m.gbn")) == ["n.csv:1:1 this table has no column for `variance` or `sd`"]


def test_dependencies_ignore_what_only_looks_like_an_import(files):
    text = '\ufeffarcs  from"a b.csv" # c\r# import "no.gbn"\r'
    text += 'node "import" { mean = 0, sd = 1 }\rimport "s/\\u0078.gbn"'
    files({"m.gbn": text, "s/x.gbn": 'nodes from "n.csv"\nimport "../m.gbn"'})
    assert dependencies("m.gbn") == ["m.gbn", "a b.csv", "s/x.gbn", "s/n.csv"]


def test_fragments_are_checked_through_their_importers(files):
    fragments = {
        "arcs.gbn": "arc A -> B = 1",
        "evidence.gbn": "node C { mean = 0, sd = 1 }\nevidence e { A = 1 }",
        "edit.gbn": 'import "nodes.gbn"\nscenario s { remove arc A -> B }',
        "nodes.gbn": A + B,
        "asks.gbn": "query mean(A)",
    }
    imports = "\n".join(f'import "{name}"' for name in fragments)
    others = {
        "top.gbn": imports,
        "stray.gbn": "arc A -> B = 1",
        "x.gbn": 'import "y.gbn"',
        "y.gbn": 'import "x.gbn"',
    }
    files(fragments | others)
    programs = load_many([*fragments, *others, "./top.gbn", "none.gbn"])
    assert [(each.path, bool(each.errors)) for each in programs] == [
        ("nodes.gbn", False),
        ("top.gbn", False),
        ("stray.gbn", True),
        ("x.gbn", True),
        ("none.gbn", True),
    ]
    assert programs[0].documents[0] in programs[1].documents
    assert [each.span.source.path for each in programs[1].questions] == ["asks.gbn"]


MIXED = """
node S [y, n] { 0.5, 0.5 fixed }
node T [a, b, c] given S {
  n: 1, 0, 0
  else: 0, 1, 0 fixed
}
node F [y, n] given S, T noisy_or(y) { T = b: 0.5 fixed, leak: 0.25 fixed }
node X { mean = 1 fixed, sd = 2 }
node Y given T {
  sd = 3 fixed
  b: intercept = 4, sd = 9
  else: intercept = 5
}
arc X -> Y given S {
  y: 6
  n: 7 fixed
}
"""


def test_fixed_marks():
    assert load_text(MIXED).fixed == {
        Entry(Kind.PROBABILITY, 0, row=0),
        Entry(Kind.PROBABILITY, 1, row=0),
        Entry(Kind.LINK, 2, 1, 1),
        Entry(Kind.LINK, 2),
        Entry(Kind.MEAN, 3),
        *(Entry(Kind.SD, 4, row=row) for row in (0, 1, 4, 5)),
        *(Entry(Kind.ARC, 4, 3, row) for row in (1, 3, 5)),
    }


def test_places():
    places = load_text(MIXED).places
    expected = {
        Entry(Kind.PROBABILITY, 1, row=0, state=1): "else: 0, 1, 0 fixed",
        Entry(Kind.PROBABILITY, 1, row=1, state=1): "n: 1, 0, 0",
        Entry(Kind.LINK, 2, 1, 1, 0): "T = b: 0.5 fixed",
        Entry(Kind.LINK, 2, state=0): "leak: 0.25 fixed",
        Entry(Kind.INTERCEPT, 3): "1",
        Entry(Kind.VARIANCE, 3): "2",
        Entry(Kind.SD, 4, row=0): "3",
        Entry(Kind.SD, 4, row=3): "9",
        Entry(Kind.INTERCEPT, 4, row=5): "5",
        Entry(Kind.ARC, 4, 3, 2): "6",
    }
    assert {each: places.parameters.place(each).text for each in expected} == expected
    assert places.parameters.place(Entry(Kind.PROBABILITY, 2, row=5, state=0)) is None
    lines = [places.node(3), places.arc(0, 1), places.arc(1, 4), places.arc(0, 4), places.arc(3, 4)]
    assert [span.line for span in lines] == [8, 3, 9, 14, 14]
    assert places.else_rows(1).tolist() == [True, False]
    assert places.else_rows(4).tolist() == [True, True, False, False, True, True]


def test_a_gaussian_file_imports_only_what_it_needs():
    script = "import sys, gbndsl.compiler.loader as m; m.load(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, SPECS / "scenario.gbn"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    unwanted = ("gbndsl.io", "gbndsl.inference", "gbndsl.compiler.writing", "polars", "scipy")
    assert not [name for name in modules if name.startswith(unwanted)]


def test_a_library_notices_new_text():
    source = Memory({"m.gbn": A})
    library = FileCache(source)
    assert library.open("m.gbn").content is library.open("m.gbn").content
    source.texts["m.gbn"] = B
    assert library.open("m.gbn").content.source.text == B


def test_nodes_with_stand_in_numbers_are_marked():
    text = A + "node Y { mean = 1 }\nnode Z { mean = 1, sd = -1 }\nnode W { mean 1 }"
    assert load_text(text).broken_names == {"Y", "Z", "W"}
