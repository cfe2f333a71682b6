"""Adding, removing, moving and reversing `arc` lines, so that each node has its new parents."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gbndsl.compiler.writing.declarations import DeclarationEditor
from gbndsl.compiler.writing.splicing import EditedDeclarations, Ends
from gbndsl.compiler.writing.text import is_uniform
from gbndsl.core.names import spell, spell_number
from gbndsl.model.difference import differs
from gbndsl.syntax.statements import (
    Arc,
    FormulaNode,
    Import,
    Loop,
    NodeStatement,
    Number,
    Statement,
)


class ArcEditor:
    """`reshaped` gathers the children whose arcs may now name other discrete parents.

    The children `in_formulas` get no new lines, since their formulas take their new parents.
    """

    def __init__(
        self,
        editor: DeclarationEditor,
        changes: EditedDeclarations,
        statements: Sequence[Statement],
        in_formulas: Collection[str] = (),
    ) -> None:
        self._in_formulas = in_formulas
        self._editor = editor
        self._splice = editor.splice
        self._changes = changes
        self._old, self._new = changes.old.gaussian, changes.new.gaussian
        self._written = {
            (each.parent.text, each.child.text): each
            for each in statements
            if isinstance(each, Arc) and editor.knows(each.given)
        }
        kinds = Arc | Import | Loop, NodeStatement | FormulaNode
        self._last: Statement = next(
            each for kind in kinds for each in reversed(statements) if isinstance(each, kind)
        )
        self._pending = {ends: None for ends in self._written if ends in changes.arcs}
        self._at_the_end: list[str] = []
        self._families: dict[int, tuple[dict[str, int], dict[str, int]]] = {}
        self.reshaped: set[str] = set()

    def edit(self) -> None:
        for child in self._changes.rewired:
            if self._old.names[child] not in self._in_formulas:
                self._rewire(child)
        rewired = {self._old.names[child] for child in self._changes.rewired}
        self.reshaped |= rewired
        for ends in list(self._pending):
            if ends[1] in rewired:
                self._remove(ends)
            else:
                self._keep(ends)
        if self._at_the_end:
            gap = [] if isinstance(self._last, Arc) else [""]
            self._splice.insert_after(self._last.span, "\n".join(gap + self._at_the_end))

    def _arcs_into(self, child: str) -> tuple[dict[str, int], dict[str, int]]:
        """The old and the new arc from each parent."""
        node = self._old.index[child]
        if node not in self._families:
            old, new = (
                {
                    model.names[parent]: int(model.dag.starts[node]) + at
                    for at, parent in enumerate(model.dag.parents_of(node).tolist())
                }
                for model in (self._old, self._new)
            )
            self._families[node] = old, new
        return self._families[node]

    def _keep(self, ends: Ends) -> None:
        if ends in self._pending:
            del self._pending[ends]
            old, new = self._arcs_into(ends[1])
            if not self._editor.edit_arc(self._written[ends], old[ends[0]], new[ends[0]]):
                self.reshaped.add(ends[1])

    def _remove(self, ends: Ends) -> None:
        """The lines go; their comments stay, saying what they were about."""
        parent, child = map(spell, ends)
        remark = f" (on the former arc from {parent} to {child})"
        self._splice.remove(self._take(ends).span, remark)

    def _take(self, ends: Ends) -> Arc:
        """The statement of an old arc, whose numbers are then no longer written at their places."""
        del self._pending[ends]
        numbers = self._editor.numbers
        numbers.detach(numbers.numbering.of_arc(self._arcs_into(ends[1])[0][ends[0]]))
        return self._written[ends]

    def _rewire(self, node: int) -> None:
        child = self._old.names[node]
        old, new = self._arcs_into(child)
        staying, reached = set(), -1
        for parent in new:
            if old.get(parent, -1) > reached:
                staying.add(parent)
                reached = old[parent]
        floor: Statement | None = None
        waiting: list[str] = []
        for parent, arc in new.items():
            line = self._place(parent, child, arc, parent in staying, not staying, floor)
            staying.discard(parent)
            if isinstance(line, str):
                waiting.append(line)
                continue
            if waiting:
                self._splice.insert_before(line.span, "\n".join(waiting))
            floor, waiting = line, []
        if waiting and floor is not None and floor is not self._last:
            self._splice.insert_after(floor.span, "\n".join(waiting))
        else:
            self._at_the_end += waiting

    def _place(
        self, parent: str, child: str, arc: int, stays: bool, is_tail: bool, floor: Statement | None
    ) -> Statement | str:
        """The statement that now declares the arc, or comes after it; else a new line for it."""
        if stays:
            self._keep((parent, child))
            return self._written.get((parent, child), self._last)
        ends = (parent, child) if (parent, child) in self._pending else (child, parent)
        if ends not in self._pending:
            return self._changes.new.arc(arc)
        former, slopes = self._take(ends), self._changes.new.slopes(arc)[1]
        fits = is_tail and (floor is None or floor.span.start < former.span.start)
        if fits and former.coefficient and is_uniform(slopes):
            self._splice.replace(former.parent.start, former.parent.end, spell(parent))
            self._splice.replace(former.child.start, former.child.end, spell(child))
            number = former.coefficient
            if not isinstance(number, Number) or differs(number.value, slopes.flat[0]):
                start, end = number.span.start, number.span.end
                self._splice.replace(start, end, spell_number(slopes.flat[0]))
            return former
        *inside, after = self._splice.cut(former.span)
        return "\n".join([*inside, f"{self._changes.new.arc(arc)}  {after}".rstrip()])
