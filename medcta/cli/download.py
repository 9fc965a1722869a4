"""`medcta download`."""

import argparse
import importlib
import sys
from pathlib import Path

from medcta.cli.arguments import Commands


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("download", help="fetch a benchmark's data, and print where it is")
    parser.add_argument(
        "benchmark", type=str.lower, choices=("medcta", "medagentbench", "medrbench", "craft_md")
    )
    parser.add_argument("--to", type=Path, metavar="DIR", help="by default, the cache that runs look in")
    parser.set_defaults(handler=_download)


def _download(arguments: argparse.Namespace) -> int:
    source = importlib.import_module(f"medcta.benchmarks.{arguments.benchmark}.download")
    print(source.CREDIT, file=sys.stderr)
    print(source.download(arguments.to))
    return 0
