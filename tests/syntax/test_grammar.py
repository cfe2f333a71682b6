"""The stored tables, the driver and the shortcuts all say what gbn.lark says."""

from itertools import takewhile
from pathlib import Path

import pytest
from lark import UnexpectedInput

from gbndsl.core.diagnostics import SourceText
from gbndsl.core.names import is_bare
from gbndsl.syntax import parser
from gbndsl.syntax.builder import Builder, build
from gbndsl.syntax.generate import load_grammar, render_tables
from gbndsl.syntax.tokens import (
    awaits_operand,
    first_offset,
    grammar_path,
    next_statement,
    statement_tokens,
    tables,
)
from tests.support import calls_during
from tests.syntax.programs import Programs, mutated, parsed, placed


class Layout:
    """The rules at the top of gbn.lark, written for Lark's lexer."""

    always_accept = ()

    def process(self, stream):
        tokens, kept, openers = list(stream), [], []
        for at, token in enumerate(tokens):
            following, third = [*tokens[at + 1 : at + 3], "", ""][:2]
            if token.type == "NAME" and not is_bare(token):
                token.type = "STRAY"
            in_block = "{" in openers
            if token in ("(", "[", "{"):
                is_loop = token == "{" and not in_block and opening(kept) == "for"
                openers.append("loop" if is_loop else token)
            elif token in (")", "]", "}") and openers:
                openers.pop()
            elif token in ("mean", "intercept", "variance", "sd", "arc") and in_block:
                phrase = f"{kept[-1]} {following}"
                is_whole = phrase in ("set =", "shift by", "scale by", "vary from")
                if is_whole and third not in (following, "[", "->", "@"):
                    token.type = "NAME"
            elif token.type == "_NL":
                in_brackets = openers[-1:] in (["("], ["["])
                continues = not in_block and (kept[-1:] == [","] or following in ("{", "given"))
                if in_brackets or continues or following in ("\r", "\n") or ends_in_operator(kept):
                    continue
            kept.append(token)
        return iter(kept)


def opening(tokens):
    """The first token of the last statement."""
    line = list(takewhile(lambda each: each not in ("\r", "\n", "{"), reversed(tokens)))
    return line[-1] if line else ""


def ends_in_operator(tokens):
    kinds = [each if each in tables().literals else each.type for each in tokens[-3:]]
    return awaits_operand(*["", "", "", *kinds][-3:])


@pytest.fixture(scope="module")
def lark():
    return load_grammar(postlex=Layout(), propagate_positions=True, keep_all_tokens=True)


def test_the_stored_tables_are_those_of_the_grammar():
    stored = Path(grammar_path("gbn.json")).read_text("utf-8")
    assert stored == render_tables(), "run: python -m gbndsl.syntax.generate"


def test_every_method_of_the_builder_is_a_rule():
    methods = {name for name in dir(Builder) if not name.startswith("_")} - {
        "fraction",
        "refuse_unknowns",
    }
    assert methods <= {name for _, _, name in tables().rules}


def places(statements):
    for statement in statements:
        yield statement.span[1:]
        yield from places(getattr(statement, "body", ()))


@pytest.mark.parametrize("seed", range(25))
def test_lark_finds_the_same_statements(lark, seed):
    text = Programs(seed).text()
    document = parsed(text)
    trees = lark.parse(text).find_data("statement")
    assert document.diagnostics == ()
    assert list(places(document.statements)) == sorted(
        (tree.meta.start_pos, tree.meta.end_pos) for tree in trees
    )


def test_lark_accepts_and_refuses_the_same_damaged_texts(lark):
    verdicts = []
    for seed in range(500):
        text = mutated(Programs(seed).text(2), seed)
        document = parsed(text)
        try:
            lark.parse(text)
            verdicts.append(True)
        except UnexpectedInput:
            verdicts.append(False)
        assert follows_the_grammar(text) == verdicts[-1], text
        assert verdicts[-1] or document.diagnostics, text
    assert 50 < sum(verdicts) < 450


