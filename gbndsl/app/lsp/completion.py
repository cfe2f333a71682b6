"""What can be typed at the cursor.

The grammar says which keywords can come next. For a name, the unfinished statement is closed in
the shortest way around a placeholder and parsed, and the placeholder's role says what to offer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from gbndsl.app.lsp.navigation import Symbol, mention_at, mentions
from gbndsl.compiler.functions import FUNCTIONS
from gbndsl.compiler.lowering.drafting import FIELD_OF
from gbndsl.compiler.program import Program
from gbndsl.core.diagnostics import SourceText
from gbndsl.core.names import spell, spell_state
from gbndsl.syntax.builder import Stack, advance, expected, initial
from gbndsl.syntax.hints import TARGET_WORDS
from gbndsl.syntax.parser import parse
from gbndsl.syntax.recovery import STATEMENT_START
from gbndsl.syntax.statements import (
    Arc,
    ArcEdit,
    Document,
    GaussianNode,
    NodeStatement,
    QuestionStatement,
    ScenarioBlock,
    Statement,
)
from gbndsl.syntax.tokens import (
    BREAK,
    COMMENT,
    END,
    NAME,
    NUMBER,
    STRAY,
    STRING,
    Token,
    is_name,
    scan,
    statement_tokens,
)

_PLACEHOLDER = "_"
# In order of preference: taking the first that fits always reaches the end of a statement.
_ENDINGS = (END, "}", ")", "]", "->", ":", "by", "from", "to", "steps", "=", NUMBER, NAME, "{")
_SPELLINGS = {NUMBER: "1", NAME: _PLACEHOLDER, END: ""}
_LONGEST_ENDING = 300


class Offer(NamedTuple):
    text: str
    kind: str  # that of a symbol, or "keyword"
    detail: str = ""
    description: str = ""


class Completion(NamedTuple):
    """An offer replaces the text from `start` to `end`."""

    start: int
    end: int
    offers: list[Offer]


def complete(source: SourceText, offset: int, programs: list[Program]) -> Completion:
    word = _word_at(source, offset)
    if word is None:
        return Completion(offset, offset, [])
    tokens = _unfinished_statement(source, word[0])
    kinds = [kind for kind, _, _ in tokens]
    stack = _follow(initial("statement"), kinds)
    if stack is None:
        return Completion(*word, [])
    if NAME not in expected(stack):
        keywords = sorted(each for each in expected(stack) - {STRING} if is_name(each))
        return Completion(*word, [Offer(each, "keyword") for each in keywords])
    typed = " ".join(source.text[start:end] for _, start, end in tokens) + " "
    offers = list(_names(typed, stack, programs))
    prefixes = _prefixes(stack, kinds, {each.kind for each in offers})
    offers += [Offer(each, "keyword") for each in prefixes]
    return Completion(*word, list(dict.fromkeys(offers)))


def _word_at(source: SourceText, offset: int) -> tuple[int, int] | None:
    """The start and end of the name being typed; None in a comment."""
    line_start = source.line_starts[source.position(offset)[0] - 1]
    for kind, start, end in takewhile(lambda each: each[1] < offset, scan(source.text, line_start)):
        if end >= offset and kind == COMMENT:
            return None
        if end >= offset and (is_name(kind) or kind in (NUMBER, STRAY)):
            return start, end if kind == STRING else offset
    return offset, offset


def _unfinished_statement(source: SourceText, offset: int) -> list[Token]:
    """Its tokens so far, without the earlier lines of its block, which may have mistakes."""
    text = source.text[:offset] + _PLACEHOLDER
    above = reversed(source.line_starts[: source.position(offset)[0]])
    start = next((each for each in above if STATEMENT_START.match(text, each)), offset)
    tokens = list(statement_tokens(text, start))
    if tokens[-1][1] < offset:
        return []
    tokens = [each for each in tokens if each[1] < offset]
    kinds = [kind for kind, _, _ in tokens]
    if "{" in kinds and BREAK in kinds and "}" not in kinds:
        return tokens[: kinds.index("{") + 1] + tokens[len(kinds) - kinds[::-1].index(BREAK) :]
    return tokens


def _follow(stack: Stack | None, kinds: Iterable[str]) -> Stack | None:
    for kind in kinds:
        stack = stack and advance(stack, kind)
    return stack


def _prefixes(stack: Stack, kinds: list[str], offered: set[str]) -> Iterator[str]:
    """The keywords that make sense at a place where any name could come."""
    if _follow(stack, ["do", NAME, "="]) and ("evidence" in offered or kinds[0] == "evidence"):
        yield "do"
    in_event = "P" in kinds and "evidence" not in offered
    if _follow(stack, ["not", "("]) and (in_event or kinds == ["assert"]):
        yield "not"
    if _follow(stack, ["arc", NAME, "->"]):
        yield from TARGET_WORDS if kinds[:1] == ["scenario"] else ()
    if _follow(stack, ["else", ":"]):
        yield "else"
    elif _follow(stack, ["leak", ":"]) and not _follow(stack, [NAME, ":"]):
        yield "leak"


def _closed(typed: str, stack: Stack) -> Document:
    words, reached = [typed + _PLACEHOLDER], advance(stack, NAME)
    if _follow(stack, [NUMBER, "}"]) and (labelled := _follow(reached, ["="])):
        words, reached = [*words, "="], labelled  # in a row, a name may be a state's label
    for _ in range(_LONGEST_ENDING):
        kind = next((each for each in _ENDINGS if reached and each in expected(reached)), END)
        if kind == END or reached is None:
            break
        words.append(_SPELLINGS.get(kind, kind))
        reached = advance(reached, kind)
    return parse(SourceText("", " ".join(words)))


def _names(typed: str, stack: Stack, programs: list[Program]) -> Iterator[Offer]:
    document = _closed(typed, stack)
    if not document.statements:
        return
    statement, mention = document.statements[0], mention_at(document, len(typed) + 1)
    if isinstance(statement, GaussianNode) and "{" in typed and _follow(stack, [NAME, "="]):
        yield from (Offer(key, "keyword") for key in FIELD_OF)
    if mention is None or mention.declares or _follow(stack, ["arc", NAME, "->"]):
        return
    symbol = mention.symbol
    if isinstance(statement, QuestionStatement) and "(" not in typed:
        symbol = Symbol("function", "")
    if symbol.kind == "state":  # the node that is being typed is not in the model yet
        own = (each.symbol for each in mentions(statement) if each.declares)
        yield from (_state(each.name, each.node) for each in own if each.node == symbol.node)
    if symbol.kind == "function":
        for name, function in FUNCTIONS.items():
            yield Offer(name, "function", function.signature, function.description)
    for program in programs:
        unfit = (
            _unfit_nodes(statement, mention.place.start, program) if symbol.kind == "node" else ()
        )
        yield from (each for each in _declared(symbol, program) if each.text not in unfit)


def _unfit_nodes(statement: Statement, start: int, program: Program) -> set[str]:
    """Those that cannot stand here, being of the other kind or the node itself."""
    model, own, discrete = program.model, [], None
    match statement:
        case _ if isinstance(statement, NodeStatement):
            own, discrete = [statement.name.text], True
        case Arc():
            discrete = start > statement.child.start
        case ScenarioBlock(edits=[*_, edit]) if not isinstance(edit, ArcEdit):
            discrete = edit.target.kind in ("P", "link") or start > edit.target.node.start
    if discrete is None:
        return set()
    kinds = zip(model.names, model.cardinalities.tolist(), strict=True)
    return set(map(spell, [*own, *(name for name, size in kinds if bool(size) != discrete)]))


def _state(name: str, node: str) -> Offer:
    return Offer(spell_state(name), "state", f"state of {spell(node)}")


def _declared(symbol: Symbol, program: Program) -> Iterator[Offer]:
    model = program.model
    if symbol.kind == "state" and symbol.node in model.index:
        yield from (_state(each, symbol.node) for each in model.states_of(model.index[symbol.node]))
    choices: dict[str, Iterable[str]] = {
        "evidence": program.evidence,
        "scenario": program.scenarios,
        "node": model.names,
    }
    broken = [each for document in program.documents for each in document.broken]
    for kind, names in choices.items():
        if kind == symbol.kind or (kind, symbol.kind) == ("node", "evidence"):
            unfinished = (name.text for keyword, name in broken if keyword == kind and name.text)
            yield from (Offer(spell(name), kind, kind) for name in (*names, *unfinished))
