"""One answer from many members: that of the even mixture of their posteriors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from gbndsl.analysis.queries.evaluator import Evaluator
from gbndsl.compiler.functions import FUNCTIONS
from gbndsl.compiler.program import NOTHING_STATED, Question, Request
from gbndsl.core.arrays import Floats
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.core.mixtures import log_mean_exp
from gbndsl.core.names import counted
from gbndsl.model import Marginals, Result, Table


class _Poll:
    """The members that find the evidence possible, each with its own request, and their answers."""

    def __init__(self, members: Sequence[Evaluator], questions: Sequence[Question]) -> None:
        self.asked = [
            (member, each.request) for member, each in zip(members, questions, strict=True)
        ]
        self.members: list[tuple[Evaluator, Request]] = []
        self.results: list[Result] = []
        for member, question in zip(members, questions, strict=True):
            try:
                self.results.append(member.evaluate(question))
                self.members.append((member, question.request))
            except ImpossibleEvidence:
                if member is members[-1] and not self.members:
                    raise
        self.first = self.results[0]
        self.values: Floats = np.array([result.value or 0 for result in self.results], dtype=float)


def _ask(member: Evaluator, request: Request, function: str, *arguments: Any) -> Result | None:
    """Another question on the same evidence and scenario; None if that is impossible there."""
    try:
        return member.answer(request._replace(function=FUNCTIONS[function], arguments=arguments))
    except ImpossibleEvidence:
        return None


def pooled(members: Sequence[Evaluator], questions: Sequence[Question]) -> Result:
    """`questions` are one expression, compiled against each member."""
    request, assertion = questions[0].request, questions[0].assertion
    function = request.function.name
    if function not in _POOLS:
        raise GbnError(
            f"{function} has no combined answer over an ensemble",
            request.span._replace(end=request.span.start + len(function)),
            f"ask one of the members' files; an ensemble answers arcs, {', '.join(_POOLS)}",
        )
    poll = _Poll(members, questions)
    result = _POOLS[function](poll)
    silent = len(members) - len(poll.members)
    notes = [f"Combined over {counted(len(poll.members), 'member')}.", *result.notes]
    if silent:
        notes.append(f"Left out, as the evidence is impossible there: {counted(silent, 'member')}.")
    return result._replace(
        passed=assertion.holds(cast(float, result.value)) if assertion else None,
        facts={**result.facts, "members": len(poll.members)},
        notes=tuple(notes),
    )


def _spread(stack: Floats, **labels: Sequence[str]) -> dict[str, Table]:
    """`stack` has a row for each member, and a column for each number."""
    columns = {"lowest": stack.min(axis=0), "highest": stack.max(axis=0), "sd": stack.std(axis=0)}
    return {"disagreement": Table({**labels, **columns}, "how far the members disagree")}


def _number(poll: _Poll, value: float) -> Result:
    return poll.first._replace(value=float(value), tables=_spread(poll.values[:, None]), notes=())


def _log_evidence(poll: _Poll) -> Result:
    """A member that rules out the findings, but not what follows the bar, gives them 0."""
    poll.members = [
        (member, request)
        for member, request in poll.asked
        if request.evidence.is_empty
        or _ask(member, request._replace(given=NOTHING_STATED), "log_evidence", request.evidence)
    ]
    return _number(poll, np.logaddexp.reduce(poll.values) - math.log(len(poll.members)))


def _truth(poll: _Poll) -> Result:
    """Mixing does not keep independence, so this is only the members' majority."""
    share = float(poll.values.mean())
    note = f"The majority's answer: it holds in {share:.0%} of the members."
    first = poll.first
    return Result(first.expression, first.function, share > 0.5, span=first.span)._replace(
        facts={"share": share}, notes=(note,)
    )


