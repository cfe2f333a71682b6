"""Splicing an edited network's numbers, parents and arcs into the declarations of a text."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from gbndsl.compiler.lowering.drafting import FIELD_OF, KEYS
from gbndsl.compiler.writing.splicing import EditedDeclarations, Editor, Ends
from gbndsl.compiler.writing.text import is_uniform, spell_numbers, spell_strength
from gbndsl.core.arrays import Bools, Floats
from gbndsl.core.names import spell, spell_number, spell_state
from gbndsl.model.difference import differs
from gbndsl.model.discrete import NoisyMax
from gbndsl.model.network import Switch
from gbndsl.syntax.statements import (
    Arc,
    Attribute,
    AttributeRow,
    DiscreteNode,
    Entries,
    GaussianNode,
    Import,
    Link,
    Name,
    NodeStatement,
    NodeWithStates,
    NoisyNode,
    Number,
    Row,
    Statement,
)

_GAP = r"(?:[\s,=]|#[^\r\n]*+)*+"
_NUMBER = re.compile(rf"{_GAP}([^\s,#/}}]++(?:\s*+/\s*+[^\s,#}}]++)?)")
_END_OF_STATES = re.compile(rf"{_GAP}\]")
_COLUMN = {key: list(KEYS).index(field) for key, field in FIELD_OF.items()}


class TableEditor(Editor):
    def edit(self, statement: NodeWithStates) -> None:
        old, new = self.old.discrete, self.new.discrete
        node = old.index[statement.name.text]
        before, after = old.conditionals[node], new.conditionals[node]
        same_parents = old.dag.parents_of(node).tolist() == new.dag.parents_of(node).tolist()
        if isinstance(statement, NoisyNode):
            assert isinstance(before, NoisyMax)
            if (
                same_parents
                and isinstance(after, NoisyMax)
                and self._edit_links(statement, node, before, after)
            ):
                return
        elif same_parents and statement.rows and not isinstance(after, NoisyMax):
            assert not isinstance(before, NoisyMax)
            lines = before.reshape(-1, before.shape[-1]), after.reshape(-1, before.shape[-1])
            self._edit_rows(statement, statement.rows, lines, old.states[node])
            return
        closing = _END_OF_STATES.match(self.splice.text, statement.states[-1].end)
        assert closing is not None
        self.splice.replace_body(statement.span, closing.end(), self.new.discrete_body(node))

    def _edit_rows(
        self,
        statement: DiscreteNode,
        rows: tuple[Row, ...],
        numbers: tuple[Floats, Floats],
        states: tuple[str, ...],
    ) -> None:
        def edit(row: Row, values: Floats) -> None:
            self._set_entries(row.entries, values, states)

        def spell_row(row: Row, values: Floats) -> str:
            texts = spell_numbers(values)
            if row.entries.labels:
                labels = (label.text for label in row.entries.labels)
                texts = [f"{spell_state(label)} = {texts[states.index(label)]}" for label in labels]
            return ", ".join(texts) + " fixed" * row.fixed

        self.set_rows(statement.name, statement.given, rows, numbers, edit, spell_row)

    def _set_entries(self, entries: Entries, values: Floats, states: tuple[str, ...]) -> None:
        """An entry that keeps its value keeps its spelling, such as 1/3."""
        source, position, end = entries.span
        if len(entries.values) != len(values):  # one `?` for the whole row
            self.splice.replace(position, end, ", ".join(spell_numbers(values)))
            return
        index = {state: at for at, state in enumerate(states)}
        for at, written in enumerate(entries.values):
            label = entries.labels[at] if entries.labels else None
            found = _NUMBER.match(source.text, label.end if label else position)
            assert found is not None
            position = found.end()
            self.set_number(
                Number(written, source, *found.span(1)), values[index[label.text] if label else at]
            )

    def _edit_links(
        self, statement: NoisyNode, node: int, before: NoisyMax, after: NoisyMax
    ) -> bool:
        """False if the node's form cannot hold the new numbers."""
        rows, is_or = after.rows(), statement.gate == "noisy_or"
        changed = np.flatnonzero(differs(before.rows(), rows).any(axis=1)).tolist()
        strengths = {row: spell_strength(rows[row], after.ranking) for row in changed}
        if (
            before.ranking != after.ranking
            or not statement.links
            or (is_or and not all(strengths.values()))
        ):
            return False
        causes = self.new.causes(self.new.discrete.dag.parents_of(node).tolist())
        written = {_cause(link): link for link in statement.links}
        for row in changed:
            link = written.get(causes[row])
            if link and is_or:
                self.splice.replace(
                    link.entries.span.start, link.entries.span.end, strengths[row] or ""
                )
            elif link:
                self._set_entries(link.entries, rows[row], self.new.discrete.states[node])
            else:
                body = strengths[row] if is_or else ", ".join(spell_numbers(rows[row]))
                last = statement.links[-1]
                place = self.splice.insert_after if last.parent else self.splice.insert_before
                place(last.span, f"{causes[row]}: {body}")
        return True


