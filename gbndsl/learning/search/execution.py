"""What a search is, and running several side by side, on threads or on a Dask cluster."""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, NamedTuple, TypeVar

from numpy.random import Generator

from gbndsl.core.arrays import Bools
from gbndsl.core.diagnostics import GbnError
from gbndsl.learning.search.problem import SearchProblem

_SLICE_SECONDS = 0.2
_PATIENCE_SECONDS = 10


class Search(ABC):
    """Work done in short steps, so that it can be shown, moved between workers, and stopped.

    Its result depends only on its own state, never on how the steps were shared out. `arcs` is
    the best graph so far, which obeys the constraints, or None before the first step.
    """

    arcs: Bools | None = None
    score = -math.inf
    progress = 0.0
    finished = False

    @abstractmethod
    def step(self, problem: SearchProblem) -> None: ...

    def run(self, problem: SearchProblem) -> Bools:
        while not self.finished:
            self.step(problem)
        assert self.arcs is not None
        return self.arcs

    def offer(self, arcs: Bools, score: float, problem: SearchProblem) -> bool:
        """Keep the graph if it is the best so far."""
        if self.arcs is not None and score <= self.score + problem.tolerance:
            return False
        self.arcs, self.score = arcs.copy(), score
        return True


class BootstrapSearch(Search):
    """A search on a bootstrap sample. Its graph and its score are those found on that sample."""

    def __init__(self, generator: Generator, search: Search) -> None:
        self._generator = generator
        self._search = search
        self._resampled: SearchProblem | None = None

    def step(self, problem: SearchProblem) -> None:
        self._resampled = self._resampled or problem.resampled(self._generator)
        search = self._search
        search.step(self._resampled)
        self.progress, self.finished = search.progress, search.finished
        self.arcs, self.score = search.arcs, search.score
        if self.finished:
            self._resampled = None


Job = TypeVar("Job", bound=Search)


class WorkerPool(NamedTuple):
    """`share` sends a problem to the workers once, and returns what stands for it in a task."""

    pool: futures.Executor
    workers: int
    share: Callable[[SearchProblem], Any]


@contextmanager
def executor(workers: int | None = None, scheduler: str | None = None) -> Iterator[WorkerPool]:
    """Threads, one for each core unless `workers` is given, or the scheduler's cluster."""
    if scheduler is not None:
        with _cluster(scheduler, workers) as remote:
            yield remote
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = workers or cores or 1
    pool = _Threads(workers)
    try:
        yield WorkerPool(pool, workers, lambda problem: problem)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Threads(futures.ThreadPoolExecutor):
    """Tasks keep their caller's memory budget."""

    def submit(self, task: Any, /, *arguments: Any, **options: Any) -> futures.Future[Any]:
        return super().submit(copy_context().run, task, *arguments, **options)


@contextmanager
def _cluster(address: str, workers: int | None) -> Iterator[WorkerPool]:
    try:
        import distributed
    except ImportError:
        hint = "install it with: pip install 'gbndsl[dask]'"
        raise GbnError("a scheduler needs Dask, which is not installed", hint=hint) from None
    dask: Any = distributed
    hint = "check the address, such as tcp://host:8786, and that workers have joined it"
    try:
        client = dask.Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise GbnError(f"cannot reach a Dask scheduler at {address}", hint=hint) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        except TimeoutError:
            raise GbnError(f"the scheduler at {address} has no workers", hint=hint) from None
        try:
            yield WorkerPool(
                client.get_executor(pure=False),
                workers or sum(client.nthreads().values()),
                lambda problem: client.scatter([problem], broadcast=True, hash=False)[0],
            )
        except (futures.CancelledError, dask.KilledWorker, ImportError, OSError) as error:
            raise GbnError(
                f"the cluster at {address} lost the work: {error}",
                hint="check that it is up, and that every worker has this version of gbndsl",
            ) from None


class Interrupted(Exception):
    pass


class Interruption:
    """Inside the block, a first Ctrl-C only sets `requested`; a second one acts as usual."""

    requested = False

    def __enter__(self) -> Interruption:
        self._is_handling = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._is_handling:
            signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_handling:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def check(self, *_: object) -> None:
        """For work that has no partial result."""
        if self.requested:
            raise Interrupted

    def _handle(self, *_: object) -> None:
        if self.requested:
            raise KeyboardInterrupt
        self.requested = True


def run_all(
    runner: WorkerPool,
    problem: SearchProblem,
    searches: Sequence[Job],
    interruption: Interruption,
    on_progress: Callable[[float], None] = lambda share: None,
) -> list[Job]:
    """The searches once finished or, after an interruption, those that have found a graph.

    Each runs in short slices, so that its progress is seen and little is lost by stopping.
    """
    latest, shared = list(searches), runner.share(problem)
    waiting = deque(range(len(latest)))
    running: dict[futures.Future[Job], int] = {}
    while waiting or running:
        while waiting and len(running) < runner.workers:
            index = waiting.popleft()
            running[runner.pool.submit(_advance, latest[index], shared)] = index
        done, _ = futures.wait(running, _SLICE_SECONDS, futures.FIRST_COMPLETED)
        for future in done:
            index = running.pop(future)
            latest[index] = future.result()
            if not latest[index].finished:
                waiting.appendleft(index)
        if interruption.requested:
            waiting.clear()
        on_progress(sum(1 if each.finished else each.progress for each in latest) / len(latest))
    return [search for search in latest if search.arcs is not None]


def _advance(search: Job, problem: SearchProblem) -> Job:
    deadline = time.monotonic() + _SLICE_SECONDS
    search.step(problem)
    while not search.finished and time.monotonic() < deadline:
        search.step(problem)
    return search
