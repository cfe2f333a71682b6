"""A whole network as a picture knows it, or two versions of one laid over each other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.gate.records import Change
from gbndsl.gate.rounding import same
from gbndsl.graph import Dag
from gbndsl.graph.matching import matching_arcs
from gbndsl.model import Model
from gbndsl.model.parts import Parts
from gbndsl.report.verdict import describe

EDITS = ("", "changed", "added", "removed", "reversed", "varied")
UNEDITED, CHANGED, ADDED, REMOVED, REVERSED, VARIED = range(len(EDITS))
_CHANGES_TOLD = 4
_NUMBERS = {"mean", "intercept", "variance", "sd", "coefficient", "table", "table row", "link"}


class Remark(NamedTuple):
    """What is said of a node: a `role` that colours it, a line under its name, and a tooltip."""

    role: str = ""
    detail: str = ""
    hint: str = ""


class Sketch(NamedTuple):
    """`dag` may have cycles, since it holds the arcs of both versions.

    For each arc, `coefficients` and `former` hold the least and greatest over the states of any
    discrete parents, and NaN for an arc from a discrete node. `costs` is the KL of removing it
    from the first version, and NaN where that is not known.
    """

    names: tuple[str, ...]
    cardinalities: Ints
    dag: Dag
    coefficients: Floats
    former: Floats
    edits: Ints
    costs: Floats
    remarks: Mapping[int, Remark] = MappingProxyType({})

    @property
    def edited_nodes(self) -> list[int]:
        """Those with a remark, then the ends of edited arcs."""
        arcs = np.flatnonzero(self.edits)
        ends = np.column_stack([self.dag.children[arcs], self.dag.parents[arcs]])
        return [*self.remarks, *ends.ravel().tolist()]


def sketch_of(model: Model, costs: Floats | None) -> Sketch:
    count, coefficients = model.dag.arc_count, _coefficients(model)
    costs = np.full(count, np.nan) if costs is None else costs
    edits = np.full(count, UNEDITED)
    return Sketch(
        model.names, model.cardinalities, model.dag, coefficients, coefficients, edits, costs
    )


def overlaid(old: Sketch, after: Model, changes: Iterable[Change]) -> Sketch:
    """The nodes of `after` keep their indices, and those that it lacks follow."""
    new = sketch_of(after, None)
    index = dict(after.index)
    now = np.array([index.setdefault(name, len(index)) for name in old.names], dtype=np.int64)
    parents, children = now[old.dag.parents], now[old.dag.children]
    kept = matching_arcs(new.dag.parents, new.dag.children, parents, children)
    turned = matching_arcs(new.dag.children, new.dag.parents, parents, children)
    source = np.maximum(kept, turned)
    gone = np.setdiff1d(np.arange(old.dag.arc_count), source)
    former = np.append(old.coefficients, [[np.nan, np.nan]], axis=0)[source]
    differs = ~same(former, new.coefficients).all(axis=1) & ~np.isnan(former[:, 0])
    edits = np.select([turned >= 0, kept < 0, differs], [REVERSED, ADDED, CHANGED], UNEDITED)
    dag, origin = Dag.from_arcs(
        len(index),
        np.append(new.dag.parents, parents[gone]),
        np.append(new.dag.children, children[gone]),
    )
    return Sketch(
        tuple(index),
        np.append(new.cardinalities, old.cardinalities[now >= len(after)]),
        dag,
        np.concatenate([new.coefficients, old.coefficients[gone]])[origin],
        np.concatenate([former, old.coefficients[gone]])[origin],
        np.append(edits, np.full(len(gone), REMOVED))[origin],
        np.append(np.append(old.costs, np.nan)[source], old.costs[gone])[origin],
        _remarks(after, index, changes),
    )


def _remarks(
    after: Model, index: Mapping[str, int], changes: Iterable[Change]
) -> dict[int, Remark]:
    """A change that an arc shows in full does not mark its node as well."""
    by_node: dict[int, list[Change]] = {}
    for change in changes:
        if change.node in index:  # a removed node goes by its old name, which may be renamed
            by_node.setdefault(index[change.node], []).append(change)
    remarks = {}
    for node, own in by_node.items():
        kinds = dict.fromkeys(each.kind for each in own if not each.kind.startswith("arc "))
        if "coefficient" in kinds and not len(after.discrete_parents(node)):
            del kinds["coefficient"]
        words = [kind.removeprefix("node ").removesuffix(" row") for kind in kinds]
        role = "added" if words == ["added"] else "changed" if words else ""
        detail = "new " * (role == "changed" and kinds.keys() <= _NUMBERS) + ", ".join(words)
        hint = "\n".join(map(describe, own[:_CHANGES_TOLD]))
        remarks[node] = Remark(role, detail, hint)
    return remarks | dict.fromkeys(range(len(after), len(index)), Remark("removed", "removed"))


def _coefficients(model: Model) -> Floats:
    _, gaussian, switches = Parts.of(model)
    own = np.repeat(gaussian.coefficients[:, None], 2, axis=1)
    for node, switch in switches.items():
        rows = tuple(range(switch.coefficients.ndim - 1))
        ends = switch.coefficients.min(axis=rows), switch.coefficients.max(axis=rows)
        own[gaussian.dag.arcs_into(node)] = np.column_stack(ends)
    ranges = np.full((model.dag.arc_count, 2), np.nan)
    ranges[model.cardinalities[model.dag.parents] == 0] = own
    return ranges