def _posterior(poll: _Poll) -> Result:
    each = [cast(Marginals, result.nodes) for result in poll.results]
    means, variances, probabilities = (
        np.array([getattr(marginals, field) for marginals in each])
        for field in ("means", "variances", "probabilities")
    )
    model, nodes = each[0].model, each[0].nodes
    mixture = means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)
    rows = [(model.names[n], "mean") for n in nodes if not model.states_of(n)]
    rows += [(model.names[n], state) for n in nodes for state in model.states_of(n)]
    labels = {"node": [name for name, _ in rows], "of": [label for _, label in rows]}
    return poll.first._replace(
        nodes=Marginals(model, nodes, *mixture, probabilities.mean(axis=0)),
        tables=_spread(np.hstack([means, probabilities]), **labels),
    )


def _mixed_moments(results: Sequence[Any]) -> tuple[Floats, Floats, Floats]:
    """The members' means; and the mixture's mean and covariance."""
    means = np.array([result.facts["mean"] for result in results])
    gaps = means - means.mean(axis=0)
    within = np.mean([result.facts["covariance"] for result in results], axis=0)
    return means, means.mean(axis=0), within + gaps.T @ gaps / len(gaps)


def _second_moment(poll: _Poll) -> Result:
    joints = [_ask(*each, "joint", *dict.fromkeys(each[1].arguments)) for each in poll.members]
    matrix = _mixed_moments(joints)[2]
    value = matrix[0, -1]
    if poll.first.function == "correlation":
        value = np.clip(value / math.sqrt(matrix[0, 0]) / math.sqrt(matrix[-1, -1]), -1, 1)
    return _number(poll, math.sqrt(value) if poll.first.function == "sd" else value)


def _joint(poll: _Poll) -> Result:
    first = poll.first
    if "mean" not in first.facts:
        table, spread = _joint_table([cast(Table, result.rows) for result in poll.results])
        return first._replace(rows=Table({**table.columns, **spread}))
    means, mean, covariance = _mixed_moments(poll.results)
    names, keys = first.facts["order"], cast(Table, first.rows).columns
    tables = _spread(means, node=names)
    if first.tables:
        tables["table"] = _joint_table([result.tables["table"] for result in poll.results])[0]
    return first._replace(
        rows=Table(dict(zip(keys, [names, mean, *covariance], strict=True))),
        tables=tables,
        facts={"order": names, "mean": mean, "covariance": covariance},
        notes=("The columns after the mean are the covariance matrix of the mixture.",),
    )


def _joint_table(tables: Sequence[Table]) -> tuple[Table, dict[str, Floats]]:
    stack = np.array([table.columns["probability"] for table in tables])
    combined = Table({**tables[0].columns, "probability": stack.mean(axis=0)})
    return combined, {"sd among members": stack.std(axis=0)}


def _explanation(poll: _Poll) -> Result:
    """The best under the mixture of the members' own answers, which need not be the best of all."""
    answers = [result.assignment or {} for result in poll.results]
    candidates = list({tuple(answer.items()): answer for answer in answers}.values())
    logs = np.zeros((len(candidates), len(answers)))
    for row, candidate in zip(logs, candidates, strict=True):
        for at, (member, request) in enumerate(poll.members if candidate else ()):
            model, evidence = member.program.model, request.evidence
            found = {model.index[n]: model.state(model.index[n], s) for n, s in candidate.items()}
            both = evidence._replace(observed={**evidence.observed, **found})
            result = _ask(member, request, "log_evidence", both)
            row[at] = result.value if result else -np.inf
    totals = log_mean_exp(logs.T)
    best = int(totals.argmax())
    backers = counted(answers.count(candidates[best]), "member")
    return poll.first._replace(
        value=math.exp(totals[best]),
        assignment=candidates[best],
        tables=_spread(np.exp(logs[best, :, None])),
        facts={"log_probability": float(totals[best])},
        notes=(f"The most probable of the members' own answers; it is that of {backers}.",),
    )


_POOLS: dict[str, Callable[[_Poll], Result]] = {
    "posterior": _posterior,
    "joint": _joint,
    **dict.fromkeys(("P", "mean"), lambda poll: _number(poll, poll.values.mean())),
    **dict.fromkeys(("variance", "sd", "covariance", "correlation"), _second_moment),
    "log_evidence": _log_evidence,
    **dict.fromkeys(("map", "mpe"), _explanation),
    "independent": _truth,
}
