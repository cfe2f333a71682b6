"""What each name stands for; what is shown over it, its declaration, its uses, and renaming it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from os.path import basename, isfile
from typing import Literal, NamedTuple, TypeAlias

from gbndsl.analysis.queries.evaluator import Evaluator
from gbndsl.app.lsp.project import Project, identity
from gbndsl.compiler.functions import FUNCTIONS
from gbndsl.compiler.imports import File
from gbndsl.compiler.program import Program
from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError, Span, whole_file
from gbndsl.core.names import normalise, spell, spell_state
from gbndsl.core.sources import resolve
from gbndsl.inference import analysis_for
from gbndsl.model import NO_EVIDENCE, Result
from gbndsl.model.draft import Arcs, Draft, GaussianNodes, TableNode
from gbndsl.model.results import Moments
from gbndsl.report.blocks import show_number, show_value
from gbndsl.syntax import statements as s
from gbndsl.syntax.statements import (
    Arc,
    ArcEdit,
    Document,
    Import,
    Name,
    Number,
    ScenarioBlock,
    Statement,
    Term,
)
from gbndsl.syntax.tokens import read_string

Kind: TypeAlias = Literal["node", "state", "evidence", "scenario", "function"]
Mentions: TypeAlias = Iterator["Mention"]
_KIND_OF_ARGUMENT: dict[str, Kind] = {
    "scenario": "scenario",
    "finding": "evidence",
    "constraint": "function",
    "measured": "function",
}
MEMORY_BYTES = 512 * 2**20  # a glance must not take over the machine
_MOST_LINES = 20


class Symbol(NamedTuple):
    kind: Kind
    name: str
    node: str = ""  # of a state


class Mention(NamedTuple):
    symbol: Symbol
    place: Name | Number
    declares: bool = False


def statement_at(document: Document, offset: int) -> Statement | None:
    after = bisect_right(document.statements, offset, key=lambda each: each.span.start)
    statement = document.statements[after - 1] if after else None
    return statement if statement and offset <= statement.span.end else None


def mention_at(document: Document, offset: int) -> Mention | None:
    """The name that the cursor is in, or just after."""
    statement = statement_at(document, offset)
    found = mentions(statement) if statement else ()
    return next((each for each in found if each.place.start <= offset <= each.place.end), None)


def mentions(statement: Statement) -> Mentions:
    match statement:
        case s.GaussianNode():
            yield _mention("node", statement.name, declares=True)
            yield from _rows(statement.given, statement.rows)
        case s.DiscreteNode() | s.NoisyNode():
            yield from _discrete_node(statement)
        case s.Arc():
            yield from _nodes(statement.parent, statement.child)
            yield from _rows(statement.given, statement.rows)
        case s.EvidenceBlock():
            yield _mention("evidence", statement.name, declares=True)
            for item in statement.items:
                yield from _term(item, "node")
        case s.ScenarioBlock():
            yield _mention("scenario", statement.name, declares=True)
            if statement.extends:
                yield _mention("scenario", statement.extends)
            for edit in statement.edits:
                yield from _edit(edit)
        case s.QuestionStatement():
            yield from _term(statement.term, "function")
        case s.Renamed():  # the old name belongs to another version
            yield from _nodes(statement.node or statement.new)
            if statement.node:
                yield from _states(statement.node, [statement.new])


def _mention(kind: Kind, name: Name, declares: bool = False) -> Mention:
    return Mention(Symbol(kind, name.text), name, declares)


def _nodes(*names: Name | None) -> Mentions:
    return (_mention("node", name) for name in names if name)


def _states(
    node: Name, states: Iterable[Name | Number | None] | None, declares: bool = False
) -> Mentions:
    """A number is counted in, since it may be a state: `S = 1`."""
    for state in filter(None, states or ()):
        yield Mention(Symbol("state", state.text, node.text), state, declares)


def _rows(given: tuple[Name, ...], rows: Iterable[s.Row | s.AttributeRow]) -> Mentions:
    yield from _nodes(*given)
    for row in rows:
        for parent, label in zip(given, row.labels or (), strict=False):
            yield from _states(parent, [label])


def _discrete_node(node: s.DiscreteNode | s.NoisyNode) -> Mentions:
    yield _mention("node", node.name, declares=True)
    yield from _states(node.name, node.states, declares=True)
    lines: Iterable[s.Row | s.Link]
    if isinstance(node, s.DiscreteNode):
        lines = node.rows or ()
        yield from _rows(node.given, node.rows or ())
    else:
        lines = node.links
        yield from _nodes(*node.given)
        yield from _states(node.name, node.levels)
        yield from _conditions((link.parent, link.state) for link in node.links if link.parent)
    for line in lines:
        yield from _states(node.name, line.entries.labels)


def _conditions(pairs: Iterable[tuple[Name, Name | Number | None]]) -> Mentions:
    for node, state in pairs:
        yield from _nodes(node)
        yield from _states(node, [state])


def _edit(edit: s.Edit) -> Mentions:
    if isinstance(edit, s.ArcEdit):
        yield from _nodes(edit.parent, edit.child)
        return
    target = edit.target
    yield from _nodes(target.parent)
    yield from _conditions([(target.node, target.state), *target.when])
    if isinstance(edit, s.Adjust) and isinstance(edit.amount, s.Entries):
        yield from _states(target.node, edit.amount.labels)


def _term(term: Term, kind: Kind) -> Mentions:
    """`kind` is what a bare name stands for here."""
    match term:
        case Name():
            yield _mention(kind, term)
        case s.NameList():
            yield from _nodes(*term.names)
        case s.Observation():
            yield from _conditions([(term.node, term.value)])
        case s.Likelihood():
            yield from _nodes(term.node)
            yield from _states(term.node, term.weights.labels)
        case s.Relation(Name() as node):
            yield from _conditions([(node, term.right)])
        case s.Relation():
            yield from _term(term.left, kind)
        case s.Logic():
            for operand in term.operands:
                yield from _term(operand, kind)
        case s.Call():
            yield from _call(term)


def _call(call: s.Call) -> Mentions:
    yield _mention("function", call.function)
    function = FUNCTIONS.get(call.function.text)
    takes = [each.rstrip("*+") for each in function.takes.split()] if function else []
    for position, argument in enumerate(call.arguments):
        taken = takes[min(position, len(takes) - 1)] if takes else ""
        yield from _term(argument, _KIND_OF_ARGUMENT.get(taken, "node"))
    for term in call.given:
        yield from _term(term, "node" if function and function.after_bar == "nodes" else "evidence")
    if call.under:
        yield _mention("scenario", call.under)


class Hover(NamedTuple):
    """`lines` does the arithmetic, so that the server can call it off its main thread."""

    span: Span
    lines: Callable[[], list[str]]

    def text(self) -> str:
        try:
            with limits.memory_limit(MEMORY_BYTES):
                lines = self.lines()
        except GbnError as error:
            lines = [f"Not computed: {error.reason}."]
        rest = len(lines) - _MOST_LINES
        return "\n".join(lines if rest <= 1 else [*lines[:_MOST_LINES], f"and {rest:,} more"])


def hover(document: Document, offset: int, program: Program) -> Hover | None:
    statement, mention = statement_at(document, offset), mention_at(document, offset)
    if mention and _is_known(mention.symbol, program):
        return Hover(mention.place.span, partial(_describe, mention.symbol, program))
    if isinstance(statement, Arc):
        ends = statement.parent.text, statement.child.text
        return Hover(statement.span, partial(_removal, *ends, program))
    if isinstance(statement, ScenarioBlock):
        for parent, child in _edited_arcs(statement):
            if parent.end <= offset <= child.start and _is_declared(parent, child, program):
                span = parent.span._replace(end=child.end)
                return Hover(span, partial(_removal, parent.text, child.text, program))
    return None


def _edited_arcs(scenario: ScenarioBlock) -> Iterator[tuple[Name, Name]]:
    for edit in scenario.edits:
        if isinstance(edit, ArcEdit):
            yield edit.parent, edit.child
        elif edit.target.parent:
            yield edit.target.parent, edit.target.node


def _is_declared(parent: Name, child: Name, program: Program) -> bool:
    index, dag = program.model.index, program.model.dag
    known = parent.text in index and child.text in index
    return known and dag.arc_index(index[parent.text], index[child.text]) is not None


def _is_known(symbol: Symbol, program: Program) -> bool:
    model = program.model
    if symbol.kind == "state":
        node = model.index.get(symbol.node)
        return node is not None and symbol.name in model.states_of(node)
    known = {"node": model.index, "evidence": program.evidence, "scenario": program.scenarios}
    return symbol.name in known.get(symbol.kind, FUNCTIONS)


def _describe(symbol: Symbol, program: Program) -> list[str]:
    if symbol.kind == "function":
        return [FUNCTIONS[symbol.name].signature, FUNCTIONS[symbol.name].description]
    name = spell(symbol.name)
    if symbol.kind == "evidence":
        return [f"evidence {name}", *program.evidence[symbol.name].lines]
    if symbol.kind == "scenario":
        _require_sound(program)
        Evaluator(program).scenario(symbol.name)  # refuses a grid, which could take minutes
        cost = show_value(_ask(f"kl({name})", program).value)
        return [f"scenario {name}", f"KL(declared ‖ {name}): {cost} nats"]
    return _marginal(symbol.node if symbol.kind == "state" else symbol.name, program)


def _marginal(node: str, program: Program) -> list[str]:
    marginals = _ask(f"posterior({spell(node)})", program).nodes
    assert marginals is not None
    marginal = marginals[node]
    if isinstance(marginal, Moments):
        numbers = {"mean": marginal.mean, "sd": marginal.sd, "variance": marginal.variance}
    else:
        numbers = {spell_state(state): value for state, value in marginal.items()}
    width = max(map(len, numbers))
    rows = (f"{label:{width}}  {show_number(value)}" for label, value in numbers.items())
    return [f"marginal of {spell(node)}", *rows]


def _removal(parent: str, child: str, program: Program) -> list[str]:
    _require_sound(program)
    model = program.model
    arc = model.dag.arc_index(model.node(parent), model.node(child))
    costs = model.derived(_removal, lambda: analysis_for(model).arc_costs(None, NO_EVIDENCE))
    plain, refitted = (show_value(float(each[arc])) for each in costs)
    if not plain:
        return [f"without {spell(parent)}, the table of {spell(child)} would be too large to hold"]
    return [
        f"cost of removing {spell(parent)} -> {spell(child)}",
        f"KL             {plain} nats",
        f"KL with refit  {refitted} nats",
    ]


def _ask(expression: str, program: Program) -> Result:
    _require_sound(program)
    return Evaluator(program).ask(expression)


def _require_sound(program: Program) -> None:
    """With a mistake, the model is only a stand-in, and its numbers would mislead."""
    if program.errors:
        raise GbnError("the model has mistakes")


def document_of(project: Project, path: str) -> Document:
    documents = project.program(path).documents
    if not documents:
        raise GbnError(f"{path} is not .gbn text")
    return documents[0]


def definition(project: Project, path: str, offset: int) -> Span | None:
    document = document_of(project, path)
    if isinstance(statement := statement_at(document, offset), Import):
        target = resolve(statement.path.text, path)
        return whole_file(target) if isfile(target) else None
    if mention := mention_at(document, offset):
        places = (_declaration(each, mention.symbol) for each in project.contexts(path))
        return next(filter(None, places), None)
    return None


def references(project: Project, path: str, offset: int) -> list[Mention]:
    mention = mention_at(document_of(project, path), offset)
    if not mention:
        return []
    return list(_mentions_of(mention.symbol, _documents(_reach(project, path, mention.symbol))))


def renameable(project: Project, path: str, offset: int) -> Mention:
    mention = mention_at(document_of(project, path), offset)
    if not mention or mention.symbol.kind == "function" or not definition(project, path, offset):
        raise GbnError("only a declared node, state, evidence or scenario can be renamed")
    return mention


def rename(project: Project, path: str, offset: int, typed: str) -> list[tuple[Span, str]]:
    """Every replacement that the new name needs. It raises unless all of them can be made."""
    symbol = renameable(project, path, offset).symbol
    typed = typed.strip()
    is_quoted = len(typed) > 1 and typed[0] == typed[-1] == '"'
    name = read_string(typed) if is_quoted else normalise(typed)
    if not name:
        raise GbnError("a name cannot be empty")
    if name == symbol.name:
        return []
    project.look_again()
    programs = _reach(project, path, symbol)
    for program in programs:
        _require_editable(program, symbol)
        if _declaration(program, symbol._replace(name=name)):
            raise GbnError(f"{basename(program.path)} already has the {symbol.kind} {spell(name)}")
    text = spell_state(name) if symbol.kind == "state" else spell(name)
    return [(each.place.span, text) for each in _mentions_of(symbol, _documents(programs))]


def _declaration(program: Program, symbol: Symbol) -> Span | None:
    if symbol.kind in ("evidence", "scenario"):
        blocks = program.evidence if symbol.kind == "evidence" else program.scenarios
        if symbol.name in blocks:
            return blocks[symbol.name].name_span
    elif symbol.kind != "function":
        node = program.model.index.get(symbol.node if symbol.kind == "state" else symbol.name)
        if node is not None and program.places:
            if symbol.kind == "state" and symbol.name not in program.model.states_of(node):
                return None
            place = program.places.node(node) or whole_file(program.path)
            return _exactly(place, program, symbol)
    broken = (each for document in program.documents for each in document.broken)
    return next((name.span for kind, name in broken if (kind, name.text) == symbol[:2]), None)


def _exactly(place: Span, program: Program, symbol: Symbol) -> Span:
    """The name within a node's statement; in a table or another tool's file, the node's place."""
    document = next((each for each in program.documents if each.source is place.source), None)
    statement = statement_at(document, place.start) if document else None
    declared = (each for each in (mentions(statement) if statement else ()) if each.declares)
    return next((each.place.span for each in declared if each.symbol == symbol), place)


