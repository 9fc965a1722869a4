"""`medcta gate`."""

import argparse

from medcta.cli.arguments import Commands, add_result_flags
from medcta.errors import InputError

_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}


def add_command(commands: Commands) -> None:
    parser = commands.add_parser(
        "gate",
        help="give a verdict on each acceptance rule",
        epilog="The exit status is 0 if every rule passes, 1 if one fails, 3 if one is inconclusive, and 2 "
        "for bad input.",
    )
    parser.set_defaults(handler=_gate)
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder, or a work folder for its newest run")
    add(
        "--accept",
        action="append",
        default=[],
        metavar="RULE",
        help="such as 'Sensitivity >= 90 by sex'; repeatable. By default, the rules that the run was given",
    )
    add("--against", metavar="RUN", help="the earlier run, for a rule such as 'Accuracy drop <= 3'")
    add_result_flags(parser)
    add("--format", type=str.lower, choices=("text", "markdown"), default="text")


def _gate(arguments: argparse.Namespace) -> int:
    from medcta.logs import printable
    from medcta.report import tables
    from medcta.report.runs import open_run
    from medcta.report.scores import Choices
    from medcta.validation import gate

    run = open_run(arguments.run).load()
    if not (arguments.accept or run.manifest.rules):
        raise InputError(f"{run.path} has no acceptance rules. Give one, as in --accept 'Accuracy >= 80'")
    against = open_run(arguments.against).load() if arguments.against else None
    found = gate.verdicts(run, arguments.accept, against, Choices(arguments.model, arguments.dataset))
    write = tables.as_text if arguments.format == "text" else tables.as_markdown
    print(printable(write(gate.as_tables(found, run))))
    return _STATUS[gate.overall(found)]
