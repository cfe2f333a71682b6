"""What a .gbn file says, as written and not yet checked for meaning; and terms as text again."""

# Annotations are not postponed here, since NamedTuple would compile each one at start-up.
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from gbndsl.core.diagnostics import Diagnostic, SourceText, Span
from gbndsl.core.names import spell, spell_number, spell_state

_BINDING = {"or": 0, "and": 1, "not": 2}


class Name(NamedTuple):
    """A name, state or string, unquoted and in NFC. It holds its place flat, to stay small."""

    text: str
    source: SourceText
    start: int
    end: int

    @property
    def span(self) -> Span:
        return Span(self.source, self.start, self.end)


class Number(NamedTuple):
    """A number or fraction; NaN for `?`, which `fit` fills in. As a state it is `text`."""

    value: float
    source: SourceText
    start: int
    end: int

    @property
    def span(self) -> Span:
        return Span(self.source, self.start, self.end)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]


class Entries(NamedTuple):
    """`0.9, 0.1`, or `yes = 0.9, no = 0.1` with `labels`."""

    values: tuple[float, ...]
    labels: tuple[Name, ...] | None
    span: Span


class Attribute(NamedTuple):
    """`variance = 2`, or `variance = 2 fixed` for a number that `fit` must keep."""

    key: Name
    value: Number
    fixed: bool = False


class Row(NamedTuple):
    """`yes, no: 0.9, 0.1`. `labels` is None for `else`, and empty in a node without parents."""

    labels: tuple[Name, ...] | None
    entries: Entries
    fixed: bool
    span: Span


class AttributeRow(NamedTuple):
    """`male, yes: intercept = 130, sd = 12`. `labels` is None for `else`."""

    labels: tuple[Name, ...] | None
    attributes: tuple[Attribute, ...]
    span: Span


class Link(NamedTuple):
    """`Flu = yes: 0.8`, or `leak: 0.01` with no parent."""

    parent: Name | None
    state: Name | None
    entries: Entries
    fixed: bool
    span: Span


class NetworkName(NamedTuple):
    name: Name
    span: Span


class Import(NamedTuple):
    """`import "f"`, `nodes from "f"` or `arcs from "f"`."""

    kind: Literal["import", "nodes", "arcs"]
    path: Name
    span: Span


class GaussianNode(NamedTuple):
    """`node X { mean = 1, sd = 2 }`; a bare `node X` has no numbers yet.

    With `given` (discrete parents), `attributes` hold for every row that does not state them.
    """

    name: Name
    attributes: tuple[Attribute, ...]
    span: Span
    given: tuple[Name, ...] = ()
    rows: tuple[AttributeRow, ...] = ()


class Arc(NamedTuple):
    """`arc A -> B = 0.5`; a bare `arc A -> B` has no number yet.

    `arc A -> B given Sex { male: 0.3 ... }` has rows of one entry in place of a coefficient.
    """

    parent: Name
    child: Name
    coefficient: Number | None
    span: Span
    fixed: bool = False
    given: tuple[Name, ...] = ()
    rows: tuple[Row, ...] = ()


class DiscreteNode(NamedTuple):
    """`node S [a, b] given P { ... }`; without braces `rows` is None: no numbers yet."""

    name: Name
    states: tuple[Name, ...]
    given: tuple[Name, ...]
    rows: tuple[Row, ...] | None
    span: Span


class NoisyNode(NamedTuple):
    """`node F [yes, no] given A, B noisy_or(yes) { A = yes: 0.8 ... }`, one number to a link.

    Or `noisy_max(none < mild < severe)`, a distribution to a link. `levels` is what stands in
    the parentheses. A parent's state with no link, or a missing leak, has no effect.
    """

    name: Name
    states: tuple[Name, ...]
    given: tuple[Name, ...]
    gate: Literal["noisy_or", "noisy_max"]
    levels: tuple[Name, ...]
    links: tuple[Link, ...]
    span: Span


class Observation(NamedTuple):
    """`X = 2`, `S = yes`, `do X = 2`, `X = 4 sd 0.5` or `X = 4 variance 0.25`."""

    node: Name
    value: Name | Number
    span: Span
    forced: bool = False
    noise: Attribute | None = None


class Likelihood(NamedTuple):
    """`Blood likelihood [0.2, 0.8]`."""

    node: Name
    weights: Entries
    span: Span


class EvidenceBlock(NamedTuple):
    name: Name
    items: tuple[Observation | Likelihood, ...]
    span: Span


class Target(NamedTuple):
    """What an edit moves: `mean X`, `arc A -> B`, `P(S = a | P = b)` or `link P(F = yes | A = a)`.

    `when` holds the conditions: after `|`, or as in `intercept X [Sex = male]`. A `P` or `link`
    without a state is a whole row; a `link` without a condition is the leak.
    """

    kind: Literal["mean", "intercept", "variance", "sd", "arc", "P", "link"]
    node: Name
    span: Span
    parent: Name | None = None
    state: Name | None = None
    when: tuple[tuple[Name, Name], ...] = ()


class Adjust(NamedTuple):
    """`set T = 1`, `shift T by 1`, `scale T by 2`, or `set P(S | P = b) = [0.9, 0.1]`."""

    verb: Literal["set", "shift", "scale"]
    target: Target
    amount: Number | Entries
    span: Span


