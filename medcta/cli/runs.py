"""`medcta runs` and `medcta show`."""

import argparse
from pathlib import Path

from medcta.cli.arguments import Commands
from medcta.errors import InputError


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("runs", help="list runs, with their models, coverage, cost and state")
    parser.add_argument("work_dir", nargs="?", type=Path, metavar="WORK_DIR", help="by default, outputs")
    parser.set_defaults(handler=_runs)

    parser = commands.add_parser("show", help="print a run's scores so far, or a task's exact messages")
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder, or a work folder for its newest run")
    add("--task", action="append", default=[], metavar="ID[,ID...]", help="* is a wildcard")
    add("--model", action="append", default=[], metavar="NAME", help="with --task: only this model")
    add("--dataset", action="append", default=[], metavar="NAME", help="with --task: only this dataset")
    parser.set_defaults(handler=_show)


def _runs(arguments: argparse.Namespace) -> int:
    from tabulate import tabulate

    from medcta.api.inspecting import RUN_COLUMNS, run_rows
    from medcta.logs import printable

    folder = (arguments.work_dir or Path("outputs")).expanduser()
    rows = run_rows(folder) if arguments.work_dir or folder.exists() else []
    print(
        printable(
            tabulate(rows, RUN_COLUMNS, disable_numparse=True) if rows else f"There is no run in {folder}."
        )
    )
    return 0


def _show(arguments: argparse.Namespace) -> int:
    from medcta.api.inspecting import scores_text, task_lines
    from medcta.api.options import task_ids
    from medcta.logs import printable
    from medcta.report.runs import open_run

    run = open_run(arguments.run)
    if not arguments.task and (arguments.model or arguments.dataset):
        raise InputError("--model and --dataset go with --task")
    patterns = task_ids(arguments.task)
    for text in (
        task_lines(run, patterns, arguments.model, arguments.dataset) if patterns else [scores_text(run)]
    ):
        print(printable(text))
    return 0
