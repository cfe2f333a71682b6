"""The networks that a program's scenarios make, at any point of their grids."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import TypeAlias

from gbndsl.compiler.editing.network import EditedNetwork
from gbndsl.compiler.editing.steps import take_steps
from gbndsl.compiler.program import ArcChange, Axis, FaultyEdit, NumberEdit, Program, Scenario
from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference import inference_for
from gbndsl.model import Evidence, Model

Point: TypeAlias = Mapping[Axis, int]

_LONGEST_REPLAY = 16


class ScenarioNetworks:
    """Each scenario keeps the last network that it made, and the stages on the way to it."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._stages: dict[str, _Stages] = {}

    def at(self, scenario: Scenario, point: Point) -> Model:
        if scenario.name not in self._stages:
            self._start(scenario)
        return self._stages[scenario.name].at(point)

    def _start(self, scenario: Scenario) -> None:
        """Make the edits before the first axis, from the nearest base that has made its own."""
        lineage: list[Scenario] = []
        base: Scenario | None = scenario
        while base and (base.axes or base.name not in self._stages):
            lineage.append(base)
            base = None if base.extends is None else self._program.scenarios[base.extends]
        halfway = lineage[len(lineage) // 2]
        if len(lineage) > _LONGEST_REPLAY and not halfway.axes:
            self._start(
                halfway
            )  # so that asking for a long chain from its far end is not quadratic
            self._start(scenario)
            return
        runs: list[list[NumberEdit | ArcChange]] = [[]]
        for step in (step for each in reversed(lineage) for step in each.steps):
            if isinstance(step, FaultyEdit):
                raise GbnError(step.error.diagnostics)
            if isinstance(step, Axis):
                runs.append([])
            else:
                runs[-1].append(step)
        if base:
            network = self._stages[base.name].networks[0].fork()
        else:
            network = EditedNetwork(self._program, _Inference())
        take_steps(network, runs[0])
        network.snapshot()
        self._stages[scenario.name] = _Stages(scenario, network, runs[1:])


class _Stages:
    """`networks[k]` has the edits before axis k, and `runs[k]` are those that follow that axis."""

    def __init__(
        self, scenario: Scenario, first: EditedNetwork, runs: list[list[NumberEdit | ArcChange]]
    ) -> None:
        self.networks = [first]
        self._scenario, self._runs = scenario, runs
        self._positions: list[int] = []
        self._model: Model | None = None

    def at(self, point: Point) -> Model:
        """Edits before the first axis that moved are not made again."""
        axes, networks = self._scenario.axes, self.networks
        positions = [point[axis] for axis in axes]
        if self._model is not None and positions == self._positions:
            return self._model
        shared = 0
        while shared < len(networks) - 1 and positions[shared] == self._positions[shared]:
            shared += 1
        del networks[shared + 1 :]
        self._positions, self._model = positions, None
        for depth in range(shared, len(axes)):
            network = networks[-1].fork()
            take_steps(network, [axes[depth].at(positions[depth]), *self._runs[depth]])
            networks.append(network)
        self._model = networks[-1].finished(self._scenario)
        return self._model


class _Inference:
    """An `EditInference` by the engines."""

    def refit(self, model: Model, parents: Mapping[int, list[int]]) -> Model:
        return inference_for(model).refit(parents)

    def means(self, model: Model, nodes: Ints, evidence: Evidence) -> Floats:
        return inference_for(model).marginals(nodes, evidence).means


def points_of(axes: Sequence[Axis]) -> Iterator[Point]:
    """Every combination, the last axis moving fastest."""
    for positions in product(*(range(axis.count) for axis in axes)):
        yield dict(zip(axes, positions, strict=True))
