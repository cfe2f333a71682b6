"""Parsing, formatting, and the language server's check after a keystroke."""

import tempfile
import time
from functools import partial
from itertools import count, islice, repeat
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, best_time
from benchmarks.shapes import window
from gbndsl.app.lsp.project import Project
from gbndsl.compiler.writing.text import write_model
from gbndsl.core.dag import Dag
from gbndsl.core.diagnostics import SourceText
from gbndsl.model import Model
from gbndsl.model.discrete import DiscreteBlock
from gbndsl.syntax.formatter import format_text
from gbndsl.syntax.generate import load_grammar
from gbndsl.syntax.parser import parse


def rows():
    gaussian = write_model(window(1000))
    discrete = write_model(random_discrete_chain(1000))
    with tempfile.TemporaryDirectory() as folder:
        for label, text, line, mistakes in (
            ("Gaussian", gaussian, "query mean(X1)", 0),
            ("Gaussian, half-typed", gaussian, "arc X1 ->", 1),
            ("discrete", discrete, "# typing", 0),
        ):
            ours, parsing = keystroke_times(Path(folder), text, line, mistakes)
            yield Row(
                f"Diagnostics after a key, 1,000 nodes, {label}",
                ours,
                "its parse",
                parsing,
                1.5,
                True,
            )
        path = str(Path(folder, "model.gbn"))
        ours, parsing, _ = beside_parse(
            lambda text: mistake_count(Project(), path, text), repeat(gaussian)
        )
        yield Row(
            "Diagnostics on opening, 1,000 nodes",
            ours,
            "its parse",
            parsing,
            1.5,
            True,
        )
    yield from text_rows()


def random_discrete_chain(size):
    """Three states, and the two nodes before as parents."""
    generator = np.random.default_rng(0)
    parents = [list(range(max(node - 2, 0), node)) for node in range(size)]
    tables = [generator.dirichlet([1, 1, 1], (3,) * len(each)) for each in parents]
    names = [f"X{node}" for node in range(size)]
    return Model.of(
        DiscreteBlock(names, Dag.from_parents(parents), [("a", "b", "c")] * size, tables)
    )


def statement_count(text):
    return len(parse(SourceText("model.gbn", text)).statements)


def parse_time(text):
    return best_time(partial(statement_count, text))[0]


def beside_parse(check, texts):
    """The best CPU time of each, taken in turn so that both meet the same load; and the answer."""
    ours, parsing = [], []
    for text in islice(texts, 25):
        start = time.process_time()
        found = check(text)
        middle = time.process_time()
        statement_count(text)
        ours.append(middle - start)
        parsing.append(time.process_time() - middle)
    return min(ours), min(parsing), found


def mistake_count(project, path, text):
    project.edit(path, text)
    return sum(map(len, project.diagnostics().values()))


def keystroke_times(folder, text, line, mistakes):
    """The line is typed a quarter of the way down, and every key moves all that follows."""
    middle = text.index("\nnode", len(text) // 4)
    project, path = Project([str(folder)]), str(folder / "model.gbn")
    versions = (f"{text[:middle]}\n{line} #{'.' * keys}{text[middle:]}" for keys in count())
    ours, parsing, found = beside_parse(partial(mistake_count, project, path), versions)
    assert found == mistakes
    return ours, parsing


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
