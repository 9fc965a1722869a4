"""The `medcta` command. Each subcommand imports what it needs late, which keeps `--help` instant."""

import argparse
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from medcta import __version__
from medcta.catalogue import command_modules
from medcta.cli.streams import forgive_write_errors, lost_output
from medcta.errors import InputError, StoreError, Unscored

# Each is a module here with `add_command(commands)`.
COMMANDS = ("run", "listing", "runs", "data", "tools", "review", "judge_check", "compare", "gate", "export")


def main(argv: Sequence[str] | None = None) -> NoReturn:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    forgive_write_errors()
    gc.set_threshold(300_000)  # the default has the collector rescan every imported module many times
    words = sys.argv[1:] if argv is None else argv
    if (is_run := list(words[:1]) == ["run"]) and sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: None)  # a run outlives its terminal
    status = execute(words)
    if problem := lost_output():
        print(f"{'warning' if is_run else 'error'}: cannot write the output: {problem}", file=sys.stderr)
        status = status if is_run else status or 1  # a run's results are in its folder
    gc.freeze()
    if status == 130:  # do not wait for a thread that is in the middle of a model's forward pass
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def execute(argv: Sequence[str]) -> int:
    """Run a command. The status is 0 if complete, 1 if incomplete, 2 for bad input, 130 if interrupted."""
    parser = argparse.ArgumentParser(prog="medcta", description="Evaluate clinical LLM agents.")
    parser.add_argument("--version", action="version", version=f"medcta {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in [*(f"{__name__}.{name}" for name in COMMANDS), *command_modules()]:
        importlib.import_module(module).add_command(commands)
    arguments = parser.parse_args(argv, argparse.Namespace(argv=list(argv)))

    from medcta.logs import logging_to_terminal
    from medcta.settings.scope import command_scope

    try:
        with command_scope(), logging_to_terminal(getattr(arguments, "debug", False)):
            return int(arguments.handler(arguments))
    except (InputError, StoreError, Unscored) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
