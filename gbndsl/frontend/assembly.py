"""Putting the statements of a file and of its imports together as one program."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from gbndsl.diagnostics import Diagnostic, SourceText, Span, errors_among
from gbndsl.frontend.files import File, Library, Visit, Walk
from gbndsl.frontend.places import DraftPlaces
from gbndsl.frontend.program import Program
from gbndsl.ir.draft import Arcs, Draft, GaussianNodes, Part
from gbndsl.ir.drafting import Item, draft_parts
from gbndsl.ir.lower import lower
from gbndsl.ir.mistakes import Mistakes, in_reading_order
from gbndsl.model import Model
from gbndsl.names import spell
from gbndsl.sources.collector import collector_paused
from gbndsl.syntax.statements import (
    Accept,
    Arc,
    DiscreteNode,
    Document,
    EvidenceBlock,
    GaussianNode,
    NetworkName,
    NoisyNode,
    Question,
    Renamed,
    ScenarioBlock,
    Statement,
)

if TYPE_CHECKING:
    from gbndsl.model.parameters import Parameter

Kind = TypeVar("Kind")
Block = TypeVar("Block", EvidenceBlock, ScenarioBlock)
_NODES = (GaussianNode, DiscreteNode, NoisyNode)
_DECLARATIONS = (Arc, *_NODES)


@collector_paused()
def assemble(library: Library, entry: File, allow_unknown: bool) -> Program:
    walk, mistakes = Walk(library, entry), Mistakes()
    documents = tuple(file.content for file in walk.files if isinstance(file.content, Document))
    items, others = _separate(entry, walk)
    labels = list(map(library.source.label, walk.paths))
    broken = [(keyword, name.text) for each in documents for keyword, name in each.broken]
    parts = draft_parts(items, mistakes)
    partial = walk.partial or any(keyword in ("import", "nodes", "arcs") for keyword, _ in broken)
    if not any(map(_has_nodes, parts)):
        partial = True
        if not errors_among(walk.diagnostics) and (items or not _is_about_versions(others)):
            mistakes.found.append(_no_nodes(labels[0], documents))
    excused = {name for keyword, name in broken if keyword == "node"}
    draft = Draft(parts, excused=excused, partial=partial)
    model, diagnostics, broken_names = lower(draft, allow_unknown=allow_unknown)
    evidence = _by_name(_only(EvidenceBlock, others), "evidence", mistakes)
    scenarios = _by_name(_only(ScenarioBlock, others), "scenario", mistakes)
    name = _network_name(walk, _only(NetworkName, others), mistakes)
    diagnostics += [*walk.diagnostics, *mistakes.found, *_empty_imports(documents[1:])]
    is_faulty = bool(errors_among(diagnostics))
    return Program(
        path=entry.path,
        model=model,
        places=DraftPlaces(draft, model),
        name=name,
        evidence=evidence,
        scenarios=scenarios,
        questions=_questions(entry, walk, _only(Question, others)),
        renames=_only(Renamed, others),
        accepts=_only(Accept, others),
        fixed=frozenset() if is_faulty else _fixed(documents, items, model),
        documents=documents,
        dependencies=tuple(dict.fromkeys(walk.paths)),
        broken_names=broken_names.union(
            mistakes.broken, (name for _, name in broken), [""] * (partial and is_faulty)
        ),
        diagnostics=tuple(in_reading_order(diagnostics, labels)),
        walk=walk,
    )


def network_files(program: Program) -> frozenset[str]:
    """The identity of each file that declares a part of the network."""
    files = program.walk.files if program.walk else ()
    return frozenset(file.identity for file in files if _declares(file, _DECLARATIONS))


def _declares(file: File, kinds: tuple[type, ...]) -> bool:
    if isinstance(file.content, Document):
        return any(isinstance(statement, kinds) for statement in file.content.statements)
    return file.kind != "arcs" or Arc in kinds


def _questions(entry: File, walk: Walk, found: tuple[Question, ...]) -> tuple[Question, ...]:
    """An imported file answers its own questions, unless it has no nodes to ask them of."""
    if not isinstance(entry.content, Document):
        return ()
    askers = {entry.content.source}
    if all(question.span.source in askers for question in found):
        return found
    imports: dict[SourceText, list[File]] = {}
    for step in walk.steps:
        if isinstance(step, Visit):
            imports.setdefault(step.statement.span.source, []).append(step.file)

    def reached(file: File) -> list[File]:
        files, seen = [file], {file.identity}
        for each in files:
            named = (
                imports.get(each.content.source, ()) if isinstance(each.content, Document) else ()
            )
            files += [other for other in named if other.identity not in seen]
            seen.update(other.identity for other in named)
        return files

    for files in map(reached, imports.get(entry.content.source, ())):
        if not any(_declares(file, _NODES) for file in files):
            askers.update(
                file.content.source for file in files if isinstance(file.content, Document)
            )
    return tuple(question for question in found if question.span.source in askers)


def _has_nodes(part: Part) -> bool:
    return bool(len(part.names)) if isinstance(part, GaussianNodes) else not isinstance(part, Arcs)


def _is_about_versions(statements: list[Statement]) -> bool:
    """A file of such lines alone is what remains of a deleted model."""
    return bool(statements) and all(isinstance(each, Renamed | Accept) for each in statements)


def _separate(entry: File, walk: Walk) -> tuple[list[Item], list[Statement]]:
    """What declares the network, and the other statements."""
    items: list[Item] = _parts_of(entry)
    others: list[Statement] = []
    for step in walk.steps:
        if isinstance(step, _DECLARATIONS):
            items.append(step)
        elif not isinstance(step, Visit):
            others.append(step)
        elif not step.again:
            items += _parts_of(step.file)
    return items, others


def _parts_of(file: File) -> list[Item]:
    return list(file.content.parts) if isinstance(file.content, Draft) else []


def _only(kind: type[Kind], statements: Iterable[Statement]) -> tuple[Kind, ...]:
    return tuple(statement for statement in statements if isinstance(statement, kind))


def _by_name(blocks: Iterable[Block], noun: str, mistakes: Mistakes) -> dict[str, Block]:
    named: dict[str, Block] = {}
    for block in blocks:
        if (first := named.setdefault(block.name.text, block)) is not block:
            mistakes.twice(
                f"the {noun} {spell(block.name.text)} is declared twice",
                block.name.span,
                first.name.span,
                "remove one of the two, or give it another name",
            )
    return named


def _network_name(walk: Walk, statements: Iterable[NetworkName], mistakes: Mistakes) -> str:
    """The file's own name for the network, or else that of the first import to have one."""
    named: dict[SourceText, NetworkName] = {}
    for statement in statements:
        if (first := named.setdefault(statement.span.source, statement)) is not statement:
            mistakes.twice("the network is named twice", statement.span, first.span, "keep one")
    for file in walk.files:
        if isinstance(file.content, Document) and file.content.source in named:
            return named[file.content.source].name.text
        if isinstance(file.content, Draft) and file.content.name:
            return file.content.name
    return ""


def _empty_imports(documents: Iterable[Document]) -> list[Diagnostic]:
    hint = "restore its content, or remove its import"
    return [
        Diagnostic("this file is empty", Span(each.source, 0, 0), hint, severity="warning")
        for each in documents
        if not each.statements and not each.source.text.strip()
    ]


def _no_nodes(label: str, documents: tuple[Document, ...]) -> Diagnostic:
    text = documents[0].source if documents else SourceText(label, "")
    return Diagnostic(
        "this file is empty" if documents and not text.text.strip() else "this file has no nodes",
        Span(text, 0, 0),
        'declare a node, such as `node X { mean = 0, sd = 1 }`, or `import "model.gbn"`',
    )


def _fixed(
    documents: Iterable[Document], items: Iterable[Item], model: Model
) -> frozenset[Parameter]:
    if not any("fixed" in document.source.text for document in documents):
        return frozenset()
    from gbndsl.frontend.fixed import fixed_parameters

    return frozenset(fixed_parameters(items, model))
