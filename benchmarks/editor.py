"""Parsing, formatting, and the language server's check after a keystroke."""

import tempfile
from itertools import count
from pathlib import Path

from benchmarks.harness import Row, best_time
from benchmarks.shapes import window
from gbndsl.diagnostics import SourceText
from gbndsl.frontend.writer import write_model
from gbndsl.lsp.project import Project
from gbndsl.syntax.formatter import format_text
from gbndsl.syntax.generate import load_grammar
from gbndsl.syntax.parser import parse

# What the last line holds as the key goes down, and how many mistakes that makes.
KEYSTROKES = {"": ("# typing", 0), ", half-typed": ("arc X1 ->", 1)}


def rows():
    with tempfile.TemporaryDirectory() as folder:
        yield from diagnostics_rows(write_model(window(1000)), Path(folder))
    yield from text_rows()


def parse_time(text):
    return best_time(lambda: len(parse(SourceText("model.gbn", text)).statements))[0]


def keystroke_time(project, path, text, mistakes):
    keys = count()

    def check(edited):
        project.edit(str(path), edited)
        return sum(map(len, project.diagnostics().values()))

    seconds, found = best_time(check, lambda: f"{text} # {next(keys)}\n")
    assert found == mistakes
    return seconds


def diagnostics_rows(text, folder):
    for label, (line, mistakes) in KEYSTROKES.items():
        parsing = parse_time(text + line)
        ours = keystroke_time(Project([str(folder)]), folder / "model.gbn", text + line, mistakes)
        yield Row(f"Editor diagnostics, 1,000 nodes{label}", ours, "its parse", parsing, 1.5, True)
    (folder / "model.gbn").write_text(text, "utf-8")
    ours = keystroke_time(Project([str(folder)]), folder / "asks.gbn", 'import "model.gbn"', 0)
    yield Row(
        "Editor diagnostics, importing those", ours, "their parse", parse_time(text), 1.5, True
    )


def text_rows():
    text, longer = (write_model(window(nodes)) for nodes in (10_000, 100_000))
    ours, lark = parse_time(text), load_grammar()
    lines = "\n".join(line for line in text.splitlines() if line and line[0] != "#")
    theirs, tree = best_time(lambda: lark.parse(lines))
    assert len(tree.children) == len(parse(SourceText("model.gbn", text)).statements)
    yield Row("Parsing Window(10,000)", ours, "Lark, same grammar", theirs, None)
    yield Row("Parsing Window(100,000)", parse_time(longer), "10,000 nodes", ours, 15, True)
    formatting, tidy = best_time(lambda: format_text(SourceText("model.gbn", text)))
    assert tidy == text
    yield Row("Formatting Window(10,000)", formatting, "its parse", ours, None, True)
