"""`medcta judge-check`."""

import argparse
import functools
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from medcta.catalogue import dataset_flags, entries
from medcta.cli.arguments import (
    Commands,
    add_host_flag,
    add_judge_flags,
    add_reuse_flag,
    add_set_flag,
    command_line,
    positive,
)
from medcta.errors import InputError

if TYPE_CHECKING:
    from medcta.config.schema import RunConfig
    from medcta.judge_check.asking import Answered, Question
    from medcta.store.run import ScoredRun

_ANSWER_TASKS, _RUBRIC_TASKS = 30, 10


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("judge-check", help="test a judge on answers whose right grade is known")
    parser.set_defaults(handler=_check)
    add = parser.add_argument
    add(
        "source",
        nargs="?",
        metavar="DATA|RUN",
        help="a dataset's folder or file, a config, a run with its ratings, or craft_md or healthbench "
        f"for physicians' grades; by default {entries()[0].title}",
    )
    add("--data", metavar="PATH", help="the data to read, or 'sample' for the synthetic one")
    add_judge_flags(parser)
    add(
        "--probes",
        type=str.lower,
        choices=("answers", "rubrics", "all", "none"),
        help="test the grading of final answers (the default), of trajectories and reasoning, or of both; "
        "none skips the probes, and grades only the rated answers",
    )
    add(
        "--limit",
        type=positive,
        metavar="N",
        help=f"tasks to use ({_ANSWER_TASKS} for answers, {_RUBRIC_TASKS} for rubrics, 500 of healthbench, "
        "all of craft_md)",
    )
    add("--repeats", type=positive, default=2, metavar="K", help="times to ask about each answer (default 2)")
    add(
        "--ratings",
        type=Path,
        action="append",
        default=[],
        metavar="CSV",
        help="your own grades, in the columns task, answer and rating; repeat it for each rater",
    )
    add("--scale", type=float, nargs=2, default=(0, 1), metavar=("LOW", "HIGH"), help="the ratings' range")
    for flag in dataset_flags("judge-check"):
        add(flag.option, metavar=flag.metavar, help=f"{flag.benchmark}: {flag.help}")
    add_set_flag(parser, "any config key, such as judge.max_tokens=200")
    add("-w", "--work-dir", default="outputs/judge_check", metavar="DIR", help="holds the verdicts")
    add_reuse_flag(parser, "keep an earlier check's verdicts")
    add_host_flag(parser)
    add("--dry-run", action="store_true", help="count the verdicts, and send nothing")


def _check(arguments: argparse.Namespace) -> int:
    from medcta.hosts import guarding

    with guarding():
        return _check_judges(arguments)


def _check_judges(arguments: argparse.Namespace) -> int:
    import asyncio

    from medcta.config.schema import MAX_REPEATS
    from medcta.hosts import check_hosts
    from medcta.judge_check import craft_md, healthbench
    from medcta.judge_check.asking import answered_datasets, grade
    from medcta.judge_check.assessment import as_rows, assess
    from medcta.logs import logging_to_file, printable
    from medcta.report import agreement
    from medcta.report.runs import open_run
    from medcta.report.tables import as_csv, as_text
    from medcta.runners.destinations import judging
    from medcta.settings import scrub
    from medcta.store.hosts import recording_hosts
    from medcta.store.run import RunFolder, find_run

    if arguments.repeats > MAX_REPEATS:
        raise InputError(f"--repeats: the limit is {MAX_REPEATS}")
    if not arguments.scale[0] < arguments.scale[1]:
        raise InputError("--scale: give the lowest rating first, and then a higher one")
    data = arguments.data or arguments.source
    datasets: dict[str, Answered] = {}
    notes: list[str] = []
    if is_healthbench := _means_healthbench(arguments):
        if arguments.ratings or arguments.probes not in (None, "none"):
            raise InputError(
                "--ratings and --probes do not apply to healthbench, which has physicians' verdicts"
            )
        config = _config(arguments, "eval_healthbench")
        given = arguments.data or (data if Path(data).name.startswith(healthbench.FILE) else None)
        questions = healthbench.questions(config.datasets[0], given, arguments.limit)
    elif data and (data.lower() == craft_md.NAME or craft_md.find_study(Path(data).expanduser())):
        # Only the config's judges and budget are used.
        config = _config(
            arguments, *((arguments.source, data) if arguments.data and arguments.source else ())
        )
        questions, notes = _physician_questions(arguments, data), [craft_md.CREDIT, craft_md.RULE]
    else:
        rated = open_run(arguments.source).load() if _names_a_run(arguments.source) else None
        if rated and (stored := agreement.as_tables(agreement.of_run(rated))):
            print(printable(as_text(stored)), end="\n\n")
        config = _config(arguments, arguments.source, arguments.data)
        datasets = answered_datasets(config.datasets)
        questions, notes = _questions(arguments, datasets, rated)
    hosts = check_hosts(judging(config.judge, [found.benchmark for found in datasets.values()]))
    if arguments.dry_run:
        print(*_cost(questions), *notes, hosts, sep="\n")
        return 0

    folder = Path(arguments.work_dir).expanduser()
    run = RunFolder(find_run(folder, arguments.reuse)) if arguments.reuse else RunFolder.create(folder)
    again = command_line(arguments, "--reuse", run.path.name)
    with run.held(), logging_to_file(run.path / "logs" / "judge_check.log"), recording_hosts(run):
        try:
            graded, labels = asyncio.run(
                grade(questions, datasets.values(), config.judge, run, config.budget)
            )
        except KeyboardInterrupt:
            print(f"\nStopped. Every verdict so far is stored. To go on:\n  {scrub(again)}", file=sys.stderr)
            raise
        tables, passed = healthbench.assess(graded) if is_healthbench else assess(graded, labels, notes)
        run.write("judge_check.txt", (text := as_text(tables)) + "\n")
        verdicts = run.write("verdicts.csv", as_csv(as_rows(graded)))
    print(printable(text), f"Every verdict, with its reason: {verdicts}", sep="\n")
    return 0 if passed else 1


