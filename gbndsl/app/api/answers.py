"""Results as the Python API hands them out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

from gbndsl.app.api.labels import ByNode, LabelledMarginals
from gbndsl.core.diagnostics import Diagnostic, GbnError
from gbndsl.core.pickling import Uncached
from gbndsl.model import Marginals, Result, Table
from gbndsl.model.results import Distribution, Outcome
from gbndsl.report.blocks import Block, main_table, outcome_blocks, render_text, result_blocks
from gbndsl.report.structured import outcome_record, plain, result_record

if TYPE_CHECKING:
    import pandas
    import polars

    from gbndsl.analysis.queries.divergence import NetworkKl

FrameLibrary = Literal["polars", "pandas"]


class Shown(Uncached):
    """Prints as the command does, and shows as tables in a notebook."""

    def _blocks(self) -> Iterator[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return render_text(self._blocks())

    def _repr_html_(self) -> str:
        from gbndsl.report.html import render_fragment

        return render_fragment(self._blocks())


class Answer(Shown):
    """The answer to one query or assertion. Parts that it does not have are None."""

    def __init__(self, result: Result) -> None:
        self.result = result

    @property
    def expression(self) -> str:
        return self.result.expression

    @property
    def value(self) -> float | bool | None:
        return self.result.value

    @property
    def passed(self) -> bool | None:
        return self.result.passed

    @property
    def draws(self) -> int | None:
        """None unless the answer is sampled."""
        return self.result.draws

    @property
    def error(self) -> float | None:
        """The half-width of a 99.9% interval; for a table, the widest."""
        return self.result.error

    @cached_property
    def errors(self) -> LabelledMarginals | None:
        """The error of each number in `nodes`, if any is sampled."""
        errors = self.result.nodes.errors if self.result.nodes else None
        return None if errors is None else LabelledMarginals(errors)

    @cached_property
    def nodes(self) -> LabelledMarginals | None:
        return None if self.result.nodes is None else LabelledMarginals(self.result.nodes)

    @cached_property
    def by_node(self) -> Mapping[Any, float] | None:
        return None if self.result.by_node is None else ByNode(self.result.by_node)

    @cached_property
    def assignment(self) -> Mapping[Any, str] | None:
        return None if self.result.assignment is None else ByNode(self.result.assignment)

    @property
    def rows(self) -> Table | None:
        return self.result.rows

    @property
    def tables(self) -> Mapping[str, Table]:
        return self.result.tables

    @property
    def notes(self) -> tuple[str, ...]:
        return self.result.notes

    def __bool__(self) -> bool:
        """So that `assert spec.query("kl(s) < 1")` fails when the assertion does."""
        verdict = self.value if self.passed is None else self.passed
        if not isinstance(verdict, bool):
            raise TypeError(f"{self.expression} is neither true nor false; compare its .value")
        return verdict

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints for this result."""
        return dict(plain(result_record(self.result)))

    @overload
    def to_frame(self, library: Literal["polars"] = "polars") -> polars.DataFrame: ...

    @overload
    def to_frame(self, library: Literal["pandas"]) -> pandas.DataFrame: ...

    def to_frame(self, library: FrameLibrary = "polars") -> Any:
        return self._frame(library)

    def _frame(self, library: FrameLibrary) -> Any:
        return frame_of(main_table(self.result), library)

    def _repr_html_(self) -> str:
        from gbndsl.report.html import render_result

        return str(render_result(self.result))

    def _blocks(self) -> Iterator[Block]:
        return result_blocks(self.result)


class KlAnswer(Answer):
    """A KL whose notes and tables are made when they are first wanted."""

    def __init__(self, found: NetworkKl) -> None:
        self._found = found

    @cached_property
    def result(self) -> Result:  # type: ignore[override]
        return self._found.explained()

    @property
    def value(self) -> float:
        return self._found.value

    @cached_property
    def by_node(self) -> Mapping[Any, float] | None:
        shares = self._found.bare().by_node
        return None if shares is None else ByNode(shares)


class Posterior(Answer, Mapping[Any, Distribution]):
    """Maps each node to its mean and variance, or to the probability of each of its states."""

    def __init__(self, marginals: Marginals) -> None:
        self._plain = marginals
        self._marginals = LabelledMarginals(marginals)

    @cached_property
    def result(self) -> Result:  # type: ignore[override]
        """Made on demand, since most callers only look up a node."""
        return Result("posterior", "posterior").with_nodes(self._plain)

    def __getitem__(self, node: Any) -> Distribution:
        return self._marginals[node]

    def __iter__(self) -> Iterator[str]:
        return iter(self._marginals)

    def __len__(self) -> int:
        return len(self._marginals)

    def __bool__(self) -> bool:
        return len(self) > 0


class Answers(Shown, Sequence[Answer]):
    """The answers of one run, in the order asked."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self._answers = list(map(Answer, outcome.results))

    @property
    def passed(self) -> bool:
        return self.outcome.passed

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return self.outcome.diagnostics

    @overload
    def __getitem__(self, position: int) -> Answer: ...

    @overload
    def __getitem__(self, position: slice) -> list[Answer]: ...

    def __getitem__(self, position: int | slice) -> Answer | list[Answer]:
        return self._answers[position]

    def __len__(self) -> int:
        return len(self._answers)

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return dict(plain(outcome_record(self.outcome)))

    def _blocks(self) -> Iterator[Block]:
        return outcome_blocks(self.outcome)


def frame_of(table: Table, library: FrameLibrary = "polars") -> Any:
    if library == "pandas":
        import pandas

        return pandas.DataFrame(table.as_lists())
    import polars

    return polars.DataFrame(table.as_lists(), strict=False)


def answers_of(outcome: Outcome) -> Answers:
    """In Python, what could not be evaluated is an exception."""
    if outcome.exit_status == 2:
        raise GbnError(outcome.diagnostics)
    return Answers(outcome)
