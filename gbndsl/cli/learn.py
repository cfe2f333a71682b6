"""`gbnc learn`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from gbndsl.cli.common import FILE, all_option, emit, example, format_option, progress, warn
from gbndsl.cli.options import decimal_option
from gbndsl.cli.panics import panics_hidden
from gbndsl.diagnostics import GbnError
from gbndsl.names import spell

_TYPES = ("discrete", "gaussian", "ignore")
_KINDS = {"N": int, "X": float, "SHARE": float}
_REPEATED = ("--discrete", "--gaussian", "--ignore", "--missing", "--require", "--forbid")

# The choices and ranges are checked where the Python API checks them.
_OPTIONS = (
    ("--seed", "N", "The same seed gives the same model; 0 unless given."),
    ("--discrete", "COLUMN", "Read this column as states. May be repeated, as may the next five."),
    ("--gaussian", "COLUMN", "Read this column as numbers."),
    ("--ignore", "COLUMN", "Leave this column out."),
    ("--missing", "TEXT", "Text that stands for an empty cell, such as NA."),
    ("--require", "ARC", "An arc that must be there, as 'A -> B'; * is every node."),
    ("--forbid", "ARC", "An arc that must not be there."),
    ("--max-parents", "N", "The most parents that a node may have."),
    ("--start", "MODEL", "Start from this model's arcs, and keep its states."),
    (
        "--score",
        "NAME",
        "bic (the default); predictive (the default for an ensemble of tables), "
        "bdeu, k2 or dpsm for tables; bge for Gaussian data.",
    ),
    ("--score-prior", "X", "The score's prior: 1 for bdeu and bge, 10 for dpsm, unless given."),
    ("--prior", "X", "Imagined rows spread over each fitted table; 1 unless given."),
    ("--search", "NAME", "auto (the default), orders, exact, hc, tabu, naive-bayes or evolution."),
    ("--target", "COLUMN", "The class, for naive-bayes."),
    ("--restarts", "N", "Independent runs of the search."),
    ("--patience", "N", "Fruitless disturbances before a search over orders ends."),
    ("--ensemble", "KIND", "speciated or bootstrap: write a folder of networks."),
    ("--members", "N", "The most members of an ensemble; 20 unless given."),
    ("--combine", "RULE", "average (the default), or vote by the members' error records."),
    ("--preset", "NAME", "paper: the evolution as Yoo, Kim and Cho set it."),
    ("--population", "N", "Evolution: the individuals in a generation."),
    ("--generations", "N", "Evolution: the most generations."),
    ("--survivors", "SHARE", "Evolution: the share that may become parents."),
    ("--crossover", "SHARE", "Evolution: the rate of each crossover."),
    ("--mutation", "SHARE", "Evolution: the rate of each mutation."),
    ("--local-search", "SHARE", "Evolution: the share of children improved by local search."),
    ("--distance", "NAME", "Evolution: kl or structure."),
    ("--radius", "X", "Evolution: the sharing radius; 0 for no sharing."),
    ("--cut", "X", "Evolution: the distance at which clusters are cut."),
    ("--stop-score", "X", "Evolution: stop once individuals reach this score."),
    ("--stop-count", "N", "Evolution: how many must reach it; 1 unless given."),
    ("--workers", "N", "Searches run at once; one for each core unless given."),
    ("--scheduler", "ADDRESS", "Run the searches on this Dask scheduler's workers."),
)


def _options(function: Callable[..., None]) -> Callable[..., None]:
    for flag, metavar, text in reversed(_OPTIONS):
        kind, repeats = _KINDS.get(metavar, str), flag in _REPEATED
        option = click.option(flag, metavar=metavar, type=kind, multiple=repeats, help=text)
        function = option(function)
    return function


@click.command(
    epilog=example(
        "gbnc learn survey.csv -o survey.gbn",
        "gbnc learn survey.csv -o survey.gbn --forbid '* -> Age' --require 'Smoker -> Lung cancer'",
        "gbnc learn survey.csv -o committee --ensemble speciated",
    )
)
@click.argument("data", type=FILE)
@click.option("-o", "--output", type=FILE, required=True, metavar="OUT", help="Where to write.")
@_options
@click.option("--drop-incomplete", is_flag=True, help="Leave out the rows that lack a cell.")
@decimal_option
@format_option()
@all_option
def command(data: str, output: str, output_format: str, show_all: bool, **options: Any) -> None:
    """Find a network's structure from a table, fit it, and write it as a model.

    Ctrl-C writes the best found so far, and exits with status 130.
    """
    from gbndsl.api.learn import learn

    types: dict[str, str] = {}
    for kind in _TYPES:
        for name in options.pop(kind):
            if types.setdefault(name, kind) != kind:
                problem = f"{spell(name)} is given both --{types[name]} and --{kind}"
                raise GbnError(problem, hint="keep one of the two")
    with panics_hidden(data), progress("Learning") as update:
        learned = learn(data, out=output, types=types, progress=update, **options)
    warn(learned.warnings)
    emit([learned.result], output_format, show_all)
    if learned.interrupted:
        click.get_current_context().exit(130)
