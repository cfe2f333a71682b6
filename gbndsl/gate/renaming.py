"""Which `renamed` lines apply between two versions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gbndsl.diagnostics import Span
from gbndsl.frontend.program import Program
from gbndsl.syntax.statements import Renamed


class Rename(NamedTuple):
    """A value x under the former name is scale * x + offset under this one."""

    name: str
    scale: float = 1.0
    offset: float = 0.0
    span: Span | None = None

    def then(self, line: Renamed) -> Rename:
        _, _, name, scale, offset = _meaning(line)
        return Rename(name, self.scale * scale, self.offset * scale + offset, line.span)


class Renaming(NamedTuple):
    """Both maps are keyed by the names being replaced; `states` by node, then by state."""

    nodes: Mapping[str, Rename]
    states: Mapping[str, Mapping[str, Rename]]

    def name_of(self, node: str) -> str:
        return self.nodes[node].name if node in self.nodes else node

    def inverse(self) -> Renaming:
        states = {self.name_of(node): _inverted(each) for node, each in self.states.items()}
        return Renaming(_inverted(self.nodes), states)


def renaming_between(old: Program, new: Program) -> Renaming:
    """From the old version's names to the new one's."""
    fresh = _fresh_lines(old.renames, new.renames)
    node_lines = [line for line in new.renames if line.node is None]
    nodes = _resolve(node_lines, fresh, old.model.index, new.model.index)
    former = {rename.name: name for name, rename in nodes.items()}
    state_lines: dict[str, list[Renamed]] = {}
    for line in new.renames:
        if line.node is not None:
            name = line.node.text  # people write either of a renamed node's names
            state_lines.setdefault(former.get(name, name), []).append(line)
    states = {}
    for name, lines in state_lines.items():
        before = old.model.index.get(name)
        after = new.model.index.get(nodes[name].name if name in nodes else name)
        if before is not None and after is not None:
            known = old.model.states_of(before), new.model.states_of(after)
            states[name] = _resolve(lines, fresh, *known)
    return Renaming(nodes, states)


def _meaning(line: Renamed) -> tuple[str | None, str, str, float, float]:
    return (
        line.node.text if line.node else None,
        line.old.text,
        line.new.text,
        line.scale.value if line.scale else 1.0,
        line.offset.value if line.offset else 0.0,
    )


def _fresh_lines(old: Sequence[Renamed], new: Sequence[Renamed]) -> set[Renamed]:
    """The lines that the old version does not have yet."""
    known = Counter(map(_meaning, old))
    fresh = set()
    for line in new:
        known[_meaning(line)] -= 1
        if known[_meaning(line)] < 0:
            fresh.add(line)
    return fresh


def _resolve(
    lines: Sequence[Renamed], fresh: set[Renamed], before: Collection[str], after: Collection[str]
) -> dict[str, Rename]:
    """A line that both versions have still applies if its first name has only now gone."""
    leaving: dict[str, list[Renamed]] = {}
    for line in lines:
        old, new = line.old.text, line.new.text
        if line in fresh or (old in before and old not in after and new not in before):
            leaving.setdefault(old, []).append(line)
    followed = {name: _follow(name, leaving, before, after) for name in leaving if name in before}
    renames = {name: each for name, each in followed.items() if each.name in after}
    while True:  # two nodes cannot end under one name
        taken = Counter(renames[name].name if name in renames else name for name in before)
        clear = {name: each for name, each in renames.items() if taken[each.name] == 1}
        if len(clear) == len(renames):
            return {name: each for name, each in clear.items() if each[:3] != (name, 1.0, 0.0)}
        renames = clear


def _follow(
    name: str, leaving: Mapping[str, list[Renamed]], before: Collection[str], after: Collection[str]
) -> Rename:
    """Against a release, several renames may have followed one another."""
    rename, used = Rename(name), set()
    while True:
        here = rename.name
        if here != name and here in before:  # those lines are about the old node of that name
            return rename
        lines = [line for line in leaving.get(here, ()) if line not in used]
        if here != name and here in after:
            lines = [line for line in lines if line.new.text == here]
        if not lines:
            return rename
        line = min(lines, key=lambda each: each.new.text != here)  # changes of units first
        used.add(line)
        rename = rename.then(line)


def _inverted(renames: Mapping[str, Rename]) -> dict[str, Rename]:
    return {
        each.name: Rename(name, 1 / each.scale, -each.offset / each.scale, each.span)
        for name, each in renames.items()
    }
