"""Random rows from a network."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

import numpy as np

from gbndsl.app.api.answers import FrameLibrary
from gbndsl.app.api.labels import evidence_of, spelt
from gbndsl.app.api.networks import (
    Given,
    ModelSource,
    Progress,
    Spec,
    evidence_texts,
    model_under,
    no_progress,
    spec_of,
)
from gbndsl.compiler.checker import compile_evidence
from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.writing import require_apart
from gbndsl.inference import rows_for
from gbndsl.io.tables.sheet import Coded
from gbndsl.io.tables.writer import (
    Columns,
    FrameLayout,
    StateType,
    TableTarget,
    collect,
    plain_values,
    write_batches,
)
from gbndsl.model import Evidence, Model

if TYPE_CHECKING:
    import pandas
    import polars

_BATCH_CELLS = 2**22
_FEWEST_ROWS, _MOST_ROWS = 16, 2**16


class _Options(TypedDict, total=False):
    seed: int | None
    evidence: Given
    do: Given
    scenario: str | None
    progress: Progress


@overload
def sample(
    source: ModelSource,
    n: int,
    *,
    out: None = None,
    library: Literal["polars"] = "polars",
    **options: Unpack[_Options],
) -> polars.DataFrame: ...


@overload
def sample(
    source: ModelSource,
    n: int,
    *,
    out: None = None,
    library: Literal["pandas"],
    **options: Unpack[_Options],
) -> pandas.DataFrame: ...


@overload
def sample(
    source: ModelSource,
    n: int,
    *,
    out: TableTarget,
    library: FrameLibrary = "polars",
    **options: Unpack[_Options],
) -> None: ...


def sample(
    source: ModelSource,
    n: int,
    *,
    seed: int | None = None,
    evidence: Given = None,
    do: Given = None,
    scenario: str | None = None,
    out: TableTarget | None = None,
    library: FrameLibrary = "polars",
    progress: Progress = no_progress,
) -> Any:
    """`n` exact, independent draws of every node, as a data frame, or streamed to `out`.

    `evidence` and `do` are mappings from nodes to values, or text as after a query's `|`, such
    as "worn" or "X1 = 2". A seed gives the same rows here and on the command line.
    """
    count = _whole(n, "the number of rows")
    generator = np.random.Generator(np.random.SFC64(None if seed is None else _whole(seed, "seed")))
    spec = spec_of(source)
    model = model_under(spec, scenario)
    batches = _batches(model, count, _evidence(spec, evidence, do), generator, progress)
    if out is None:
        limits.require_memory(8 * count * len(model), f"holding {count:,} rows")
        return collect(batches, library, FrameLayout(_types(model), {}))
    require_apart(out, *spec.program.dependencies)
    write_batches(batches, out)
    return None


def _types(model: Model) -> dict[str, StateType]:
    return {
        name: StateType(plain_values(states, any_case=False))
        for node, name in enumerate(model.names)
        if (states := model.states_of(node))
    }


def _batches(
    model: Model, count: int, evidence: Evidence, generator: np.random.Generator, progress: Progress
) -> Iterator[Columns]:
    engine = rows_for(model)
    step = min(max(_BATCH_CELLS // len(model), _FEWEST_ROWS), _MOST_ROWS)
    for start in range(0, max(count, 1), step):
        data = engine.sample(min(step, count - start), evidence, generator)
        yield {
            name: Coded(states, column, declared=True) if states else column
            for name, states, column in zip(*data, strict=True)
        }
        progress(start + data.row_count, count)


def _whole(number: Any, subject: str) -> int:
    whole = number.is_integer() if isinstance(number, float) else hasattr(number, "__index__")
    if not whole or number < 0:
        raise GbnError(f"{subject} is {number!r}", hint="give a whole number, from 0 up")
    return int(number) if isinstance(number, float) else operator.index(number)


def _evidence(spec: Spec, observed: Given, forced: Given) -> Evidence:
    model = spec.program.model
    observed, forced = spelt(model, observed) or {}, spelt(model, forced) or {}
    if isinstance(observed, Mapping) and isinstance(forced, Mapping):
        return evidence_of(model, observed, forced)
    return compile_evidence(spec.program, evidence_texts(observed), evidence_texts(forced)).evidence