def _cause(link: Link) -> str:
    if link.parent and link.state:
        return f"{spell(link.parent.text)} = {spell_state(link.state.text)}"
    return "leak"


class EquationEditor(Editor):
    def edit_node(self, statement: GaussianNode, must_name_parents: bool) -> None:
        """`must_name_parents` if the arcs may no longer name the discrete parents that it omits."""
        node = self.old.gaussian.index[statement.name.text]
        old, new = self.old.model.numbers_of(node), self.new.model.numbers_of(node)
        parents, same_parents = old.parents, old.parents == new.parents
        if same_parents and not parents and statement.attributes:
            self._set_keys(statement.attributes, self.new.keys(node))
            for key, number, _ in statement.attributes:
                self.set_number(number, float((new.intercepts, new.spreads)[_COLUMN[key.text]]))
            return
        in_place = same_parents and not (must_name_parents and len(statement.given) < len(parents))
        if in_place and self._set_node(statement, node, old, new):
            return
        self.splice.replace_body(statement.span, statement.name.end, self.new.gaussian_body(node))

    def edit_arc(self, statement: Arc, old_arc: int, new_arc: int) -> bool:
        """Whether it kept its form."""
        (parents, old), (new_parents, new) = self.old.slopes(old_arc), self.new.slopes(new_arc)
        same_parents = tuple(parents) == tuple(new_parents)
        if statement.coefficient and is_uniform(new):
            self.set_number(statement.coefficient, new.flat[0])
            return True
        if same_parents and statement.rows:
            before, after = (
                self._by_given(each[..., None], parents, statement.given) for each in (old, new)
            )
            if before is not None and after is not None:
                child, given, rows = statement.child, statement.given, statement.rows
                self.set_rows(child, given, rows, (before, after), self._set_slope, _slope_row)
                return True
        self.splice.replace_body(statement.span, statement.child.end, self.new.arc_body(new_arc))
        return False

    def _set_slope(self, row: Row, values: Floats) -> None:
        self.splice.replace(row.entries.span.start, row.entries.span.end, spell_number(values[0]))

    def _by_given(
        self, numbers: Floats, parents: Sequence[int], given: Sequence[Name]
    ) -> Floats | None:
        """A line for each configuration of `given`; None if the numbers vary with other parents."""
        axes = [parents.index(self.old.discrete.index[parent.text]) for parent in given]
        count = math.prod(numbers.shape[axis] for axis in axes)
        grouped = np.moveaxis(numbers, axes, range(len(axes))).reshape(count, -1, numbers.shape[-1])
        return None if differs(grouped, grouped[:, :1]).any() else grouped[:, 0]

    def _set_node(self, statement: GaussianNode, node: int, old: Switch, new: Switch) -> bool:
        """False, with nothing done, if the declaration's rows cannot hold the new numbers."""
        keys = self.new.keys(node)
        tables = (np.stack([each.intercepts, each.spreads], -1) for each in (old, new))
        before, after = (self._by_given(each, old.parents, statement.given) for each in tables)
        if before is None or after is None or not (statement.attributes or statement.rows):
            return False
        uniform = ~differs(after, after[:1]).any(axis=0)
        if not statement.rows and not uniform.all():
            return False
        for attributes in (statement.attributes, *(row.attributes for row in statement.rows)):
            self._set_keys(attributes, keys)
        shared = self._set_shared(statement, after)
        if statement.rows:
            self._set_attribute_rows(statement, keys, shared, (before, after))
        return True

    def _set_keys(self, attributes: Sequence[Attribute], keys: tuple[str, str]) -> None:
        for key, _, _ in attributes:
            if key.text != keys[_COLUMN[key.text]]:
                self.splice.replace(key.start, key.end, keys[_COLUMN[key.text]])

    def _set_shared(self, statement: GaussianNode, after: Floats) -> dict[int, Attribute]:
        """Each attribute above the rows follows the rows that rely on it, if they move as one."""
        shared = {}
        for attribute in statement.attributes:
            column, number = _COLUMN[attribute.key.text], attribute.value
            values = after[self._relying(statement, column), column]
            if len(values) and not differs(values, values[0]).any():
                self.set_number(number, values[0])
                attribute = attribute._replace(value=number._replace(value=values[0]))
            shared[column] = attribute
        return shared

    def _relying(self, statement: GaussianNode, column: int) -> Bools:
        """The configurations whose row does not state this column itself."""
        rows = statement.rows
        silent = [all(_COLUMN[key.text] != column for key, _, _ in row.attributes) for row in rows]
        relying: Bools = np.array(silent or [True])[
            self.written_rows(statement.name, statement.given, rows)
        ]
        return relying

    def _set_attribute_rows(
        self,
        statement: GaussianNode,
        keys: tuple[str, str],
        shared: dict[int, Attribute],
        numbers: tuple[Floats, Floats],
    ) -> None:
        def text(column: int, values: Floats, like: Attribute) -> str:
            return f"{keys[column]} = {spell_number(values[column])}{' fixed' * like.fixed}"

        def overrides(row: AttributeRow, values: Floats) -> list[str]:
            own = {_COLUMN[attribute.key.text] for attribute in row.attributes}
            return [
                text(column, values, attribute)
                for column, attribute in shared.items()
                if column not in own and differs(values[column], attribute.value.value)
            ]

        def edit(row: AttributeRow, values: Floats) -> None:
            for attribute in row.attributes:
                self.set_number(attribute.value, values[_COLUMN[attribute.key.text]])
            start = row.attributes[0].key.start
            self.splice.replace(
                start, start, "".join(f"{each}, " for each in overrides(row, values))
            )

        def spell_row(row: AttributeRow, values: Floats) -> str:
            own = [text(_COLUMN[each.key.text], values, each) for each in row.attributes]
            return ", ".join(own + overrides(row, values))

        self.set_rows(statement.name, statement.given, statement.rows, numbers, edit, spell_row)


