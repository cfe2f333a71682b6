"""`python -m benchmarks.sweep` times every command and query function as networks grow.

Each job runs in a process of its own, and the figures are its CPU seconds and peak memory. A call
through the API starts with the model loaded, and pays for the imports and kernels that it needs.
"""

import argparse
import json
import os
import re
import resource
import shlex
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):  # before numpy loads
    os.environ.setdefault(variable, "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

from benchmarks.harness import GBNC  # noqa: E402
from benchmarks.sweep_jobs import JOBS, SMALL, brief, write_files  # noqa: E402

NETWORKS = ("gaussian/sliced", "discrete/polytree", "mixed/ladder")
SIZES = (10, 1000, 100_000)


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    failure: str = ""

    def __str__(self):
        return self.failure or f"{self.seconds:.{2 if self.seconds < 10 else 0}f}"


def measure(work, timeout, status=0):
    """Call `work` in a forked process, which is stopped after `timeout` CPU seconds."""
    sys.stdout.flush()
    child = os.fork()
    if not child:
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_CPU, (timeout, timeout + 1))
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(os.open("errors.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            work()
            os._exit(status)
        except BaseException:
            traceback.print_exc(limit=0)
            os._exit(3)
    _, ending, usage = os.wait4(child, 0)
    code, failure = os.waitstatus_to_exitcode(ending), ""
    if code == -signal.SIGXCPU:
        failure = f"over {timeout}"
    elif code != status:
        failure = "failed"
        print(f"status {code}: {Path('errors.txt').read_text()[:300]}", file=sys.stderr)
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit, failure)


def filled(template):
    return template.format(**json.loads(Path("words.json").read_text()))


def by_command(job, timeout):
    arguments = [GBNC, *shlex.split(filled(job.command))]
    return measure(lambda: os.execv(GBNC, arguments), timeout, job.status)


def by_api(jobs, timeout):
    """One process loads the model and forks for each job, so that this one stays small."""

    def host():
        import gbndsl

        names = {"gbndsl": gbndsl, "spec": gbndsl.load("model.gbn")}
        costs = {}
        for job in jobs:
            call = filled(job.call)
            costs[job.name] = measure(lambda call=call: exec(call, names), timeout)
        Path("costs.json").write_text(json.dumps(costs))

    apart(host)
    return {name: Cost(*cost) for name, cost in json.loads(Path("costs.json").read_text()).items()}


def apart(work):
    """A child inherits its parent's peak memory, so whatever is large happens in a fork."""
    sys.stdout.flush()
    child = os.fork()
    if not child:
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    if os.waitpid(child, 0)[1]:
        sys.exit(2)


def costs_at(size, jobs, options):
    """{(job's name, route): cost}. Large files take one route: commands, or the API for queries."""
    routes = options.routes or ("command", "api")
    either = options.routes or size <= SMALL
    costs = {}
    if "api" in routes and any(either or job.is_query for job in jobs):
        called = by_api([job for job in jobs if either or job.is_query], options.timeout)
        costs = {(name, "api"): cost for name, cost in called.items()}
    for job in jobs:
        if "command" in routes and (either or not job.is_query):
            costs[job.name, "command"] = by_command(job, options.timeout)
    return costs


def table(title, jobs, costs):
    """`costs` is keyed by size. Growth compares the last two sizes, by the same route."""
    sizes = list(costs)
    head = ["Job", *(f"{size:,}" for size in sizes), "Growth", "Peak MiB"]
    yield f"\n### {title}\n\n| {' | '.join(head)} |\n|---" + "|--:" * (len(head) - 1) + "|"
    for job in jobs:
        pairs = [
            [costs[size].get((job.name, route)) for route in ("command", "api")] for size in sizes
        ]
        if not any(map(any, pairs)):
            continue
        cells = [" / ".join(str(cost or "-") for cost in pair) for pair in pairs]
        growths = [
            large.seconds / small.seconds
            for small, large in zip(*([[None] * 2, *pairs][-2:]), strict=True)
            if small and large and not (small.failure or large.failure)
        ]
        growth = f"{max(growths):.1f}x" if growths else ""
        peak = max(cost.megabytes for pair in pairs for cost in pair if cost)
        yield f"| {' | '.join([job.name, *cells, growth, f'{peak:,.0f}'])} |"


def sweep(title, options, scratch):
    """One network's table, and whether any job failed."""
    kind, shape = title.split("/")
    jobs = [job for job in JOBS if kind in job.kinds and re.search(options.jobs, job.name)]
    costs = {}
    for size in sorted(options.sizes):
        folder = Path(options.keep or scratch, f"{kind}-{shape}-{size}").absolute()
        folder.mkdir(parents=True, exist_ok=True)
        chosen = jobs if options.all or options.jobs else brief(jobs, kind, size)
        chosen = [job for job in chosen if size <= job.largest]
        with chdir(folder):
            apart(partial(write_files, kind, shape, size, chosen))
            costs[size] = costs_at(size, chosen, options)
    every = [cost for found in costs.values() for cost in found.values()]
    return "\n".join([*table(title, jobs, costs), ""]), any(cost.failure for cost in every)


def read_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("--sizes", type=int, nargs="+", default=SIZES, help="numbers of nodes, 10 or more")
    add("--networks", nargs="+", default=NETWORKS, metavar="KIND/SHAPE", help="see sweep_networks")
    add("--jobs", default="", metavar="PATTERN", help="only jobs whose names match")
    add("--routes", nargs="+", choices=("command", "api"), help="take these at every size")
    add("--all", action="store_true", help="every job at every size, which takes far longer")
    add("--workers", type=int, default=2, help="networks swept at once")
    add("--timeout", type=int, default=45, help="CPU seconds for one job")
    add("--keep", metavar="FOLDER", help="keep the generated files here")
    return parser.parse_args()


def main():
    options, started, failed = read_options(), time.monotonic(), False
    print("CPU seconds by the command / by the API, for each number of nodes.", flush=True)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(options.workers) as pool:
        for text, failure in pool.map(sweep, options.networks, repeat(options), repeat(scratch)):
            print(text, flush=True)
            failed |= failure
    print(f"\nThe sweep took {time.monotonic() - started:.0f} s.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
