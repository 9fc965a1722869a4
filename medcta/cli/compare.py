"""`medcta compare`, and the flags that it shares with `medcta export`."""

import argparse
from typing import TYPE_CHECKING

from medcta.cli.arguments import Commands, add_result_flags

if TYPE_CHECKING:
    from medcta.report.scores import Choices


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("compare", help="test the differences between models or prompts")
    add_choices(parser)
    parser.add_argument("--format", type=str.lower, choices=("text", "markdown", "csv"), default="text")
    parser.set_defaults(handler=_compare)


def add_choices(parser: argparse.ArgumentParser) -> None:
    """The flags that choose runs, models, datasets, metrics and rules."""
    add, metrics = parser.add_argument, parser.add_mutually_exclusive_group()
    add("runs", nargs="+", metavar="RUN", help="a run's folder, or a work folder for its newest run")
    add_result_flags(parser)
    text = "repeatable; by default, the leaderboard's"
    metrics.add_argument("--metric", action="append", default=[], metavar="NAME", help=text)
    metrics.add_argument(
        "--primary", action="store_true", help="only the one metric that stands for each dataset"
    )
    add("--rules", type=str.lower, choices=("published", "corrected"), help="by default, the published ones")
    add(
        "--against",
        metavar="NAME",
        help="compare each model with this one alone, or with baseline/NAME. `compare` also takes a dataset",
    )


def read_choices(arguments: argparse.Namespace) -> "Choices":
    from medcta.report.scores import Choices

    return Choices(
        models=arguments.model,
        datasets=arguments.dataset,
        metrics=arguments.metric,
        against=arguments.against,
        primary=arguments.primary,
        rules=arguments.rules or "published",
    )


def _compare(arguments: argparse.Namespace) -> int:
    from medcta.logs import printable
    from medcta.report import compare, tables
    from medcta.report.runs import open_run

    runs = [open_run(path).load() for path in arguments.runs]
    found, skipped = compare.compare(runs, read_choices(arguments))
    if arguments.format == "csv":
        text = tables.as_csv(compare.as_rows(found))
    else:
        write = tables.as_text if arguments.format == "text" else tables.as_markdown
        text = write(compare.as_tables(found, skipped))
    print(printable(text.rstrip("\n")))
    return 0
