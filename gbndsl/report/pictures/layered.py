"""A layered drawing of a small graph, after Sugiyama: boxes in rows, and arcs that avoid them.

Each node gets a level; each level is ordered for few crossings; then boxes and arcs are placed.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from random import Random
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from gbndsl.core.dag import Dag

_GAPS = (18.0, 14.0, 11.0)  # between neighbours in a row, by how many of the two are passing arcs
_STIFFNESS = (1.0, 2.0, 8.0)  # of a link, likewise
_ROUNDS = 16
Point: TypeAlias = tuple[float, float]
STUB = 9.0  # an arc runs straight for this far at each end, which leaves room for its head
_PORT_GAP = 11.0
_PORT_MARGIN = 9.0
_PART_GAP = 28.0
_MOST_STRETCH = 70.0
_ROOMY, _MOST_SPREAD = 460.0, 1.5  # a drawing narrower than the first is spread out
_SIDEWAYS_GAIN = 1.15
_PLATE_MARGIN, _PLATE_FOOT = 14.0, 24.0  # the foot holds the label
Link: TypeAlias = tuple[int, int]
Lists: TypeAlias = list[list[int]]
# The effort is counted in slots, not seconds, so that a drawing is the same on every machine.
_EFFORT = 2500
_MOST_STARTS = 12
_SWEEPS = 6
_REACH = 12


def spaced(wishes: Sequence[float], weights: Sequence[float], gaps: Sequence[float]) -> list[float]:
    """The positions nearest the wishes, in least squares, that keep their order and these gaps."""
    offsets = [0.0, *accumulate(gaps)]
    pools: list[tuple[float, float, int]] = []
    for wish, weight, offset in zip(wishes, weights, offsets, strict=True):
        centre, size = wish - offset, 1
        while pools and pools[-1][0] > centre:
            other, mass, members = pools.pop()
            centre = (centre * weight + other * mass) / (weight + mass)
            weight, size = weight + mass, size + members
        pools.append((centre, weight, size))
    centres = (centre for centre, _, size in pools for _ in range(size))
    return [centre + offset for centre, offset in zip(centres, offsets, strict=True)]


def positions(
    slots: Slots, rows: Lists, breadths: Sequence[float], beside: Sequence[float]
) -> list[float]:
    """The middle of each slot: near its neighbours, clear of the rest, and long arcs straight."""
    placer = _Placer(slots, rows, breadths, beside)
    for turn in range(_ROUNDS):
        for row in rows[:: 1 if turn % 2 else -1]:
            placer.relax(row)
    placer.straighten()
    return placer.at


class _Placer:
    def __init__(
        self, slots: Slots, rows: Lists, breadths: Sequence[float], beside: Sequence[float]
    ) -> None:
        self._slots, self._rows = slots, rows
        self._beside = [*beside, *[0.0] * (len(slots.levels) - len(beside))]
        self._passing = [slot >= slots.node_count for slot in range(len(slots.levels))]
        self._breadths = [*breadths, *[0.0] * (len(slots.levels) - len(breadths))]
        self._linked = [up + down for up, down in zip(slots.above, slots.below, strict=True)]
        self.at = [0.0] * len(slots.levels)
        for row in rows:
            self._settle(row, [0.0] * len(row), [1.0] * len(row))

    def relax(self, row: list[int]) -> None:
        at, passing = self.at, self._passing
        wishes, weights = [], []
        for slot in row:
            total, mass = 1e-9 * at[slot], 1e-9
            for other in self._linked[slot]:
                pull = _STIFFNESS[passing[slot] + passing[other]]
                total, mass = total + pull * at[other], mass + pull
            wishes.append(total / mass)
            weights.append(mass)
        self._settle(row, wishes, weights)

    def straighten(self) -> None:
        """The passing slots of one arc become a block, which moves as one."""
        blocks = self._blocks()
        owner = {slot: number for number, block in enumerate(blocks) for slot in block}
        lefts: list[dict[int, float]] = [{} for _ in blocks]
        rights: list[dict[int, float]] = [{} for _ in blocks]
        for left, right in (pair for row in self._rows for pair in pairwise(row)):
            gap = self._gap(left, right)
            lefts[owner[right]][owner[left]] = rights[owner[left]][owner[right]] = gap
        order = Dag.from_parents([list(each) for each in lefts]).order.tolist()
        pushed = [sum(self.at[slot] for slot in block) / len(block) for block in blocks]
        pulled = list(pushed)
        for block in order:
            pushed[block] = max([pushed[block], *(pushed[b] + g for b, g in lefts[block].items())])
        for block in reversed(order):
            pulled[block] = min([pulled[block], *(pulled[b] - g for b, g in rights[block].items())])
        at = [(one + other) / 2 for one, other in zip(pushed, pulled, strict=True)]
        for block in (order + order[::-1]) * 4:
            others = (owner[other] for slot in blocks[block] for other in self._linked[slot])
            wish = _median([at[other] for other in others if other != block] or [at[block]])
            wish = max([wish, *(at[b] + gap for b, gap in lefts[block].items())])
            at[block] = min([wish, *(at[b] - gap for b, gap in rights[block].items())])
        self.at = [at[owner[slot]] for slot in range(len(self.at))]

    def _blocks(self) -> Lists:
        """Where two long arcs cross, one of them must bend, and starts a new block."""
        blocks: Lists = []
        earlier: dict[int, tuple[int, list[int]]] = {}
        for row in self._rows:
            current, reached = {}, -1
            for place, slot in enumerate(row):
                before = earlier.get(self._slots.above[slot][0]) if self._passing[slot] else None
                if before and before[0] > reached:
                    reached, block = before
                else:
                    blocks.append(block := [])
                block.append(slot)
                if self._passing[slot]:
                    current[slot] = place, block
            earlier = current
        return blocks

    def _settle(self, row: list[int], wishes: list[float], weights: list[float]) -> None:
        gaps = [self._gap(left, right) for left, right in pairwise(row)]
        for slot, position in zip(row, spaced(wishes, weights, gaps), strict=True):
            self.at[slot] = position

    def _gap(self, left: int, right: int) -> float:
        clear = _GAPS[self._passing[left] + self._passing[right]]
        return (self._breadths[left] + self._breadths[right]) / 2 + clear + self._beside[left]


def _median(values: list[float]) -> float:
    values.sort()
    return (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2


class LayeredDrawing(NamedTuple):
    """A route runs from its arc's parent to its child, and bends only between the rows.

    Rows run from top to bottom, or if `sideways` from left to right.
    """

    centres: list[Point]
    sizes: list[Point]
    routes: list[list[Point]]
    width: float
    height: float
    sideways: bool
    plates: Mapping[int, tuple[Point, Point]] = MappingProxyType({})  # two corners of each


class Nesting(NamedTuple):
    """For each node, its plates from the outermost in, and the room to keep free on its right.

    `widths` has the least width of each plate.
    """

    plates: Sequence[tuple[int, ...]]
    beside: Sequence[float]
    widths: Mapping[int, float]

    def of(self, nodes: Sequence[int]) -> Nesting:
        return Nesting(
            [self.plates[n] for n in nodes], [self.beside[n] for n in nodes], self.widths
        )

    def members(self) -> dict[int, list[int]]:
        """The nodes of each plate, inner plates first."""
        found: dict[tuple[int, int], list[int]] = {}
        for node, plates in enumerate(self.plates):
            for depth, plate in enumerate(plates):
                found.setdefault((-depth, plate), []).append(node)
        return {plate: nodes for (_, plate), nodes in sorted(found.items())}


class _Part(NamedTuple):
    """A connected part, numbered on its own."""

    nodes: list[int]
    arcs: list[int]
    slots: Slots
    rows: Lists
    nesting: Nesting


def layered(
    sizes: Sequence[Point],
    arcs: Sequence[Link],
    gaps: Point,
    fit: float,
    nesting: Nesting | None = None,
) -> LayeredDrawing:
    """A drawing wider than `fit` is turned sideways, if that narrows it and it has no plates.

    `gaps` is the least room between rows, upright and sideways. A box grows if its arcs need the
    room. There may be cycles: of the arcs in one, the last is drawn against the flow.
    """
    nesting = nesting or Nesting([()] * len(sizes), [0.0] * len(sizes), {})
    links = downward(len(sizes), arcs)
    parts = list(_parts(len(sizes), links, nesting))
    layout = _packed(parts, sizes, gaps[0], fit, sideways=False)
    if layout.width > fit and not any(nesting.plates):
        turned = _packed(parts, sizes, gaps[1], fit, sideways=True)
        if max(turned.width, fit) * _SIDEWAYS_GAIN < layout.width:
            layout = turned
    for part in parts:
        for arc, chain in zip(part.arcs, part.slots.chains, strict=True):
            if part.nodes[chain[0]] != arcs[arc][0]:
                layout.routes[arc].reverse()
    return layout


def _parts(count: int, links: Sequence[Link], nesting: Nesting) -> Iterator[_Part]:
    together = [pair for nodes in nesting.members().values() for pair in pairwise(nodes)]
    joined = [up + down for up, down in zip(*adjacency(count, [*links, *together]), strict=True)]
    seen: set[int] = set()
    for start in (node for node in range(count) if node not in seen):
        nodes = sorted(reachable([start], joined))
        seen.update(nodes)
        local = {node: number for number, node in enumerate(nodes)}
        arcs = [arc for arc, (top, _) in enumerate(links) if top in local]
        own, pairs = nesting.of(nodes), [(local[links[a][0]], local[links[a][1]]) for a in arcs]
        slots = slots_of(len(nodes), pairs, own.plates)
        yield _Part(nodes, arcs, slots, ordered_rows(slots), own)


def _packed(
    parts: list[_Part], sizes: Sequence[Point], gap: float, fit: float, sideways: bool
) -> LayeredDrawing:
    """The parts side by side on shelves, tallest first."""
    drawn = [(p, _drawn(p, [sizes[node] for node in p.nodes], gap, sideways)) for p in parts]
    shelf = max([fit, *(each.width for _, each in drawn)])
    centres, grown = list(sizes), list(sizes)
    routes: list[list[Point]] = [[] for part in parts for _ in part.arcs]
    plates = {}
    left = top = width = height = 0.0
    for part, each in sorted(drawn, key=lambda pair: -pair[1].height):
        if left and left + each.width > shelf:
            left, top = 0.0, height + _PART_GAP
        for node, (x, y), size in zip(part.nodes, each.centres, each.sizes, strict=True):
            centres[node], grown[node] = (left + x, top + y), size
        for arc, route in zip(part.arcs, each.routes, strict=True):
            routes[arc] = [(left + x, top + y) for x, y in route]
        for plate, ((x, y), (u, v)) in each.plates.items():
            plates[plate] = (left + x, top + y), (left + u, top + v)
        width, height = max(width, left + each.width), max(height, top + each.height)
        left += each.width + _PART_GAP
    return LayeredDrawing(centres, grown, routes, width, height, sideways, plates)


def _drawn(part: _Part, sizes: list[Point], gap: float, sideways: bool) -> LayeredDrawing:
    """Worked out as if from top to bottom: x is along a row, and y across the rows."""

    def turned(points: Sequence[Point]) -> list[Point]:
        return [(y, x) for x, y in points] if sideways else list(points)

    slots = part.slots
    ports = [max(len(up), len(down)) for up, down in zip(slots.above, slots.below, strict=True)]
    sizes = [
        (max(breadth, min(ports[node] - 1, 5) * _PORT_GAP + 2 * _PORT_MARGIN), depth)
        for node, (breadth, depth) in enumerate(turned(sizes))
    ]
    halves = [breadth / 2 for breadth, _ in sizes] + [0.0] * (len(ports) - len(sizes))
    xs = positions(slots, part.rows, [breadth for breadth, _ in sizes], part.nesting.beside)
    stretch = min(max(_ROOMY / (max(xs) - min(xs) + 1), 1.0), _MOST_SPREAD)
    xs = [x * stretch for x in xs]
    bands = _bands(part, sizes, xs, gap)
    plates = _plates(part, xs, halves, bands)
    corners = [corner for each in plates.values() for corner in each]
    left = min([*(x - half for x, half in zip(xs, halves, strict=True)), *(x for x, _ in corners)])
    xs = [x - left for x in xs]
    plates = {plate: ((x - left, y), (u - left, v)) for plate, ((x, y), (u, v)) in plates.items()}
    centres = [(xs[node], sum(bands[slots.levels[node]]) / 2) for node in range(len(sizes))]
    exits, entries = (_ports(side, xs, halves) for side in (slots.below, slots.above))
    routes = []
    for first, *passed, last in slots.chains:
        start = exits[first, [*passed, last][0]].pop()
        end = entries[last, [first, *passed][-1]].pop()
        route = [(start, centres[first][1] + sizes[first][1] / 2)]
        route += [(start, bands[slots.levels[first]][1] + STUB)]
        route += [(xs[slot], y) for slot in passed for y in bands[slots.levels[slot]]]
        route += [(end, bands[slots.levels[last]][0] - STUB)]
        routes.append(turned([*route, (end, centres[last][1] - sizes[last][1] / 2)]))
    ends = [(x + half, bands[-1][1]) for x, half in zip(xs, halves, strict=True)]
    ends += [corner for _, corner in plates.values()]
    extent = turned([(max(x for x, _ in ends), max(y for _, y in ends))])[0]
    return LayeredDrawing(turned(centres), turned(sizes), routes, *extent, sideways, plates)


def _plates(
    part: _Part, xs: list[float], halves: list[float], bands: list[Point]
) -> dict[int, tuple[Point, Point]]:
    """Each surrounds its nodes, the arcs between them, and the plates within it."""
    found: dict[int, tuple[Point, Point]] = {}
    nesting, levels = part.nesting, part.slots.levels
    for plate, nodes in nesting.members().items():
        inner = {each for node in nodes for each in nesting.plates[node]} & found.keys()
        points = [corner for each in inner for corner in found[each]]
        for node in nodes:
            top, bottom = bands[levels[node]]
            right = xs[node] + halves[node] + nesting.beside[node]
            points += (xs[node] - halves[node], top), (right, bottom)
        for first, *passed, last in part.slots.chains:
            if first in nodes and last in nodes:
                points += [(xs[slot], bands[levels[slot]][0]) for slot in passed]
        across, down = zip(*points, strict=True)
        left, right = min(across) - _PLATE_MARGIN, max(across) + _PLATE_MARGIN
        corner = max(right, left + nesting.widths[plate]), max(down) + _PLATE_FOOT
        found[plate] = (left, min(down) - _PLATE_MARGIN), corner
    return found


def _bands(part: _Part, sizes: list[Point], xs: list[float], gap: float) -> list[Point]:
    """Where each row starts and ends. Arcs that go far along the rows get more room to turn."""
    bands, start = [], 0.0
    levels = part.slots.levels
    spans = [[levels[node] for node in nodes] for nodes in part.nesting.members().values()]
    opening, closing = Counter(map(min, spans)), Counter(map(max, spans))
    for level, row in enumerate(part.rows):
        start += opening[level] * _PLATE_MARGIN
        end = start + max((sizes[slot][1] for slot in row if slot < len(sizes)), default=0.0)
        bands.append((start, end))
        runs = [abs(xs[slot] - xs[other]) for slot in row for other in part.slots.below[slot]]
        start = end + gap + min(_MOST_STRETCH, max(runs, default=0.0) / 12)
        start += closing[level] * _PLATE_FOOT
    return bands


def _ports(linked: Lists, xs: list[float], halves: list[float]) -> dict[Link, list[float]]:
    """Where each link meets its node: apart from the others, and on the side that it goes to."""
    ports: dict[Link, list[float]] = {}
    for node, half in enumerate(halves):
        if not half or not linked[node]:
            continue
        others = sorted(linked[node], key=xs.__getitem__)
        reach = max(0.0, half - _PORT_MARGIN)
        step = min(_PORT_GAP, 2 * reach / max(1, len(others) - 1))
        wishes = [_lean(xs[other] - xs[node], reach, not halves[other]) for other in others]
        offsets = spaced(wishes, [1.0] * len(others), [step for _ in pairwise(others)])
        for place, (other, offset) in enumerate(zip(others, offsets, strict=True)):
            lowest, highest = place * step - reach, reach - (len(others) - 1 - place) * step
            port = xs[node] + min(max(offset, lowest), highest)
            ports.setdefault((node, other), []).append(port)
    return ports


def _lean(distance: float, reach: float, is_passing: bool) -> float:
    """Both ends of a nearly straight arc give way, so that it is straight."""
    return min(max(distance if is_passing else distance / 2, -0.6 * reach), 0.6 * reach)


class Slots(NamedTuple):
    """Nodes, and after them the points where an arc passes a level. Links join adjacent levels.

    `chains` has, for each arc, the slots that it visits from top to bottom.
    """

    node_count: int
    levels: list[int]
    above: Lists
    below: Lists
    chains: Lists


def downward(node_count: int, arcs: Sequence[Link]) -> list[Link]:
    """The arcs, with each turned round that would close a cycle with those before it."""
    children: Lists = [[] for _ in range(node_count)]
    links = []
    for parent, child in arcs:
        if parent in reachable([child], children):
            parent, child = child, parent
        children[parent].append(child)
        links.append((parent, child))
    return links


def reachable(starts: Sequence[int], neighbours: Lists) -> list[int]:
    """Depth first, in the order visited."""
    found: dict[int, None] = {}
    waiting = list(reversed(starts))
    while waiting:
        node = waiting.pop()
        if node not in found:
            found[node] = None
            waiting += reversed(neighbours[node])
    return list(found)


def adjacency(count: int, links: Sequence[Link]) -> tuple[Lists, Lists]:
    """What is above each node, and what is below."""
    above: Lists = [[] for _ in range(count)]
    below: Lists = [[] for _ in range(count)]
    for top, bottom in links:
        above[bottom].append(top)
        below[top].append(bottom)
    return above, below


def slots_of(
    node_count: int, links: Sequence[Link], plates: Sequence[tuple[int, ...]] = ()
) -> Slots:
    if any(plates):
        level_of = {
            node: at
            for at, row in enumerate(_nested_rows(range(node_count), links, plates))
            for node in row
        }
        levels = [level_of[node] for node in range(node_count)]
    else:
        levels = _short_levels(*adjacency(node_count, links))
    chains = []
    for link in links:
        top, bottom = sorted(link, key=levels.__getitem__)
        passed = range(levels[top] + 1, levels[bottom])
        chains.append([top, *range(len(levels), len(levels) + len(passed)), bottom])
        levels += passed
    steps = [step for chain in chains for step in pairwise(chain)]
    return Slots(node_count, levels, *adjacency(len(levels), steps), chains)


def _nested_rows(
    nodes: Iterable[int], links: Sequence[Link], plates: Sequence[tuple[int, ...]], depth: int = 0
) -> Lists:
    """Each plate gets a run of rows to itself, so that no other node can fall within it."""
    groups: dict[tuple[bool, int], list[int]] = {}
    for node in nodes:
        is_plate = len(plates[node]) > depth
        groups.setdefault((is_plate, plates[node][depth] if is_plate else node), []).append(node)
    item = {node: number for number, group in enumerate(groups.values()) for node in group}
    inside = [(top, bottom) for top, bottom in links if top in item and bottom in item]
    between = [(item[top], item[bottom]) for top, bottom in inside if item[top] != item[bottom]]
    levels = _short_levels(*adjacency(len(groups), downward(len(groups), between)))
    rows: Lists = []
    for level in sorted(set(levels)):
        here = [each for each, at in zip(groups.items(), levels, strict=True) if at == level]
        rows.append([node for (is_plate, node), _ in here if not is_plate])
        for (is_plate, _), group in here:
            rows += _nested_rows(group, inside, plates, depth + 1) if is_plate else []
    return list(filter(None, rows))


def _short_levels(parents: Lists, children: Lists) -> list[int]:
    """Each node as high as it can be; then groups move for as long as that shortens the arcs."""
    order = Dag.from_parents(parents).order.tolist()
    levels = [0] * len(parents)
    for node in order:
        levels[node] = max((levels[parent] + 1 for parent in parents[node]), default=0)
    surplus = [len(out) - len(into) for out, into in zip(children, parents, strict=True)]
    moved = True
    while moved:
        moved = False
        for step, ahead, nodes in ((1, children, order[::-1]), (-1, parents, order)):
            for node in nodes:
                moved |= _push(node, step, ahead, levels, surplus)
    top = min(levels)
    return [level - top for level in levels]


def _push(node: int, step: int, ahead: Lists, levels: list[int], surplus: list[int]) -> bool:
    """Move a node, and all that it would bump into, if the arcs get shorter in total."""
    if surplus[node] * step <= 0:
        return False
    group, waiting = {node}, [node]
    while waiting:
        member = waiting.pop()
        for other in ahead[member]:
            if levels[other] == levels[member] + step and other not in group:
                group.add(other)
                waiting.append(other)
    if step * sum(surplus[member] for member in group) <= 0:
        return False
    room = min(
        abs(levels[other] - levels[member]) - 1
        for member in group
        for other in ahead[member]
        if other not in group
    )
    for member in group:
        levels[member] += step * room
    return True


def ordered_rows(slots: Slots) -> Lists:
    """The best that sweeps and sifting make of several starting orders."""
    best: Lists = []
    fewest = -1
    for start in _starts(slots):
        order = _Order(slots, start)
        for sweep in range(_SWEEPS):
            if sweep:
                order.sweep(downwards=sweep % 2 == 1)
            order.sift(restless=sweep % 2 == 0)
            if sweep == _SWEEPS - 1:
                order.sift(restless=False)
            count = order.crossings()
            if count < fewest or not best:
                best, fewest = [list(row) for row in order.rows], count
            if not fewest:
                return best
    return best


def _starts(slots: Slots) -> Iterator[list[int]]:
    """Depth-first orders, in which a tree has no crossing. The declared order comes first."""
    nodes = list(range(slots.node_count))
    both = [up + down for up, down in zip(slots.above, slots.below, strict=True)]
    yield reachable([node for node in nodes if not slots.above[node]], slots.below)
    draw = Random(0).random
    for _ in range(min(_MOST_STARTS, _EFFORT // len(both))):
        shuffled = [sorted(each, key=lambda _: draw()) for each in both]
        yield reachable([int(draw() * len(nodes)), *nodes], shuffled)


class _Order:
    def __init__(self, slots: Slots, start: list[int]) -> None:
        self._slots = slots
        self.rows: Lists = [[] for _ in range(max(slots.levels) + 1)]
        for slot in start:
            self.rows[slots.levels[slot]].append(slot)
        self._places = [0] * len(start)
        for row in self.rows:
            self._number(row)

    def crossings(self) -> int:
        count = 0
        for row in self.rows:
            ends: list[int] = []
            for slot in row:
                for end in self._sorted_places(self._slots.below[slot]):
                    position = bisect_right(ends, end)
                    count += len(ends) - position
                    ends.insert(position, end)
        return count

    def sweep(self, downwards: bool) -> None:
        """Sort each row by its neighbours' mean place in the row before. The rest stay put."""
        places, behind = self._places, self._slots.above if downwards else self._slots.below
        for row in self.rows if downwards else reversed(self.rows):
            pulls = {
                slot: sum(places[other] for other in behind[slot]) / len(behind[slot])
                for slot in row
                if behind[slot]
            }
            pulled = iter(sorted(pulls, key=pulls.__getitem__))
            row[:] = [next(pulled) if slot in pulls else slot for slot in row]
            self._number(row)

    def sift(self, restless: bool) -> None:
        """Move each slot to the best place near it; if restless, also to one that is as good."""
        above, below = self._slots.above, self._slots.below
        for row in self.rows:
            ends = {
                slot: (self._sorted_places(above[slot]), self._sorted_places(below[slot]))
                for slot in row
            }
            for slot in list(row):
                here = best = row.index(slot)
                least = 0
                for step, stop in ((1, min(len(row), here + _REACH)), (-1, max(-1, here - _REACH))):
                    change = 0
                    for place in range(here + step, stop, step):
                        change += step * _cost_of_passing(ends[slot], ends[row[place]])
                        if change < least or (restless and change == least):
                            best, least = place, change
                row.insert(best, row.pop(here))
            self._number(row)

    def _sorted_places(self, slots: list[int]) -> list[int]:
        return sorted(map(self._places.__getitem__, slots))

    def _number(self, row: list[int]) -> None:
        for place, slot in enumerate(row):
            self._places[slot] = place


def _cost_of_passing(left: tuple[list[int], list[int]], right: tuple[list[int], list[int]]) -> int:
    """The crossings gained when one slot goes from the left of another to its right."""
    change = 0
    for side in (0, 1):
        theirs = right[side]
        for end in left[side]:
            change += len(theirs) - bisect_right(theirs, end) - bisect_left(theirs, end)
    return change
