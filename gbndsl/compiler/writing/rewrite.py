"""A program's own text for an edited network, less the scenarios and questions that go stale."""

from __future__ import annotations

import codecs
import os
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping

from gbndsl.compiler.checker import with_network
from gbndsl.compiler.editing.steps import dry_run
from gbndsl.compiler.functions import FUNCTIONS
from gbndsl.compiler.imports import File, FileCache, Visit
from gbndsl.compiler.loader import assemble, valid
from gbndsl.compiler.lowering.lower import lower
from gbndsl.compiler.program import Program, Unbound
from gbndsl.compiler.writing.arcs import ArcEditor
from gbndsl.compiler.writing.declarations import DeclarationEditor
from gbndsl.compiler.writing.numbers import NumberWriter
from gbndsl.compiler.writing.splicing import EditedDeclarations, Splice
from gbndsl.compiler.writing.text import spell_arcs, spell_nodes, write_model
from gbndsl.core.diagnostics import Diagnostic, GbnError, SourceText, Span, printable
from gbndsl.core.names import quote, spell, spell_list
from gbndsl.core.sources import Folder, collector_paused, resolve
from gbndsl.model import Model
from gbndsl.model.draft import Arcs, Draft, GaussianNodes
from gbndsl.model.parameters import ParameterTable
from gbndsl.syntax.parser import parse
from gbndsl.syntax.statements import (
    Arc,
    ArcEdit,
    Call,
    Declaration,
    Document,
    GaussianNode,
    Name,
    NetworkName,
    NodeStatement,
    QuestionStatement,
    ScenarioBlock,
    Statement,
    Term,
    parts_of,
)


def rewrite_file(
    program: Program, edited: Model, path: str, applied: str | None
) -> tuple[str, list[Diagnostic]]:
    """The file's text for the edited network, and a warning for each statement commented out.

    `applied` is the scenario that made `edited`, if one did. It goes in any case.
    """
    stale, warnings = _stale_statements(program, edited, applied)
    return rewrite(program, edited, path, without_scenario=applied, without=stale), warnings


@collector_paused()
def rewrite(
    program: Program,
    edited_model: Model,
    out_path: str,
    *,
    without_scenario: str | None = None,
    without: Collection[Statement] = (),
) -> str:
    """Text that, saved at `out_path`, compiles to exactly `edited_model`.

    Imports and tables that hold a changed declaration are written out in it; the others are
    still named. Over the program's own file, that would lose the line, and is an error. The
    statements in `without` become comments; `without_scenario` is dropped, unless it is one.
    """
    if program.walk is None or not program.documents:
        return write_model(edited_model, program.name)
    changes = EditedDeclarations(program.model, edited_model, program.fixed)
    text = _Inliner(program, changes, out_path, without_scenario, without).text()
    if changes.nodes or changes.arcs or changes.rewired:
        document = program.documents[0]
        if text != document.source.text:
            document = parse(SourceText(out_path, text))
        text = _splice_changes(document, _parameters_in(document, program, changes), changes)
    return "\ufeff" * program.walk.files[0].data.startswith(codecs.BOM_UTF8) + text


def _parameters_in(
    document: Document, program: Program, changes: EditedDeclarations
) -> ParameterTable:
    """The parameters of the edited nodes, with their numbers placed in the program's new text."""
    assert program.walk is not None and program.places is not None
    before, after = (
        [
            statement.span.start
            for statement in each.statements
            if isinstance(statement, Declaration)
        ]
        for each in (program.documents[0], document)
    )
    if len(before) < len(after):  # some were written out from other files
        disk, path = Folder(), document.source.path
        entry = File(path, disk.identity(path), "import", b"", document, document.diagnostics)
        cache = FileCache(disk, program.walk.files)
        places = valid(assemble(cache, entry, allow_unknown=True)).places
        assert places is not None
        return places.parameters_of(changes.families)

    # The declarations have at most moved, so the network need not be lowered again.
    def moved(span: Span) -> Span:
        at = bisect_right(before, span.start) - 1
        shift = after[at] - before[at]
        return Span(document.source, span.start + shift, span.end + shift)

    table = program.places.parameters_of(changes.families)
    locate = table.locate_numbers
    if before == after:
        return table
    return table._replace(locate_numbers=lambda at: [each and moved(each) for each in locate(at)])