def _means_healthbench(arguments: argparse.Namespace) -> bool:
    from medcta.judge_check.healthbench import FILE, NAME

    named = Path(arguments.data or arguments.source or "").name.startswith(FILE)
    return named or (arguments.source or "").lower() in (NAME, f"eval_{NAME}")


def _names_a_run(source: str | None) -> bool:
    from medcta.config.load import is_run

    return source is not None and is_run(Path(source).expanduser())


def _config(arguments: argparse.Namespace, source: str | None = None, data: str | None = None) -> "RunConfig":
    from medcta.api.options import read_options
    from medcta.config.load import load_config
    from medcta.config.recognise import flags_for
    from medcta.settings import naming

    recognised = None if _names_a_run(source) else flags_for(source, data)
    names = (
        "judge",
        "judge_base_url",
        "set",
        "allow_host",
        *(flag.key for flag in dataset_flags("judge-check")),
    )
    keywords = {name: getattr(arguments, name) for name in names}
    keywords["data"] = recognised.dataset_keys.get("path") if recognised else data
    flags = read_options(recognised.config if recognised else source, keywords).flags
    config = load_config(flags, plays=bool(recognised))
    if not config.judge:
        raise InputError("there is no judge to check: add --judge openai/NAME --judge-base-url URL")
    for judge in config.judge:
        with naming(f"judge {judge.abbr}"):
            judge.check()
    return config


def _questions(
    arguments: argparse.Namespace, datasets: Mapping[str, "Answered"], run: "ScoredRun | None"
) -> tuple[list["Question"], list[str]]:
    """The probes and rated answers that the flags ask for, and a note on any rubrics that they leave out."""
    from medcta.judge_check.probes import make_probes
    from medcta.judge_check.ratings import probes_of_rows, probes_of_run
    from medcta.review.filled import read_sheets

    probes, limit = [], arguments.limit or _ANSWER_TASKS
    if arguments.probes in (None, "answers", "all"):
        probes += [
            (n, probe) for n, found in datasets.items() for probe in make_probes(found.references, limit)
        ]
    references = {tuple(found.names): found.references for found in datasets.values()}
    rows = read_sheets(arguments.ratings, arguments.scale)
    probes += probes_of_run(run, rows, references) if run else probes_of_rows(rows, references)
    questions = [datasets[name].answer_question(probe, arguments.repeats) for name, probe in probes]
    if arguments.probes in ("answers", "none"):
        if not questions:
            raise InputError(
                "--probes none leaves nothing to check: name a run that has ratings, or add --ratings FILE"
            )
        return questions, []
    rubrics = [
        q for found in datasets.values() for q in found.rubric_questions(arguments.limit or _RUBRIC_TASKS)
    ]
    if not arguments.probes:
        return questions, [f"Add --probes all to check {_rubric_cost(rubrics)}"] if rubrics else []
    if not rubrics and arguments.probes == "rubrics":
        raise InputError(f"--probes rubrics: no judge grades the steps of {', '.join(datasets)}")
    return questions + rubrics, []


def _physician_questions(arguments: argparse.Namespace, data: str) -> list["Question"]:
    from medcta.judge_check import craft_md
    from medcta.judge_check.asking import Question
    from medcta.judge_check.probes import sample_tasks

    if arguments.ratings or arguments.probes not in (None, "none"):
        raise InputError(
            f"--ratings and --probes go with a benchmark's data, and {craft_md.NAME} has only grades"
        )
    graded = craft_md.read_study(
        craft_md.find_study(Path(data).expanduser()) or craft_md.download() / craft_md.FILE
    )
    questions = []
    for case, _ in sample_tasks(graded.references, arguments.limit):
        reference = graded.references[case]
        for probe in graded.diagnoses[case]:
            ask = functools.partial(craft_md.judge_diagnosis, reference, probe.answer)
            questions.append(Question(craft_md.NAME, probe, reference, ask, arguments.repeats))
    return questions


def _cost(questions: Sequence["Question"]) -> list[str]:
    answers = [question for question in questions if not question.probe.metric]
    rubrics = [question for question in questions if question.probe.metric]
    lines = [f"{len(answers)} answers: {sum(q.repeats for q in answers)} verdicts from each judge."]
    return (lines if answers else []) + ([_rubric_cost(rubrics)] if rubrics else [])


def _rubric_cost(rubrics: Sequence["Question"]) -> str:
    metrics = ", ".join(dict.fromkeys(question.probe.metric for question in rubrics))
    copies = len({(question.dataset, question.probe.task, question.probe.kind) for question in rubrics})
    requests = sum(question.requests for question in rubrics)
    return f"{metrics} on {copies} copies of the reference: up to {requests} verdicts from each judge."
