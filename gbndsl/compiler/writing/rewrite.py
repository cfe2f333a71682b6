"""A program's own text, changed only where an edited network differs from the declared one."""

from __future__ import annotations

import codecs
import os
from collections.abc import Collection

from gbndsl.compiler.imports import File, Visit
from gbndsl.compiler.lowering.lower import lower
from gbndsl.compiler.program import Program
from gbndsl.compiler.writing.declarations import ArcEditor, EquationEditor, TableEditor
from gbndsl.compiler.writing.splicing import EditedDeclarations, Splice
from gbndsl.compiler.writing.text import spell_arcs, spell_nodes, write_model
from gbndsl.core.diagnostics import GbnError, SourceText, printable
from gbndsl.core.names import quote
from gbndsl.core.sources import Folder, collector_paused, resolve
from gbndsl.model import Model
from gbndsl.model.draft import Arcs, Draft, GaussianNodes
from gbndsl.syntax.parser import parse
from gbndsl.syntax.statements import (
    Arc,
    DiscreteNode,
    Document,
    GaussianNode,
    NetworkName,
    NoisyNode,
    Question,
    ScenarioBlock,
    Statement,
)

Key = tuple[str, str]


class Inliner:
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
        self._entry = walk.files[0]
        self._asked = {question.span for question in program.questions}
        self._changes = changes
        self._out_path = out_path
        self._scenario = scenario
        self._without = {statement.span for statement in without}
        self._visits: dict[SourceText, list[Visit]] = {}
        for step in walk.steps:
            if isinstance(step, Visit):
                self._visits.setdefault(step.statement.span.source, []).append(step)
        self._inlined: dict[Key, bool] = {}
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
            if (isinstance(statement, Question) and statement.span not in self._asked) or (
                isinstance(statement, NetworkName) and not self._claims_name(statement.name.text)
            ):
                splice.remove(statement.span)
            else:
                self._drop_if_asked(statement, splice)
        for visit in self._visits.get(content.source, ()):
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
        elif (
            isinstance(statement, ScenarioBlock)
            and statement.extends
            and self._is_dropped(statement)
        ):
            splice.replace(statement.name.end, statement.extends.end, "")

    def _is_dropped(self, statement: Statement) -> bool:
        """Whether the statement goes, or loses the scenario that it extends."""
        if isinstance(statement, ScenarioBlock):
            names = statement.name, statement.extends
            if any(name and name.text == self._scenario for name in names):
                return True
        return statement.span in self._without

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
        return os.path.relpath(target, os.path.dirname(os.path.abspath(self._out_path))).replace(
            os.sep, "/"
        )

    def _must_inline(self, file: File) -> bool:
        """An importer of an inlined file is inlined too, or it would bring in the original."""
        key, content = (file.identity, file.kind), file.content
        if key not in self._inlined:
            visits = self._visits.get(content.source, ()) if isinstance(content, Document) else ()
            below = [self._must_inline(visit.file) for visit in visits]
            self._inlined[key] = any(below) or self._is_edited(file) or not self._is_in_reach(file)
        return self._inlined[key]

    def _is_edited(self, file: File) -> bool:
        content, touch = file.content, self._changes.touch
        if isinstance(content, Document):
            statements, kinds = content.statements, (GaussianNode, DiscreteNode, NoisyNode)
            nodes = (each.name.text for each in statements if isinstance(each, kinds))
            arcs = (
                (each.parent.text, each.child.text) for each in statements if isinstance(each, Arc)
            )
            return touch(nodes, arcs) or any(map(self._is_dropped, statements))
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
    text = Inliner(program, changes, out_path, without_scenario, without).text()
    if changes.nodes or changes.arcs or changes.rewired:
        document = program.documents[0]
        if text != document.source.text:
            document = parse(SourceText(out_path, text))
        text = _splice_changes(document, changes)
    return "\ufeff" * program.walk.files[0].data.startswith(codecs.BOM_UTF8) + text


def _splice_changes(document: Document, changes: EditedDeclarations) -> str:
    splice = Splice(document.source)
    equations, tables = EquationEditor(splice, changes), TableEditor(splice, changes)
    arcs = ArcEditor(equations, changes, document.statements)
    arcs.edit()
    for statement in document.statements:
        if isinstance(statement, GaussianNode) and statement.name.text in changes.nodes:
            equations.edit_node(statement, statement.name.text in arcs.reshaped)
        elif (
            isinstance(statement, DiscreteNode | NoisyNode) and statement.name.text in changes.nodes
        ):
            tables.edit(statement)
    return splice.result()