def _splice_changes(document: Document, table: ParameterTable, changes: EditedDeclarations) -> str:
    """Structure first, then every number that is left."""
    splice, numbers = Splice(document.source), NumberWriter(table, changes.new.model)
    statements = document.statements
    editor = DeclarationEditor(splice, changes, numbers)
    arcs = ArcEditor(editor, changes, statements)
    arcs.edit()
    for statement in statements:
        if isinstance(statement, NodeStatement) and statement.name.text in changes.nodes:
            if isinstance(statement, GaussianNode):
                editor.edit_equation(statement, statement.name.text in arcs.reshaped)
            else:
                editor.edit_table(statement)
    numbers.write(splice)
    return splice.result()


class _Inliner:
    """A file stays an import if nothing that it brings in changes, and `out_path` can reach it."""

    def __init__(
        self,
        program: Program,
        changes: EditedDeclarations,
        out_path: str,
        scenario: str | None,
        without: Collection[Statement],
    ) -> None:
        walk = program.walk
        assert walk is not None
        self._walk, self._entry = walk, walk.files[0]
        self._asked = {question.span for question in program.questions}
        self._changes = changes
        self._out_path = out_path
        self._scenario = scenario
        self._without = {statement.span for statement in without}
        self._inlined: dict[tuple[str, str], bool] = {}
        self._name: str | None = program.name  # until it has been written

    def text(self) -> str:
        return self._text_of(self._entry)

    def _text_of(self, file: File) -> str:
        """This recurses only as deep as imports may nest."""
        content = file.content
        if not isinstance(content, Document):
            assert content is not None
            return self._declarations(file, content)
        splice = Splice(content.source)
        for statement in content.statements:
            if (isinstance(statement, QuestionStatement) and statement.span not in self._asked) or (
                isinstance(statement, NetworkName) and not self._claims_name(statement.name.text)
            ):
                splice.remove(statement.span)
            else:
                self._drop_if_asked(statement, splice)
        for visit in self._walk.imports_of(file):
            self._bring_in(visit, file, splice)
        return splice.result()

    def _claims_name(self, name: str) -> bool:
        if name != self._name:
            return False
        self._name = None
        return True

    def _drop_if_asked(self, statement: Statement, splice: Splice) -> None:
        if statement.span in self._without:
            splice.comment_out(statement.span)
        elif isinstance(statement, ScenarioBlock) and statement.name.text == self._scenario:
            splice.remove(statement.span)
        else:
            # Once a scenario is the declared network, `X under it` is plain `X`.
            keyword = "extends" if isinstance(statement, ScenarioBlock) else "under"
            for name in self._uses_of_scenario(statement):
                start = splice.text.rindex(keyword, statement.span.start, name.start)
                while splice.text[start - 1] in " \t":
                    start -= 1
                splice.replace(start, name.end, "")

    def _uses_of_scenario(self, statement: Statement) -> list[Name]:
        """Where a statement declares, extends or asks under the dropped scenario."""
        names: list[Name | None] = []
        if isinstance(statement, ScenarioBlock):
            names = [statement.name, statement.extends]
        elif isinstance(statement, QuestionStatement) and statement.span in self._asked:
            names = [call.under for call in _calls(statement.term)]
        return [name for name in names if name and name.text == self._scenario]

    def _bring_in(self, visit: Visit, owner: File, splice: Splice) -> None:
        span, written = visit.statement.span, visit.statement.path
        if not self._must_inline(visit.file):
            if (path := self._rebased(written.text, owner.path)) != written.text:
                splice.replace(written.start, written.end, quote(path))
        elif Folder().identity(self._out_path) == self._entry.identity:
            raise GbnError(
                f"{self._out_path} was not replaced, since this line would give way to an "
                f"edited copy of {printable(written.text)}",
                span,
                "give the output another name"
                + ", or run the command on the imported file" * (visit.file.kind == "import"),
            )
        elif visit.again:
            splice.remove(span)
        else:
            splice.replace(span.start, span.end, f"# From {printable(written.text)}:")
            splice.insert_after(span, self._text_of(visit.file).strip("\r\n"))

    def _rebased(self, written: str, named_by: str) -> str:
        target = os.path.abspath(resolve(written, named_by))
        if os.path.abspath(resolve(written, self._out_path)) == target:
            return written
        folder = os.path.dirname(os.path.abspath(self._out_path))
        return os.path.relpath(target, folder).replace(os.sep, "/")

    def _must_inline(self, file: File) -> bool:
        """An importer of an inlined file is inlined too, or it would bring in the original."""
        key = file.identity, file.kind
        if key not in self._inlined:
            below = [self._must_inline(visit.file) for visit in self._walk.imports_of(file)]
            self._inlined[key] = any(below) or self._is_edited(file) or not self._is_in_reach(file)
        return self._inlined[key]

    def _is_edited(self, file: File) -> bool:
        content, touch = file.content, self._changes.touch
        if isinstance(content, Document):
            statements = content.statements
            nodes = (each.name.text for each in statements if isinstance(each, NodeStatement))
            arcs = (
                (each.parent.text, each.child.text) for each in statements if isinstance(each, Arc)
            )
            return touch(nodes, arcs) or any(
                each.span in self._without or self._uses_of_scenario(each) for each in statements
            )
        assert content is not None
        if file.kind == "import":
            names = set(lower(content).model.names)
            return touch(names, ()) or any(child in names for _, child in self._changes.arcs)
        (part,) = content.parts
        if isinstance(part, GaussianNodes):
            return touch(part.names, ())
        assert isinstance(part, Arcs)
        return touch((), zip(part.parents, part.children, strict=True))

    def _is_in_reach(self, file: File) -> bool:
        """Whether a model at `out_path` would be let read these very bytes."""
        disk, out_path = Folder(), self._out_path
        is_stream = os.path.exists(out_path) and not os.path.isfile(out_path)
        if is_stream or disk.identity(out_path) == disk.identity(file.path):
            return False
        try:
            return disk.read(file.path, named_by=out_path) == file.data
        except GbnError:
            return False

    def _declarations(self, file: File, draft: Draft) -> str:
        if file.kind == "import":
            return write_model(
                lower(draft).model, draft.name if self._claims_name(draft.name) else ""
            )
        (part,) = draft.parts
        if isinstance(part, GaussianNodes):
            return "\n".join(
                spell_nodes(part.names, part.locations, part.spreads, part.by_mean, part.by_sd)
            )
        assert isinstance(part, Arcs)
        return "\n".join(spell_arcs(part.parents, part.children, part.coefficients))


