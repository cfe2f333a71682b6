"""The scenarios of a program: what each extends, and the network that it makes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import TypeAlias

import numpy as np

from gbndsl.analysis.scenarios.arcs import rewire
from gbndsl.analysis.scenarios.equations import change_equation
from gbndsl.analysis.scenarios.lookup import Lookup
from gbndsl.analysis.scenarios.steps import ArcChange, Axis, NumberEdit, Step, resolve_edit
from gbndsl.analysis.scenarios.workspace import Workspace
from gbndsl.core import limits
from gbndsl.core.diagnostics import Diagnostic, GbnError, Label, Mistakes, Span, read_all
from gbndsl.core.names import spell, spell_count
from gbndsl.model import Model
from gbndsl.syntax.statements import ArcEdit, Name, ScenarioBlock

Point: TypeAlias = Mapping[Axis, int]

_LONGEST_REPLAY = 16


class Scenario:
    """A scenario's edits after those that it inherits. With `axes` it is a grid of networks."""

    def __init__(self, library: Scenarios, block: ScenarioBlock) -> None:
        self.name = block.name.text
        self._library = library
        self._block = block
        base = library.get(block.extends) if block.extends else None
        self._base = base
        own = read_all(lambda edit: resolve_edit(library.lookup, edit), block.edits)
        self._own: list[Step] = own
        self.axes: tuple[Axis, ...] = (
            *(base.axes if base else ()),
            *(step for step in own if isinstance(step, Axis)),
        )
        require_grid_size(self.axes, block.name.span)
        self._runs: list[list[NumberEdit | ArcChange]] = []
        self._stages: list[Workspace] = []
        self._positions: list[int] = []
        self._model: Model | None = None

    def at(self, point: Point) -> Model:
        """The network at a point. Edits before the first axis that moved are not made again."""
        positions = [point[axis] for axis in self.axes]
        if self._model is not None and positions == self._positions:
            return self._model
        if not self._stages:
            self._start()
        shared = 0
        while shared < len(self._stages) - 1 and positions[shared] == self._positions[shared]:
            shared += 1
        del self._stages[shared + 1 :]
        self._positions, self._model = positions, None
        for depth in range(shared, len(self.axes)):
            workspace = self._stages[-1].fork()
            take_steps(workspace, [self.axes[depth].at(positions[depth]), *self._runs[depth]])
            self._stages.append(workspace)
        self._stages[-1].require_valid()
        self._model = self._with_finite_means(self._stages[-1].snapshot())
        return self._model

    def _with_finite_means(self, model: Model) -> Model:
        if not model.discrete and not np.isfinite(model.gaussian.means).all():
            order = model.dag.order
            first = model.names[order[np.argmin(np.isfinite(model.gaussian.means[order]))]]
            problem = f"the mean of {spell(first)} overflows in scenario {spell(self.name)}"
            raise GbnError(problem, self._block.name.span, "use larger units or smaller edits")
        return model

    def _start(self) -> None:
        """Make the edits before the first axis, from the nearest scenario that has made its own."""
        lineage: list[Scenario] = []
        scenario: Scenario | None = self
        while scenario and (scenario.axes or not scenario._stages):
            lineage.append(scenario)
            scenario = scenario._base
        halfway = lineage[len(lineage) // 2]
        if len(lineage) > _LONGEST_REPLAY and not halfway.axes:
            halfway._start()  # so that asking for a long chain from its far end is not quadratic
            self._start()
            return
        runs: list[list[NumberEdit | ArcChange]] = [[]]
        for step in (step for each in reversed(lineage) for step in each._own):
            if isinstance(step, Axis):
                runs.append([])
            else:
                runs[-1].append(step)
        workspace = scenario._stages[0].fork() if scenario else Workspace(self._library.lookup)
        take_steps(workspace, runs[0])
        workspace.snapshot()
        self._runs, self._stages = runs[1:], [workspace]


class Scenarios:
    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup
        self._blocks = lookup.program.scenarios
        self._scenarios: dict[str, Scenario] = {}
        self._failures: dict[str, GbnError] = {}

    def get(self, name: Name) -> Scenario:
        if name.text not in self._blocks:
            raise self.lookup.unknown(name, "scenario")
        if name.text not in self._scenarios and name.text not in self._failures:
            self._resolve(name.text)
        if name.text in self._failures:
            raise GbnError(self._failures[name.text].diagnostics)
        return self._scenarios[name.text]

    def _resolve(self, name: str) -> None:
        """Oldest first, so that each scenario finds its base ready and nothing recurses."""
        lineage: dict[str, ScenarioBlock] = {}
        while name in self._blocks and name not in self._scenarios and name not in self._failures:
            if name in lineage:
                ring = list(lineage.values())[list(lineage).index(name) :]
                self._failures.update(dict.fromkeys(lineage, _extends_itself(ring)))
                return
            block = lineage[name] = self._blocks[name]
            if not block.extends:
                break
            name = block.extends.text
        for name, block in reversed(lineage.items()):
            try:
                self._scenarios[name] = Scenario(self, block)
            except GbnError as error:
                self._failures[name] = error

    def rehearse(self, mistakes: Mistakes) -> dict[str, Diagnostic]:
        """Find the mistakes of every scenario, inferring nothing. A grid is tried at both ends.

        Returns the first mistake in the edits of each scenario that has one.
        """
        first_mistakes: dict[str, Diagnostic] = {}
        heirs: dict[str | None, list[ScenarioBlock]] = {}
        for block in self._blocks.values():
            with mistakes:
                self.get(block.name)
            heirs.setdefault(block.extends.text if block.extends else None, []).append(block)
        start = [Workspace(self.lookup, rehearsal=True)]
        waiting = [(block, start) for block in heirs.pop(None, [])]
        while waiting:
            block, ends = waiting.pop()
            own = Mistakes()
            steps = self._steps(block, own)
            if len(ends) == 1 and any(isinstance(step, Axis) for step in steps):
                ends = ends * 2
            ends = [workspace.fork() for workspace in ends]
            for is_high, workspace in enumerate(ends):
                _rehearse(workspace, steps, bool(is_high), own)
            if own.found:
                first_mistakes[block.name.text] = next(iter(own.found))
                mistakes.add(GbnError(own.found))
            waiting += [(heir, ends) for heir in heirs.pop(block.name.text, [])]
        for orphans in heirs.values():
            for block in orphans:
                self._steps(block, mistakes)
        return first_mistakes

    def _steps(self, block: ScenarioBlock, mistakes: Mistakes) -> Sequence[Step | set[int]]:
        """In place of an arc edit with a mistake stand the nodes that it names."""
        if scenario := self._scenarios.get(block.name.text):
            return scenario._own
        index = self.lookup.model.index
        steps: list[Step | set[int]] = []
        for edit in block.edits:
            resolved = mistakes.each(lambda edit: resolve_edit(self.lookup, edit), [edit])
            steps += resolved
            if not resolved and isinstance(edit, ArcEdit):
                steps.append({index.get(end.text, -1) for end in (edit.parent, edit.child)})
        return steps


def _rehearse(
    workspace: Workspace, steps: Iterable[Step | set[int]], is_high: bool, mistakes: Mistakes
) -> None:
    for step in steps:
        with mistakes:
            if isinstance(step, set):
                workspace.uncertain |= step
            elif isinstance(step, Axis):
                take_steps(workspace, [step.at(step.count - 1 if step.rises == is_high else 0)])
            else:
                take_steps(workspace, [step])
    with mistakes:
        workspace.require_valid()


def take_steps(workspace: Workspace, steps: Iterable[NumberEdit | ArcChange]) -> None:
    with np.errstate(all="ignore"):  # each edit looks at what it made
        for step in steps:
            try:
                if isinstance(step, ArcChange):
                    rewire(workspace, step)
                elif step.kind in ("P", "link"):
                    from gbndsl.analysis.scenarios.tables import change_row

                    change_row(workspace, step)
                else:
                    change_equation(workspace, step)
            except GbnError as error:
                raise error.at(step.span) from None


def require_grid_size(axes: Sequence[Axis], span: Span) -> None:
    points = math.prod(axis.count for axis in axes)
    if points > limits.GRID_POINTS:
        size = spell_count(points)
        problem = f"this grid has {size} points; the limit is {limits.GRID_POINTS:,}"
        raise GbnError(problem, span, "take fewer steps, or vary fewer parameters at once")


def points_of(axes: Sequence[Axis]) -> Iterator[Point]:
    """Every combination, the last axis moving fastest."""
    for positions in product(*(range(axis.count) for axis in axes)):
        yield dict(zip(axes, positions, strict=True))


def _extends_itself(ring: list[ScenarioBlock]) -> GbnError:
    names = [spell(block.name.text) for block in ring[:20]] + ["..."] * (len(ring) > 20)
    first, *others = (block.extends.span for block in ring[:20] if block.extends)
    problem = Diagnostic(
        f"scenario {names[0]} extends itself: {' extends '.join([*names, names[0]])}",
        first,
        "drop one `extends`",
        tuple(Label(span, "the chain continues here") for span in others),
    )
    return GbnError([problem])