def _reach(project: Project, path: str, symbol: Symbol) -> list[Program]:
    """Every program that has a file with this symbol in it, starting from one such file.

    Two models that share a file which mentions the symbol must agree on its name.
    """
    programs: dict[str, Program] = {}
    pending, seen = [path], {identity(path)}
    while pending:
        file = pending.pop()
        for entry in (file, *project.importers(file)):
            if identity(entry) not in programs:
                program = programs[identity(entry)] = project.program(entry)
                for each in _files(program):
                    if each.identity not in seen and _may_mention(each, symbol):
                        seen.add(each.identity)
                        pending += [each.path] * isinstance(each.content, Document)
    return list(programs.values())


def _files(program: Program) -> list[File]:
    return program.walk.files if program.walk else []


def _documents(programs: Iterable[Program]) -> Iterable[Document]:
    documents = (each for program in programs for each in program.documents)
    return {identity(each.source.path): each for each in documents}.values()


def _mentions_of(symbol: Symbol, documents: Iterable[Document]) -> Iterator[Mention]:
    statements = (each for document in documents for each in document.statements)
    return (each for line in statements for each in mentions(line) if each.symbol == symbol)


def _may_mention(file: File, symbol: Symbol) -> bool:
    if isinstance(file.content, Draft):
        owner = symbol.node if symbol.kind == "state" else symbol.name
        has_states = file.kind == "import"
        is_possible = symbol.kind == "node" or (symbol.kind == "state" and has_states)
        return is_possible and owner in _names_in(file.content)
    return file.content is None or any(_mentions_of(symbol, [file.content]))


def _names_in(draft: Draft) -> Iterator[object]:
    for part in draft.parts:
        if isinstance(part, GaussianNodes):
            yield from part.names
        elif isinstance(part, Arcs):
            yield from (*part.parents, *part.children)
        elif isinstance(part, TableNode):
            yield from (part.name, *part.parents)
        else:
            yield from (part.name, *part.discrete_parents, *part.gaussian_parents)


def _require_editable(program: Program, symbol: Symbol) -> None:
    for file in _files(program):
        if isinstance(file.content, Document) and file.diagnostics:
            raise GbnError(f"{basename(file.path)} has a syntax mistake, which could hide a use")
        if isinstance(file.content, Draft) and _may_mention(file, symbol):
            raise GbnError(
                f"{spell(symbol.name)} is also in {basename(file.path)}, which is not .gbn text",
                hint="nothing was renamed; change it there and here with search and replace",
            )
    if program.walk and program.walk.partial:
        raise GbnError(f"{basename(program.path)} names a file that cannot be read")