def _stale_statements(
    program: Program, edited: Model, applied: str | None
) -> tuple[list[ScenarioBlock | QuestionStatement], list[Diagnostic]]:
    blocks = program.unbound.scenarios
    heirs = _heirs(blocks, applied)
    others = {
        name: block._replace(extends=None) if _base(block) == applied else block
        for name, block in blocks.items()
        if name != applied
    }
    rebound = with_network(program._replace(unbound=Unbound(scenarios=others)), edited)
    stale = {name: found[0].message for name, found in dry_run(rebound).items() if found}
    for name in _sharing_rows(blocks, applied, heirs):
        why = f"it sets an entry in a row where {spell(applied or '')} fixed another"
        stale.setdefault(name, why)
    for name in _heirs(others, *stale):
        stale.setdefault(name, f"it extends {spell(_base(others[name]) or '')}, which is gone")
    dropped: list[ScenarioBlock | QuestionStatement] = [blocks[name] for name in stale]
    warnings = [
        _commented_out(f"scenario {spell(name)}", why, blocks[name]) for name, why in stale.items()
    ]
    if applied is not None and "#" in blocks[applied].span.text:
        dropped.append(blocks[applied])  # so that its comments are kept
    for question in program.unbound.questions:
        if reason := _why_stale(question, applied, heirs, stale):
            dropped.append(question)
            subject = "this query" if question.keyword == "query" else "this assertion"
            warnings.append(_commented_out(subject, reason, question))
    if rebased := [name for name in others if name not in stale and name not in heirs]:
        note = f"these scenarios now start from the edited network: {spell_list(rebased)}"
        hint = "a shift or scale that is already part of it will be made a second time"
        warnings.append(Diagnostic(note, hint=hint, severity="warning"))
    return dropped, warnings