class Vary(NamedTuple):
    """`vary T from 1 to 2 steps 5`: five points, both ends among them."""

    target: Target
    first: Number
    last: Number
    steps: Number
    span: Span


class ArcEdit(NamedTuple):
    verb: Literal["add", "remove", "reverse"]
    parent: Name
    child: Name
    coefficient: Number | None
    refit: bool
    span: Span


Edit: TypeAlias = Adjust | Vary | ArcEdit


class ScenarioBlock(NamedTuple):
    name: Name
    extends: Name | None
    edits: tuple[Edit, ...]
    span: Span


class Call(NamedTuple):
    """`function(arguments | given) under scenario`."""

    function: Name
    arguments: tuple["Term", ...]
    given: tuple["Term", ...]
    under: Name | None
    span: Span


class NameList(NamedTuple):
    names: tuple[Name, ...]
    span: Span


class Relation(NamedTuple):
    """`X > 10`, `S != yes`, `kl(s) < 1`, `mean(X) == 2 within 0.1`. `X = 2` is an Observation."""

    left: Name | Call
    operator: Literal["<", "<=", ">", ">=", "==", "!="]
    right: Name | Number
    span: Span
    within: Number | None = None


class Logic(NamedTuple):
    """`not` has one operand; a run of `and` or of `or` is one record."""

    connective: Literal["and", "or", "not"]
    operands: tuple["Term", ...]
    span: Span


Term: TypeAlias = Name | Number | NameList | Observation | Likelihood | Relation | Logic | Call


class QuestionStatement(NamedTuple):
    """`query TERM` or `assert TERM`. A scenario named after the limit is moved to the call."""

    keyword: Literal["query", "assert"]
    term: Term
    span: Span


class Renamed(NamedTuple):
    """`renamed A -> B scale 1000 offset 5`, or for a state of `node`, `renamed S = a -> b`."""

    old: Name
    new: Name
    span: Span
    scale: Number | None = None
    offset: Number | None = None
    node: Name | None = None


class Accept(NamedTuple):
    fingerprint: Name
    reason: Name
    span: Span


NodeWithStates: TypeAlias = DiscreteNode | NoisyNode
NodeStatement: TypeAlias = GaussianNode | NodeWithStates
Declaration: TypeAlias = NodeStatement | Arc
Statement: TypeAlias = (
    NetworkName
    | Import
    | Declaration
    | EvidenceBlock
    | ScenarioBlock
    | QuestionStatement
    | Renamed
    | Accept
)


class Document(NamedTuple):
    """One parsed file. A statement with a syntax error is left out, and has a diagnostic.

    `broken` holds the (keyword, name) of each such statement, as far as it could be read, so
    that uses of the name are not reported as further mistakes.
    """

    source: SourceText
    statements: tuple[Statement, ...]
    diagnostics: tuple[Diagnostic, ...] = ()
    broken: tuple[tuple[str, Name], ...] = ()


def print_term(term: Term) -> str:
    """The term on one line, in canonical spacing, with its numbers as they were typed."""
    match term:
        case Name():
            return spell(term.text)
        case Number():
            return _number(term)
        case NameList():
            return f"[{_listed(term.names)}]"
        case Observation(node, value, _, forced, noise):
            reading = f" {noise.key.text} {_number(noise.value)}" if noise else ""
            return f"{'do ' * forced}{spell(node.text)} = {_value(value)}{reading}"
        case Likelihood():
            return f"{spell(term.node.text)} likelihood [{_entries(term.weights)}]"
        case Relation(left, operator, right, _, within):
            margin = f" within {_number(within)}" if within else ""
            return f"{print_term(left)} {operator} {_value(right)}{margin}"
        case Logic():
            return _logic(term)
        case Call(function, arguments, given, under):
            inside = f"{_listed(arguments)} | {_listed(given)}" if given else _listed(arguments)
            scenario = f" under {spell(under.text)}" if under else ""
            return f"{function.text}({inside.lstrip()}){scenario}"


def _listed(terms: Iterable[Term]) -> str:
    return ", ".join(map(print_term, terms))


def _number(number: Number) -> str:
    typed = number.text
    return "".join(typed.split()) if typed and "#" not in typed else spell_number(number.value)


def _value(value: Name | Number) -> str:
    if isinstance(value, Number):
        return _number(value)
    # Bare digits after `=` would read back as a number, which a Gaussian node accepts.
    return spell(value.text) if value.text.isdigit() else spell_state(value.text)


def _entries(entries: Entries) -> str:
    numbers = map(spell_number, entries.values)
    if entries.labels is None:
        return ", ".join(numbers)
    pairs = zip(entries.labels, numbers, strict=True)
    return ", ".join(f"{spell_state(label.text)} = {number}" for label, number in pairs)


def _logic(term: Logic) -> str:
    parts = []
    for operand in term.operands:
        is_loose = (
            isinstance(operand, Logic)
            and operand.connective != "not"
            and _BINDING[operand.connective] <= _BINDING[term.connective]
        )
        parts.append(f"({print_term(operand)})" if is_loose else print_term(operand))
    return f"not {parts[0]}" if term.connective == "not" else f" {term.connective} ".join(parts)
