"""Argument handling that several commands share."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def add_judge_flags(parser: "argparse._ActionsContainer") -> None:
    add = parser.add_argument
    add(
        "--judge",
        action="append",
        default=[],
        metavar="PROVIDER/NAME",
        help="the judge; repeat it for a jury",
    )
    add("--judge-base-url", action="append", default=[], metavar="URL", help="once, or once for each judge")


def add_set_flag(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=purpose)


def add_host_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-host", action="append", metavar="HOST", help="reach no host but these; repeatable"
    )


def add_reuse_flag(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("-r", "--reuse", nargs="?", const="latest", metavar="TIMESTAMP", help=purpose)


def command_line(arguments: argparse.Namespace, *more: str) -> str:
    """The command as it was typed. A flag that is added wins over an earlier one."""
    words = list(arguments.argv)
    if more and arguments.reuse:
        flags = [i for i, word in enumerate(words) if word in ("-r", "--reuse")]
        for index in reversed(flags):
            del words[index : index + 1 + (words[index + 1 : index + 2] == [arguments.reuse])]
    script = Path(sys.argv[0]).name
    if script == "run.py":
        return shlex.join([sys.orig_argv[0], sys.argv[0], *words[1:], *more])
    program = [sys.argv[0]] if script == "medcta" else [sys.orig_argv[0], "-m", "medcta"]
    return shlex.join([*program, *words, *more])


def add_result_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that choose among a run's models and datasets."""
    for flag, default in (("model", "all"), ("dataset", "all but the perturbed ones")):
        text = f"repeatable; by default, {default}"
        parser.add_argument(f"--{flag}", action="append", default=[], metavar="NAME", help=text)