def _slope_row(row: Row, values: Floats) -> str:
    return spell_number(values[0]) + " fixed" * row.fixed


class ArcEditor:
    """`reshaped` gathers the children whose arcs may now name other discrete parents."""

    def __init__(
        self, editor: EquationEditor, changes: EditedDeclarations, statements: Sequence[Statement]
    ) -> None:
        self._editor = editor
        self._splice = editor.splice
        self._changes = changes
        self._old, self._new = changes.old.gaussian, changes.new.gaussian
        self._written = {
            (each.parent.text, each.child.text): each
            for each in statements
            if isinstance(each, Arc)
        }
        kinds = Arc | Import, NodeStatement
        self._last: Statement = next(
            each for kind in kinds for each in reversed(statements) if isinstance(each, kind)
        )
        self._pending = {ends: None for ends in self._written if ends in changes.arcs}
        self._at_the_end: list[str] = []
        self._families: dict[int, tuple[dict[str, int], dict[str, int]]] = {}
        self.reshaped: set[str] = set()

    def edit(self) -> None:
        for child in self._changes.rewired:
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
        self._splice.remove(self._written[ends].span, remark)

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
        del self._pending[ends]
        former, slopes = self._written[ends], self._changes.new.slopes(arc)[1]
        fits = is_tail and (floor is None or floor.span.start < former.span.start)
        if fits and former.coefficient and is_uniform(slopes):
            self._splice.replace(former.parent.start, former.parent.end, spell(parent))
            self._splice.replace(former.child.start, former.child.end, spell(child))
            self._editor.set_number(former.coefficient, slopes.flat[0])
            return former
        *inside, after = self._splice.cut(former.span)
        return "\n".join([*inside, f"{self._changes.new.arc(arc)}  {after}".rstrip()])
