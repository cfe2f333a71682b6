"""Going to a name's declaration, finding its uses, and renaming it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from gbndsl.diagnostics import GbnError, Span, whole_file
from gbndsl.frontend.files import File
from gbndsl.frontend.program import Program
from gbndsl.ir.draft import Arcs, Draft, GaussianNodes, TableNode
from gbndsl.lsp.project import Project, identity
from gbndsl.lsp.symbols import Mention, Symbol, mention_at, mentions, statement_at
from gbndsl.names import normalise, spell, spell_state
from gbndsl.sources import resolve
from gbndsl.syntax.literals import read_string
from gbndsl.syntax.statements import Document, Import


def document_of(project: Project, path: str) -> Document:
    documents = project.program(path).documents
    if not documents:
        raise GbnError(f"{path} is not .gbn text")
    return documents[0]


def definition(project: Project, path: str, offset: int) -> Span | None:
    document = document_of(project, path)
    if isinstance(statement := statement_at(document, offset), Import):
        target = resolve(statement.path.text, path)
        return whole_file(target) if os.path.isfile(target) else None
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
            raise GbnError(f"{_short(program.path)} already has the {symbol.kind} {spell(name)}")
    text = spell_state(name) if symbol.kind == "state" else spell(name)
    return [(each.place.span, text) for each in _mentions_of(symbol, _documents(programs))]


def _declaration(program: Program, symbol: Symbol) -> Span | None:
    if symbol.kind in ("evidence", "scenario"):
        blocks = program.evidence if symbol.kind == "evidence" else program.scenarios
        if symbol.name in blocks:
            return blocks[symbol.name].name.span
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
            raise GbnError(f"{_short(file.path)} has a syntax mistake, which could hide a use")
        if isinstance(file.content, Draft) and _may_mention(file, symbol):
            raise GbnError(
                f"{spell(symbol.name)} is also in {_short(file.path)}, which is not .gbn text",
                hint="nothing was renamed; change it there and here with search and replace",
            )
    if program.walk and program.walk.partial:
        raise GbnError(f"{_short(program.path)} names a file that cannot be read")


def _short(path: str) -> str:
    return os.path.basename(path)
