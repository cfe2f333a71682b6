"""The fingerprint of a change, and which `accept` lines count for it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.analysis.gate.selection import ModelIndex, Selection
from gbndsl.analysis.gate.versions import added_lines, renaming_between
from gbndsl.compiler.imports import File, FileCache, is_gbn
from gbndsl.compiler.loader import accepts_in, is_about_versions, network_files
from gbndsl.compiler.program import AcceptLine, Program
from gbndsl.core.arrays import AnyArray, alike, stacked
from gbndsl.core.diagnostics import GbnError
from gbndsl.model import Model
from gbndsl.model.alignment import with_states
from gbndsl.model.discrete import DiscreteBlock, NoisyMax, When
from gbndsl.model.equivalence import normal_form
from gbndsl.model.network import in_order

if TYPE_CHECKING:
    from gbndsl.model.formulas import Leaf

_DIGITS = 12


def fingerprint(old: Model | Sequence[bytes], new: Model | None) -> str:
    """`old` is the content of its files if it does not compile; `new` is None if deleted."""
    if isinstance(old, Model):
        before = _digest(_declared(old))
    else:
        before = _digest(content.replace(b"\r\n", b"\n") for content in old)
    after = b"" if new is None else _digest(_declared(new))
    return _digest([before, after]).hex()[:_DIGITS]


def same_network(old: Program, new: Program) -> bool:
    """Whether the two declare the same numbers, and no `renamed` line sets them apart."""
    renaming = renaming_between(old, new)
    if renaming.nodes or any(renaming.states.values()):
        return False
    return _digest(_declared(old.model)) == _digest(_declared(new.model))


def _digest(pieces: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(len(piece).to_bytes(8, "little"))
        digest.update(piece)
    return digest.digest()


def _declared(model: Model) -> Iterator[bytes]:
    """Only numbers as declared, since derived ones may round differently; in no declared order."""
    if model.is_general:  # a network without them keeps its fingerprint
        yield from _general_parts(model)
        model = Model(model.names, model.discrete, model.gaussian, model.switches)
    own = model.discrete
    ordered = {each: tuple(sorted(each)) for each in set(own.states)}
    states = dict(zip(own.names, map(ordered.__getitem__, own.states), strict=True))
    model = in_order(with_states(model, states), sorted(model.names))
    discrete, gaussian, switches = model.discrete, model.gaussian, model.switches
    yield json.dumps([discrete.names, discrete.states, gaussian.names]).encode()
    dag = gaussian.dag
    arcs = np.lexsort((dag.parents, dag.children))
    plain = np.ones(len(gaussian), dtype=np.bool_)
    plain[list(switches)] = False
    yield from map(_bytes, (dag.starts, dag.parents[arcs], gaussian.by_mean, gaussian.by_sd))
    yield _bytes(gaussian.coefficients[arcs][plain[dag.children]])
    yield from map(_bytes, (gaussian.locations[plain], gaussian.spreads[plain]))
    for node, switch in sorted(switches.items()):
        axes = np.argsort(switch.parents).tolist()
        coefficients = switch.coefficients[..., np.argsort(dag.parents_of(node))]
        yield _bytes(np.array([node, *sorted(switch.parents)]))
        yield _bytes(coefficients.transpose([*axes, len(axes)]))
        yield from (_bytes(part.transpose(axes)) for part in (switch.intercepts, switch.spreads))
    starts, arcs = discrete.dag.starts, np.lexsort((discrete.dag.parents, discrete.dag.children))
    parents, places = _bytes(discrete.dag.parents[arcs]), starts[discrete.dag.children]
    order, bounds = (arcs - places).tolist(), list(pairwise(starts.tolist()))
    orders = [tuple(order[start:end]) for start, end in bounds]
    tables = _table_bytes(discrete, orders)
    for node, conditional in enumerate(discrete.conditionals):
        yield parents[8 * bounds[node][0] : 8 * bounds[node][1]]
        if isinstance(conditional, When):
            form = normal_form(model, int(model.discrete_nodes[node]))
            yield json.dumps([conditional.true, conditional.false, form]).encode()
        elif isinstance(conditional, NoisyMax):
            yield from (_bytes(conditional.links[axis]) for axis in orders[node])
            yield from map(_bytes, (conditional.leak, np.array(conditional.ranking)))
        else:
            yield tables[node]
    if gaussian.definitions.any():  # a network without them keeps its fingerprint
        yield _bytes(gaussian.definitions)


def _table_bytes(block: DiscreteBlock, orders: Sequence[tuple[int, ...]]) -> dict[int, bytes]:
    """Each plain table, with the axes of its parents in this order."""
    nodes = [node for node, each in enumerate(block.conditionals) if type(each) is np.ndarray]
    tables = list(map(block.table, nodes))
    found: dict[int, bytes] = {}
    for group in alike(tables, map(orders.__getitem__, nodes)):
        stack = stacked([tables[at] for at in group])
        axes = [axis + 1 for axis in orders[nodes[group[0]]]]
        data, size = _bytes(stack.transpose([0, *axes, len(axes) + 1])), stack[0].nbytes
        found |= {nodes[at]: data[size * k : size * (k + 1)] for k, at in enumerate(group)}
    return found


def _general_parts(model: Model) -> Iterator[bytes]:
    from gbndsl.model.formulas import InState
    from gbndsl.model.general import pairs_of

    def sorted_state(leaf: Leaf) -> Leaf:
        if not isinstance(leaf, InState):
            return leaf
        states = model.states_of(model.index[leaf.node])
        return leaf._replace(state=sorted(states).index(states[leaf.state]))

    names = model.names
    for node in sorted(model.general, key=names.__getitem__):
        signature = model.general[node].with_leaves(sorted_state).signature()
        yield json.dumps([names[node], model.states_of(node), signature]).encode()
    pairs = pairs_of(model.correlations).items()
    values = [(sorted(names[x] for x in pair), each.value) for pair, each in pairs if each.value]
    yield json.dumps(sorted(values)).encode()


def _bytes(values: AnyArray) -> bytes:
    return bytes((values + 0.0).astype("<f8").tobytes())  # adding 0 turns -0 into 0


class Waivers:
    """The lines that a branch adds. One that only moves from file to file is not added."""

    def __init__(self, selection: Selection, programs: Iterable[Program]) -> None:
        self._selection = selection
        self._programs = list(programs)

    def for_model(self, program: Program) -> list[AcceptLine]:
        """Those that it holds or imports, and those of the files that import it or its network.

        A file in another tool's format can hold none, so one that stands alone counts for it too.
        """
        if not self._added:
            return []
        identity = self._selection.new.identity(program.path)
        lines = [*self._placed.get(identity, ()), *self._placed.get(network_files(program), ())]
        return lines if is_gbn(program.path) else lines + self._standing_alone

    def for_deletions(self) -> list[AcceptLine]:
        """A deleted file can hold none, so any counts."""
        return [line for lines in self._added.values() for line in lines]

    @cached_property
    def _placed(self) -> dict[str | frozenset[str], list[AcceptLine]]:
        placed: dict[str | frozenset[str], list[AcceptLine]] = {}
        for program in self._programs:
            files = list(map(self._selection.new.identity, program.dependencies))
            if lines := [line for file in files for line in self._added.get(file, ())]:
                placed.setdefault(network_files(program), []).extend(lines)
                for file in files:
                    placed.setdefault(file, []).extend(lines)
        return placed

    @cached_property
    def _standing_alone(self) -> list[AcceptLine]:
        return [
            line
            for identity, lines in self._added.items()
            if is_about_versions(self._new[identity].statements)
            for line in lines
        ]

    @cached_property
    def _new(self) -> dict[str, File]:
        return dict(self._files(self._selection.new))

    @cached_property
    def _added(self) -> dict[str, list[AcceptLine]]:
        """By the identity of the file that has them."""
        old = {name: accepts_in(each) for name, each in self._files(self._selection.old)}
        new = {name: accepts_in(each) for name, each in self._new.items()}
        put_in = {name: added_lines(old.get(name, ()), lines) for name, lines in new.items()}
        taken_out = [line for name in old for line in added_lines(new.get(name, ()), old[name])]
        fresh = set(added_lines(taken_out, (line for each in put_in.values() for line in each)))
        added = {name: [line for line in each if line in fresh] for name, each in put_in.items()}
        return {name: lines for name, lines in added.items() if lines}

    def _files(self, index: ModelIndex) -> Iterator[tuple[str, File]]:
        cache = FileCache(index)
        paths = {path for model in self._selection.models for path in index.reads(model)}
        for path in sorted(paths):
            if index.mentions(path, b"accept"):
                try:
                    file = cache.open(path)
                except GbnError:
                    continue
                yield file.identity, file
