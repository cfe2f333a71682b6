"""`when` nodes: an event as written becomes a part of the draft, and then a conditional."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gbndsl.compiler.lowering.mistakes import DraftMistakes
from gbndsl.core.diagnostics import GbnError, Span, suggest
from gbndsl.core.names import counted, spell, spell_number, spell_state
from gbndsl.model.discrete import When
from gbndsl.model.draft import TableNode
from gbndsl.model.evidence import Compound, Event, InState, with_states_of
from gbndsl.syntax.statements import Call, Logic, Name, Number, Observation, Relation, Term

_EXAMPLE = "write one such as `A = yes and B != no`, or `at_least(2, A = yes, B = yes, C = yes)`"


def when_part(
    name: str,
    states: Sequence[Name],
    event: Term,
    span: Span,
    names: Callable[[Name], Sequence[str]],
    count: Callable[[Term], float],
) -> TableNode:
    """`names` gives the nodes that a name stands for, and `count` the value of a formula.

    The parents are the nodes that the event names, in that order. Raises `GbnError`.
    """
    require_two_states(name, states, span)
    reader = _EventReader(names, count)
    conditional = When(reader.event(event), (2,))
    places = {"state": states, "given": reader.mentions, "tested": reader.tested}

    def locate(position: int, field: str) -> Span | None:
        return places[field][position].span if field in places else None

    return TableNode(
        name,
        tuple(state.text for state in states),
        tuple(reader.parents),
        conditional,
        span,
        locate=locate,
        tested_states=[state.text for state in reader.tested],
    )


def require_two_states(name: str, states: Sequence[Name], span: Span) -> None:
    if len(states) != 2:
        raise GbnError(
            f"{spell(name)} has {counted(len(states), 'state')}, but a `when` node has two",
            states[0].span if states else span,
            "the first is for when the event holds, as in [yes, no]",
        )


class _EventReader:
    """Numbers the parents, and the states that they are tested for, as it meets them."""

    def __init__(
        self, names: Callable[[Name], Sequence[str]], count: Callable[[Term], float]
    ) -> None:
        self._names, self._count = names, count
        self.parents: dict[str, int] = {}
        self.mentions: list[Name] = []  # the first of each parent
        self.tested: list[Name | Number] = []

    def event(self, term: Term) -> Event:
        return one_event(self._events(term), term.span)

    def _events(self, term: Term) -> list[Event]:
        """One for each node that a name with `@*` matches."""
        match term:
            case Logic(connective="not"):
                return [Compound("not", (each,)) for each in self._events(term.operands[0])]
            case Logic():
                return [Compound(term.connective, tuple(map(self.event, term.operands)))]
            case Call(given=(), under=None) if term.function.text == "at_least":
                return [counted_events(term, self._events, self._count)]
            case Observation(forced=False, noise=None):
                return self._tests(term.node, term.value)
            case Relation(left=Name() as node, operator="==" | "!=", within=None):
                tests = self._tests(node, term.right)
                return tests if term.operator == "==" else [Compound("not", (t,)) for t in tests]
        raise GbnError("an event is needed here", term.span, _EXAMPLE)

    def _tests(self, node: Name, state: Term) -> list[Event]:
        if not isinstance(state, Name | Number):
            raise GbnError("a state is needed here", state.span, _EXAMPLE)
        self.tested.append(state)
        tests: list[Event] = []
        for name in self._names(node):
            position = self.parents.setdefault(name, len(self.parents))
            if position == len(self.mentions):
                self.mentions.append(node)
            tests.append(InState(position, len(self.tested) - 1))
        return tests


def one_event(events: Sequence[Event], span: Span) -> Event:
    if len(events) != 1:
        raise GbnError(
            f"this stands for {counted(len(events), 'event')}, where one is needed",
            span,
            "say how many must hold, as in `at_least(1, Pump@* = failed)`",
        )
    return events[0]


def counted_events(
    call: Call, events: Callable[[Term], list[Event]], count: Callable[[Term], float]
) -> Event:
    """`at_least(k, ...)`."""
    first, *others = call.arguments or [call]
    if not others or isinstance(first, Observation | Relation | Logic):
        raise GbnError("`at_least` takes a count, and then events", call.span, _EXAMPLE)
    needed = count(first)
    if not (needed >= 0 and float(needed).is_integer()):
        problem = f"`at_least` counts events, so it cannot take {spell_number(needed)}"
        raise GbnError(problem, first.span, "give it a whole number, 0 or more")
    parts = tuple(event for term in others for event in events(term))
    return Compound("at_least", parts, int(needed))


def lower_when(
    table: TableNode, written: When, axes: Sequence[tuple[str, ...]], mistakes: DraftMistakes
) -> When | None:
    """The drafted conditional with its states looked up. `axes` has those of each parent."""
    unknown: dict[int, int] = {}  # a state as written, and the first parent that lacks it

    def looked_up(test: InState) -> InState:
        state, states = table.tested_states[test.state], axes[test.node]
        if state in states:
            return InState(test.node, states.index(state))
        unknown.setdefault(test.state, test.node)
        return test

    event = with_states_of(written.event, looked_up)
    for position, parent in unknown.items():
        state = table.tested_states[position]
        mistakes.add(
            f"{spell(table.parents[parent])} has no state {spell_state(state)}",
            table.locate(position, "tested") or table.span,
            suggest(state, axes[parent], "states"),
        )
    return None if unknown else When(event, (*map(len, axes), 2))
