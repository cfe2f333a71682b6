"""Taking a scenario's steps, and the dry run that finds their mistakes without inference."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gbndsl.compiler.editing.arcs import rewire
from gbndsl.compiler.editing.equations import change_equation
from gbndsl.compiler.editing.network import EditedNetwork
from gbndsl.compiler.editing.tables import change_row
from gbndsl.compiler.program import ArcChange, Axis, FaultyEdit, NumberEdit, Program, Scenario
from gbndsl.core.diagnostics import Diagnostic, ErrorCollector, GbnError


def take_steps(network: EditedNetwork, steps: Iterable[NumberEdit | ArcChange]) -> None:
    with np.errstate(all="ignore"):  # each edit looks at what it made
        for step in steps:
            try:
                if isinstance(step, ArcChange):
                    rewire(network, step)
                elif step.kind in ("P", "link"):
                    change_row(network, step)
                else:
                    change_equation(network, step)
            except GbnError as error:
                raise error.at(step.span) from None


def dry_run(program: Program) -> dict[str, list[Diagnostic]]:
    """The mistakes in each scenario's edits. A grid is tried at its low end and at its high end."""
    found: dict[str, list[Diagnostic]] = {}
    heirs: dict[str | None, list[Scenario]] = {}
    for scenario in program.scenarios.values():
        heirs.setdefault(scenario.extends, []).append(scenario)
        faulty = (step for step in scenario.steps if isinstance(step, FaultyEdit))
        found[scenario.name] = [each for step in faulty for each in step.error.diagnostics]
    start = [EditedNetwork(program)]
    waiting = [(scenario, start) for scenario in heirs.pop(None, [])]
    while waiting:
        scenario, ends = waiting.pop()
        if len(ends) == 1 and scenario.axes:
            ends = ends * 2
        ends = [network.fork() for network in ends]
        for is_high, network in enumerate(ends):
            found[scenario.name] += _try_steps(network, scenario, bool(is_high))
        waiting += [(heir, ends) for heir in heirs.pop(scenario.name, [])]
    return found


def _try_steps(network: EditedNetwork, scenario: Scenario, is_high: bool) -> Iterable[Diagnostic]:
    mistakes = ErrorCollector()
    for step in scenario.steps:
        with mistakes:
            if isinstance(step, FaultyEdit):
                network.uncertain |= step.rewires
            elif isinstance(step, Axis):
                take_steps(network, [step.at(step.count - 1 if step.rises == is_high else 0)])
            else:
                take_steps(network, [step])
    with mistakes:
        network.require_valid()
    return mistakes.found
