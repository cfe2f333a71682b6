import json
import re

import pytest
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from gbndsl.syntax.highlight import GbnLexer
from tests.support import ROOT
from tests.syntax.programs import KEYWORDS, Programs, mutated, parsed


def test_a_word_is_coloured_by_its_role():
    text = 'node node { mean = -1 }  # why\nquery mean(under | do "a b" = 2) under do\n'
    styled = [(style, word) for style, word in GbnLexer().get_tokens(text) if word not in "{}() \n"]
    assert [pair for pair in styled if pair[1].strip()] == [
        *[(Keyword, "node"), (Name, "node"), (Name.Attribute, "mean"), (Operator, "=")],
        *[(Operator, "-"), (Number, "1"), (Comment.Single, "# why")],
        *[(Keyword, "query"), (Name.Function, "mean")],
        *[(Name, "under"), (Operator, "|"), (Keyword, "do"), (String, '"a b"'), (Operator, "=")],
        *[(Number, "2"), (Keyword, "under"), (Name, "do")],
    ]


def test_loops_and_indices_are_coloured():
    text = "for in in [a] { node for@in@(let) ~ normal(when) }"
    styled = [pair for pair in GbnLexer().get_tokens(text) if pair[1].strip("{}[]() \n")]
    assert styled == [
        *[(Keyword, "for"), (Name, "in"), (Keyword, "in"), (Name, "a"), (Keyword, "node")],
        *[(Name, "for"), (Operator, "@"), (Name, "in"), (Operator, "@"), (Name, "let")],
        *[(Operator, "~"), (Name.Function, "normal"), (Name, "when")],
    ]


def test_no_text_is_lost_even_from_a_broken_file():
    for seed in range(20):
        text = mutated(Programs(seed).text(), seed)
        assert "".join(word for _, _, word in GbnLexer().get_tokens_unprocessed(text)) == text


@pytest.mark.parametrize("path", ["grammar/gbn.tmLanguage.json", "editors/neovim/syntax/gbn.vim"])
def test_the_editors_grammars_know_every_keyword(path):
    words = set(re.findall(r"(?<=[|(:<])[a-z]+(?=[|)\\])", (ROOT / path).read_text("utf-8")))
    called_like_functions = {"P", "noisy_or", "noisy_max"}
    assert {*KEYWORDS, "else"} - words == called_like_functions


def test_every_snippet_parses_as_it_is_inserted():
    snippets = json.loads((ROOT / "editors/vscode/snippets.json").read_text("utf-8"))
    for snippet in snippets.values():
        text = re.sub(r"\$\{\d:([^}]*)\}|\$0", r"\1", "\n".join(snippet["body"]))
        assert len(parsed(text).statements) == 1, text


def test_the_extension_names_the_grammar():
    extension = json.loads((ROOT / "editors/vscode/package.json").read_text("utf-8"))
    (entry,) = extension["contributes"]["grammars"]
    grammar = json.loads((ROOT / "grammar" / entry["path"]).read_text("utf-8"))
    assert grammar["scopeName"] == entry["scopeName"]


def test_a_large_file_is_styled_like_a_small_one():
    text = "node given [node, arc] given query {\n  let: 0.5, 0.5\n  else: 1, 0\n}\n"
    small = list(GbnLexer().get_tokens(text))
    assert list(GbnLexer().get_tokens(text * 100)) == small * 100
