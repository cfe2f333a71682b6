"""What every kind of network can be asked, by node index.

Each method takes the whole evidence, `do` included. Impossible evidence, or a question that a
kind cannot answer exactly, raises a `GbnError` that names the nodes and the reason. A second
network always has the same nodes and states in the same order. Divergences are in nats, from
this engine's network to the other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

from gbndsl.core.arrays import AnyArray, Bools, Floats, Ints

if TYPE_CHECKING:
    from numpy.random import Generator

    from gbndsl.model import Evidence, Marginals, Model, Table
    from gbndsl.model.dataset import DataSet
    from gbndsl.model.discrete import Conditional
    from gbndsl.model.entries import EntryColumns
    from gbndsl.model.evidence import Constraint, Event, Quantity

Measure: TypeAlias = Literal["kl", "hellinger", "wasserstein"]


class Joint(NamedTuple):
    """Moments of the Gaussian nodes asked for, and a table with an axis for each discrete one."""

    mean: Floats | None = None
    covariance: Floats | None = None
    table: Floats | None = None


class Explanation(NamedTuple):
    """`log_probability` is given the evidence; `log_joint` is together with it."""

    nodes: Ints
    states: Ints
    log_probability: float
    log_joint: float


class Divergence(NamedTuple):
    value: float
    shares: Floats | None = None  # one for each node, where the measure has shares
    notes: tuple[str, ...] = ()  # such as the node or table row that makes it infinite
    error: float = 0.0  # a bound, where the value is integrated numerically

    def by_node(self, names: Sequence[str]) -> dict[str, float] | None:
        """The shares that are not 0, largest first."""
        if self.shares is None:
            return None
        nodes = (self.shares != 0).nonzero()[0]
        nodes = nodes[(-self.shares[nodes]).argsort(kind="stable")]
        labels = map(names.__getitem__, nodes.tolist())
        return dict(zip(labels, self.shares[nodes].tolist(), strict=True))

    @property
    def all_notes(self) -> tuple[str, ...]:
        """With a sentence on the error, if there is one."""
        if not self.error:
            return self.notes
        return (*self.notes, f"Integrated numerically, to within {self.error:.2g}.")


class Inference(Protocol):
    def marginals(self, nodes: Ints, evidence: Evidence) -> Marginals: ...

    def joint(self, nodes: Ints, evidence: Evidence) -> Joint: ...

    def probability(self, event: Event, evidence: Evidence) -> float: ...

    def log_evidence(self, evidence: Evidence) -> float: ...

    def most_probable(self, nodes: Ints | None, evidence: Evidence) -> Explanation:
        """MAP over these nodes, or with None the MPE over all that are not settled."""

    def kl(self, other: Model) -> Divergence:
        """Between the two joints, with shares."""

    def divergence(
        self, measure: Measure, other: Model, targets: Ints | None, evidence: Evidence
    ) -> Divergence:
        """Between the posteriors of the targets, or with None of all that are not settled."""

    def refit(self, families: Mapping[int, Sequence[int]]) -> Model:
        """Give each node these parents, and its regression on them under this network."""


class ArcCosts(NamedTuple):
    """The KL of removing each arc, in the graph's order. A table has only the refitted way."""

    plain: Floats
    refitted: Floats


class Ranking(NamedTuple):
    """Columns for some parameters, and the key that sorts them, smallest first."""

    parameters: EntryColumns
    columns: Mapping[str, Floats]
    key: Floats
    notes: tuple[str, ...] = ()


class Analysis(Protocol):
    """Questions about every parameter at once. A parameter moves as `set` would move it."""

    def arc_costs(self, targets: Ints | None, evidence: Evidence) -> ArcCosts: ...

    def sensitivity(self, target: int | Quantity, evidence: Evidence) -> Ranking:
        """Columns: `current`, exact derivatives, and `effect`, which has no units."""

    def tolerance(self, budget: float, targets: Ints | None, evidence: Evidence) -> Ranking:
        """Columns: `current`, `low` and `high`; tightest first, on a scale without units."""

    def tune(self, constraint: Constraint, evidence: Evidence) -> Ranking:
        """Columns: `current`, `suggested` and `kl`, for the parameters that can meet it."""

    def information(self, targets: Ints, evidence: Evidence) -> Floats:
        """Each node's mutual information with the targets."""


class Predictions(NamedTuple):
    """For each target, rows by states, or rows by (mean, variance). Targets' cells are unseen.

    `log_likelihood` is of all the cells present in a row. Where the row's other cells are
    impossible it is -inf, and the posteriors are NaN.
    """

    posteriors: tuple[Floats, ...]
    log_likelihood: Floats


class Completions(NamedTuple):
    """The Gaussian nodes given some rows, each taken once for every state of its missing switches.

    Completions of one kind share their posterior covariances. Given a weight for each completion,
    `roots` yields completions and columns r, so that `sum r r'` is the weighted sum of covariances.
    """

    states: Sequence[AnyArray]  # a column for each discrete node
    weights: Floats  # those of one row sum to 1
    present: Bools  # nodes by completions
    means: Floats  # nodes by completions
    kinds: Ints
    covariances: Floats  # kinds by pairs
    roots: Callable[[Floats], Iterator[tuple[Ints, Floats]]]


class Expectation(NamedTuple):
    """The E step for some rows. If one is impossible, the log-likelihood is -inf."""

    log_likelihood: float
    counts: Sequence[Conditional]  # for each discrete node, the expected uses of each entry
    completions: Completions | None  # if there are Gaussian nodes


class Rows(Protocol):
    """Work on many rows at once."""

    def sample(self, count: int, evidence: Evidence, generator: Generator) -> DataSet:
        """Exact, independent draws of every node from the posterior."""

    def predict(self, data: DataSet, targets: Ints) -> Predictions: ...

    def expectations(self, data: DataSet, pairs: Ints) -> Iterator[Expectation]:
        """A chunk of rows at a time. Each of `pairs` lies in a family of the Gaussian block."""


class Mixtures(Protocol):
    def components(self, nodes: Ints, evidence: Evidence) -> Table:
        """A row for each Gaussian that the nodes' posterior mixes, heaviest first."""