def _base(block: ScenarioBlock) -> str | None:
    return block.extends.text if block.extends else None


def _heirs(blocks: Mapping[str, ScenarioBlock], *bases: str | None) -> dict[str, None]:
    """The scenarios that extend one of these, directly or not."""
    direct: dict[str | None, list[str]] = {}
    for name, block in blocks.items():
        direct.setdefault(_base(block), []).append(name)
    found: dict[str, None] = {}
    waiting = [base for base in bases if base is not None]
    while waiting:
        names = direct.pop(waiting.pop(), [])
        found.update(dict.fromkeys(names))
        waiting += names
    return found


def _sharing_rows(
    blocks: Mapping[str, ScenarioBlock], applied: str | None, heirs: Mapping[str, None]
) -> list[str]:
    """The text of a table cannot say which entries a scenario had set, and kept from rescaling."""

    def entries(block: ScenarioBlock) -> Iterator[tuple[object, str]]:
        for edit in block.edits:
            if not isinstance(edit, ArcEdit) and (target := edit.target).state:
                when = frozenset((node.text, state.text) for node, state in target.when)
                yield (target.kind, target.node.text, when), target.state.text

    fixed: dict[object, set[str]] = {}
    while applied is not None:
        for row, state in entries(blocks[applied]):
            fixed.setdefault(row, set()).add(state)
        applied = _base(blocks[applied])
    return [
        name
        for name in heirs
        if any(fixed.get(row, set()) - {state} for row, state in entries(blocks[name]))
    ]


def _why_stale(
    question: QuestionStatement,
    applied: str | None,
    heirs: Mapping[str, None],
    stale: Mapping[str, str],
) -> str:
    for call in _calls(question.term):
        compared = _compared_scenario(call)
        under = call.under.text if call.under else None
        for name in (compared, under):
            if name in stale:
                return f"it needs scenario {spell(name or '')}"
        if applied is not None and compared == applied:
            return f"it compares with {spell(applied)}, which is now the declared network"
        if applied is not None and compared and under == applied and compared not in heirs:
            return f"{spell(compared)} no longer starts from the network that it did"
    return ""


def _compared_scenario(call: Call) -> str | None:
    function = FUNCTIONS.get(call.function.text)
    takes_one = function is not None and "scenario" in function.takes
    return call.arguments[0].text if takes_one and isinstance(call.arguments[0], Name) else None


def _calls(term: Term) -> Iterator[Call]:
    if isinstance(term, Call):
        yield term
    for part in parts_of(term):
        yield from _calls(part)


def _commented_out(
    subject: str, why: str, statement: ScenarioBlock | QuestionStatement
) -> Diagnostic:
    span = statement.name.span if isinstance(statement, ScenarioBlock) else statement.span
    message = f"{subject} is commented out in the new file: {why}"
    hint = "restate it for the edited network, or delete it"
    return Diagnostic(message, span, hint, severity="warning")
