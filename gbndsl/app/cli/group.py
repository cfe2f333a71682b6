"""The table of commands, and what every command does with an error."""

from __future__ import annotations

import sys
from collections import Counter
from importlib import import_module
from typing import Any

import click

from gbndsl import __version__
from gbndsl.app.cli.common import example, memory_option, warn
from gbndsl.core.diagnostics import Diagnostic, GbnError
from gbndsl.core.writing import OUTPUT_HINT, discard_output

COMMANDS = {
    **dict.fromkeys(("run", "query", "check", "diff"), "query_commands"),
    **dict.fromkeys(("fmt", "apply", "prune", "compile", "convert"), "file_commands"),
    **dict.fromkeys(("sample", "predict", "fit", "learn"), "data_commands"),
    **dict.fromkeys(("report", "draw"), "file_commands"),
    "lsp": "query_commands",
}


class Commands(click.Group):
    """Loads only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS and cmd_name not in self.commands:
            module = import_module(f"{__package__}.{COMMANDS[cmd_name]}")
            command: click.Command = getattr(module, f"{cmd_name}_command")
            command.name = cmd_name
            self.add_command(command if cmd_name == "lsp" else memory_option(command))
        return self.commands.get(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in COMMANDS and not name.startswith("-") and not ctx.resilient_parsing:
            from gbndsl.core.diagnostics import suggest

            hint = suggest(name, COMMANDS, "commands")
            ctx.fail(f"there is no command {name!r}; {hint}")
        found, command, rest = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            _refuse_repeats(command.context_class(command, ctx, found), rest)
        return found, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GbnError as error:
            warn(error.diagnostics)
        except MemoryError:
            warn([Diagnostic("this machine ran out of memory", hint="set a lower --memory")])
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            discard_output(sys.stdout)
            ctx.exit(141)  # as for a program that the closed pipe's signal ends
        except OSError as error:
            discard_output(sys.stdout)
            problem = f"cannot use {error.filename or 'the output'}: {error.strerror}"
            warn([Diagnostic(problem, hint=OUTPUT_HINT)])
        raise click.exceptions.Exit(2)


def _refuse_repeats(ctx: click.Context, args: list[str]) -> None:
    """click would keep the last value of an option that takes only one, and say nothing."""
    try:
        _, _, given = ctx.command.make_parser(ctx).parse_args(list(args))
    except click.UsageError:  # the command's own parsing reports it
        return
    for option, count in Counter(given).items():
        if count > 1 and isinstance(option, click.Option) and not option.multiple:
            names = " / ".join(option.opts)
            ctx.fail(f"{names} is given {count} times, and can be given only once")


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=example("gbnc run scenario.gbn", "gbnc diff --against origin/main --max-kl 0.5"),
)
@click.version_option(__version__, prog_name="gbnc", message="%(prog)s %(version)s")
def cli() -> None:
    """Bayesian networks as code.

    The exit status is 0 if everything held, 1 if an assertion or limit failed, and 2 if
    something could not be evaluated.
    """
