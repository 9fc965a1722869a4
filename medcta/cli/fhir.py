"""`medcta fhir serve`, `generate`, `export` and `tasks`."""

import argparse
from pathlib import Path
from typing import Any

from medcta.cli.arguments import Commands


def add_command(commands: Commands) -> None:
    parser = commands.add_parser(
        "fhir", help="serve, generate or export FHIR charts, or make tasks from them"
    )
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    serve = actions.add_parser("serve", help="serve FHIR resources, read-only, under /fhir/")
    serve.set_defaults(handler=_serve)
    add = serve.add_argument
    add(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="NDJSON, bundles or a folder of them; by default, synthetic charts",
    )
    add("--port", type=int, default=0, metavar="P", help="by default, a free one")
    add("--host", default="127.0.0.1", help="the address to bind (default 127.0.0.1)")

    generate = actions.add_parser("generate", help="write synthetic charts, with their tasks")
    generate.set_defaults(handler=_generate)
    add = generate.add_argument
    add("folder", type=Path, metavar="DIR", help="a new folder, which --data can then name")
    add("--data", type=Path, metavar="PATH", help="a task file or its folder; by default, fresh tasks")
    add("--seed", type=int, default=0, metavar="N")

    export = actions.add_parser("export", help="copy the charts that a task file needs from a server")
    export.set_defaults(handler=_export)
    add = export.add_argument
    add("folder", type=Path, metavar="DIR", help="a new folder, which --data can then name")
    add("--fhir-api-base", required=True, metavar="URL", help="the server, often ending in /fhir/")
    add("--data", type=Path, metavar="PATH", help="a task file or its folder; by default, the download")
    several: dict[str, Any] = dict(action="append", default=[])
    add("--header", **several, metavar="'NAME: VALUE'", help="sent with each request; repeatable")
    add("--patient", **several, metavar="MRN", help="a patient besides the tasks' eval_MRN; repeatable")
    add("--type", **several, metavar="TYPE", help="a resource type, in place of the usual ones; repeatable")

    tasks = actions.add_parser(
        "tasks", help="make agent tasks from charts, split by patient into train and test"
    )
    tasks.set_defaults(handler=_tasks)
    add = tasks.add_argument
    add("records", metavar="RECORDS", help="a bundle, an NDJSON file, a folder of them, or `sample`")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder, for DIR/train and DIR/test")
    add("--tasks", type=int, default=1000, metavar="N", help="in both folders together (default 1000)")
    add("--seed", type=int, default=0, metavar="S")
    add("--protocols", type=Path, metavar="FILE", help="a TOML file; by default, our examples")


def _serve(arguments: argparse.Namespace) -> int:
    from medcta.benchmarks.medagentbench.standalone import serve_forever

    serve_forever(arguments.files, arguments.host, arguments.port, lambda line: print(line, flush=True))
    return 0


def _generate(arguments: argparse.Namespace) -> int:
    from medcta.benchmarks.medagentbench.standalone import generate

    print(*generate(arguments.folder, arguments.data, arguments.seed), sep="\n")
    return 0


def _export(arguments: argparse.Namespace) -> int:
    from medcta.benchmarks.medagentbench.standalone import export_charts

    counts = export_charts(
        arguments.folder,
        arguments.fhir_api_base,
        arguments.data,
        headers=arguments.header,
        patients=arguments.patient,
        types=arguments.type,
    )
    print(f"Copied {', '.join(f'{count:,} {kind}' for kind, count in counts.items())} to {arguments.folder}")
    print(f"To use them: medcta run eval_medagentbench --data {arguments.folder} --model ...")
    return 0


def _tasks(arguments: argparse.Namespace) -> int:
    from medcta.benchmarks.medagentbench.chart_tasks.making import make_tasks

    records = None if arguments.records == "sample" else Path(arguments.records).expanduser()
    made = make_tasks(records, arguments.out, arguments.tasks, arguments.seed, arguments.protocols)
    for name, kinds in made.kinds.items():
        print(f"{arguments.out / name}: {kinds.total():,} tasks on {made.patients[name]:,} patients")
        print("  " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.items()))
    if (total := sum(kinds.total() for kinds in made.kinds.values())) < arguments.tasks:
        print(f"The charts gave only {total:,} of the {arguments.tasks:,} tasks.")
    if made.unused:
        print(f"No task for {', '.join(made.unused)}: the charts lack one of its outcomes.")
    if made.absent:
        print(f"No chart has these codes of `unless`, so they forbid no order: {', '.join(made.absent)}.")
    print(f"Passed over {made.passed_over.total():,} candidates whose key would be in doubt")
    for reason, count in made.passed_over.most_common():
        print(f"  {count:,}: {reason}")
    print(
        "The folders hold the patients' charts: protect them alike."
        if records
        else "The charts are synthetic."
    )
    print(f"To use them: medcta run eval_medagentbench --data {arguments.out / 'test'} --model ...")
    return 0
