"""The name of one change, for `accept`. It is the same on every machine."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gbndsl.arrays import AnyArray
from gbndsl.model import Model
from gbndsl.model.discrete import NoisyMax
from gbndsl.model.parts import Parts, in_order
from gbndsl.model.states import with_states

_DIGITS = 12


def fingerprint(old: Model | Sequence[bytes], new: Model | None) -> str:
    """`old` is the content of its files if it does not compile; `new` is None if deleted."""
    if isinstance(old, Model):
        before = _digest(_declared(old))
    else:
        before = _digest(content.replace(b"\r\n", b"\n") for content in old)
    after = b"" if new is None else _digest(_declared(new))
    return _digest([before, after]).hex()[:_DIGITS]


def _digest(pieces: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(len(piece).to_bytes(8, "little"))
        digest.update(piece)
    return digest.digest()


def _declared(model: Model) -> Iterator[bytes]:
    """Only numbers as declared, since derived ones may round differently; in no declared order."""
    own = Parts.of(model).discrete
    states = {name: tuple(sorted(each)) for name, each in zip(own.names, own.states, strict=True)}
    discrete, gaussian, switches = Parts.of(
        in_order(with_states(model, states), sorted(model.names))
    )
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
    for node, conditional in enumerate(discrete.conditionals):
        parents = discrete.dag.parents_of(node)
        axes = np.argsort(parents).tolist()
        yield _bytes(parents[axes])
        if isinstance(conditional, NoisyMax):
            yield from (_bytes(conditional.links[axis]) for axis in axes)
            yield from map(_bytes, (conditional.leak, np.array(conditional.ranking)))
        else:
            yield _bytes(conditional.transpose([*axes, len(axes)]))


def _bytes(values: AnyArray) -> bytes:
    return bytes((values + 0.0).astype("<f8").tobytes())  # adding 0 turns -0 into 0