def follows_the_grammar(text):
    source, position = SourceText("model.gbn", text), first_offset(text)
    while (start := next_statement(text, position)) < len(text):
        record, position = build("statement", statement_tokens(text, start), Builder(source))
        if record is None:
            return False
    return True


def parse_counting(*arguments):
    """The document, and how many of its statements were read by the grammar."""
    found = []
    calls = calls_during(lambda: found.append(parser.parse(*arguments)))
    return found[0], calls[build.__code__]


def test_reusing_an_earlier_version_gives_the_records_of_a_fresh_parse():
    read = {"fresh": 0, "again": 0}
    for seed in range(60):
        text = Programs(seed, plain=seed % 2).text(12)
        earlier = parsed(text)
        for slip in range(4):
            source = SourceText("model.gbn", mutated(text, 4 * seed + slip))
            documents = []
            for way, threshold in (("fresh", 10**9), ("again", 0)):
                document, count = parse_counting(source, earlier, threshold)
                documents.append(document)
                read[way] += count
            assert placed(documents[0]) == placed(documents[1]), source.text
            assert all(each.span.source is source for each in documents[1].statements)
            earlier = documents[1]
    assert read["again"] < 0.9 * read["fresh"]


def test_the_shortcuts_give_the_records_of_the_grammar():
    by_grammar = {0: 0, 10**9: 0}
    for seed in range(250):
        text = Programs(seed, plain=True).text(6)
        text = mutated(text, seed) if seed % 2 else text
        results = []
        for threshold in by_grammar:
            document, count = parse_counting(SourceText("model.gbn", text), None, threshold)
            results.append(placed(document))
            by_grammar[threshold] += count
        assert results[0] == results[1], text
    assert by_grammar[0] < 0.85 * by_grammar[10**9]


@pytest.mark.parametrize(
    "text",
    [
        "arc A -> B = 1e999",
        "arc A -> B = 1e-999",
        "arc A -> B = 1/3",
        "arc A -> B = 1 fixed",
        "arc A -> B\n\n  given S { a: 1 }",
        "arc A -> B = 1\ngivenX",
        "arc A² -> B = 1",
        r'arc "\ud800" -> B = 1',
        "node A { mean = 1, sd = 2 } x",
        'arc A@1@e\u0301 -> "B@1" = 1\narc A@1e3 -> B\narc A@1.5 -> B\narc A@x² -> B',
        'node S@a [a, "b@c"] given P@1, "Q@2" { "b@c", 1: 1, 0 }\nnode S [a@1] { 1 }',
        "node A ~ normal(-1 + 2 * B@1 - C + -3*D, variance = 2)\nnode B ~ normal(A, sd = 1)",
        "arc A@007 -> B\narc A -> B@01\nnode S [a] given P@00 { a: 1 }",
        "node A ~ normal(not - 1, sd = 1)",
        "node A ~ normal(1 + - 2, sd = 1)",
        "node A ~ normal(1 * B@t-1, sd = 1)",
        "node A ~ normal(1, sd = 1) under s",
        "node S [a, else] { 0.5, 0.5 }",
        "node S [else.x, elseß, else\u0301] { 0.5, 0.5 }",
        "node S [1a, b] { 0.5, 0.5 }",
        "node S [a, b] { 0,5, 0,5 }",
        "node S [a, b] given P { a: 1, 0 b: 1, 0 }",
        "node S [a, b] given P {}",
        'node S [a, "b, c"] given P {\n"x: 1", 2: 1, 0  # }\nelse: 1, 0 }',
    ],
)
def test_the_shortcuts_leave_doubtful_cases_to_the_grammar(text):
    source = SourceText("model.gbn", text)
    assert placed(parser.parse(source, shortcuts_from=0)) == placed(parser.parse(source))
