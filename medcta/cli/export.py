"""`medcta export`."""

import argparse
import dataclasses
import logging
import pkgutil
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medcta.catalogue import export_formats
from medcta.cli.arguments import Commands, positive
from medcta.cli.compare import add_choices, read_choices
from medcta.errors import InputError

if TYPE_CHECKING:
    from medcta.report.paper import PaperTable
    from medcta.store.ratings import Answer
    from medcta.store.run import RunFolder, ScoredRun

log = logging.getLogger(__name__)

_NAMES = {
    "csv": "scores.csv",
    "latex": "leaderboard.tex",
    "markdown": "leaderboard.md",
    "figure": "{figure}.pdf",
    "slices": "slices.csv",
    "messages": "messages.jsonl",
    "ratings": "ratings.csv",
    "validation": "validation.html",
}
_PICTURES = (".pdf", ".svg", ".png")
_BY_SUFFIX = {
    ".tex": "latex",
    ".md": "markdown",
    ".jsonl": "messages",
    ".html": "validation",
} | dict.fromkeys(_PICTURES, "figure")
_NOT_WRITTEN = re.compile(r"\.(jpe?g|gif|tiff?|bmp|webp|e?ps|emf|docx?|odt|rtf|pptx?)")
"""The endings of other pictures and documents."""
_PAPER = ("latex", "markdown", "figure")
_FORMATS_OF = {
    **dict.fromkeys(("model", "dataset"), ("csv", "slices", "messages", "ratings", "validation", *_PAPER)),
    **dict.fromkeys(("primary", "rules"), _PAPER),
    **dict.fromkeys(("against", "label", "slice"), (*_PAPER, "validation")),
    "accept": ("validation",),
    "metric": ("csv", *_PAPER),
    "average": ("latex", "markdown"),
    "figure": ("figure",),
    "passed": ("messages",),
    "baselines": ("csv",),
    "sample": ("ratings",),
    "data": tuple(export_formats()),
}
"""The formats that each flag goes with."""
_RATINGS = re.compile(rb"\brating\b", re.I)


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("export", help="write results as a table, a figure or data, and print where")
    add = parser.add_argument
    add(
        "--format",
        type=str.lower,
        choices=(*_NAMES, *export_formats()),
        help="csv: per-task scores; slices: scores by subgroup; latex, markdown: a table; "
        "messages: the exact conversations; ratings: a sheet of answers for people to rate; "
        "validation: the document to sign, for which --against names an earlier run; "
        f"{'; '.join(f'{name}: {e.help}' for name, e in export_formats().items())}. "
        "By default, what the name given to --out suggests, or else csv",
    )
    add("-o", "--out", type=Path, metavar="PATH", help="by default, in the first run's export/; - prints it")
    add_choices(parser)
    add("--average", action="store_true", help="one table of each dataset's primary score, and their mean")
    add(
        "--figure",
        type=str.lower,
        choices=("scores", "cost", "differences"),
        help="scores with intervals (the default), score against cost, or paired differences",
    )
    add(
        "--label", action="append", default=[], metavar="NAME=TITLE", help="rename a model, dataset or metric"
    )
    add(
        "--passed",
        nargs="?",
        const="",
        metavar="METRIC",
        help="with messages: only the episodes that passed, or that have full marks on METRIC",
    )
    add(
        "--slice",
        action="append",
        default=[],
        metavar="NAME",
        help="with a table or a figure: each group of this slice by itself; with validation: name its groups",
    )
    add("--accept", action="append", default=[], metavar="RULE", help="with validation: as for medcta gate")
    add("--baselines", action="store_true", help="with csv: add the scripted floors and ceilings")
    add("--sample", type=positive, metavar="N", help="with ratings: N answers at random")
    others = " or ".join(export_formats())
    add(
        "--data", type=Path, metavar="PATH", help=f"with {others}: the dataset, if it has moved since the run"
    )
    parser.set_defaults(handler=_export)


def _export(arguments: argparse.Namespace) -> int:
    from medcta.files import refuse_workbook, write_atomic
    from medcta.logs import printable
    from medcta.report.runs import open_run
    from medcta.review.sheet import write_sheet

    form = _format(arguments)
    folders = [open_run(path) for path in arguments.runs]
    name = _NAMES.get(form, form).format(figure=arguments.figure or "scores")
    out = arguments.out.expanduser() if arguments.out else folders[0].path / "export" / name
    if str(out) == "-" and form in (*export_formats(), "figure"):
        raise InputError(f"--out: --format {form} is not text, and cannot be printed")
    if export := export_formats().get(form):
        print(*pkgutil.resolve_name(export.function)(folders[0], out, arguments.data), sep="\n")
        return 0
    if str(out) == "-":
        for text in _text(form, folders, arguments):
            print(printable(text), end="")
        return 0

    out = out / name if out.is_dir() else out
    refuse_workbook(out)
    try:
        if out.exists() and not out.is_file():  # writing replaces it
            raise InputError(f"--out {out}: is a device or a pipe. To print the export, use --out -")
        out = out.resolve() if out.is_symlink() else out
        if out.is_file():
            with out.open("rb") as file:
                if form == "ratings" or _RATINGS.search(file.read(1000)):
                    raise InputError(f"{out} may hold your ratings; name another file with --out")
        if form == "ratings":
            write_sheet(folders[0].path, _to_rate(folders[0].load(), arguments), out)
        elif form == "validation" and out.resolve() == (folders[0].path / "report.html").resolve():
            raise InputError(f"{out} is the run's own report; name another file with --out")
        elif form == "figure":
            write_atomic(out, _figure(folders, arguments, out))
        else:
            write_atomic(out, (text.encode(errors="replace") for text in _text(form, folders, arguments)))
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}; name another place with --out") from error
    print(out)
    return 0


def _format(arguments: argparse.Namespace) -> str:
    """The format that was asked for, if the other arguments go with it."""
    suggested = (
        "figure" if arguments.figure else arguments.out and _BY_SUFFIX.get(arguments.out.suffix.lower())
    )
    out = arguments.out
    if out and not (arguments.format or suggested or out.is_dir()) and out.suffix.lower() not in ("", ".csv"):
        advice = f"end the name in one of .csv, {', '.join(_BY_SUFFIX)}, or give --format"
        if _NOT_WRITTEN.fullmatch(out.suffix.lower()):
            raise InputError(f"--out {out}: medcta does not write {out.suffix} files; {advice}")
        log.warning("%s is written as CSV. For another format, %s", out, advice)
    form: str = arguments.format or suggested or "csv"
    for flag, formats in _FORMATS_OF.items():
        if getattr(arguments, flag) not in (None, False, []) and form not in formats:
            raise InputError(f"--{flag} goes with --format {' or '.join(formats)}")
    if form in _PAPER and len(arguments.slice) > 1:
        raise InputError(f"--format {form} takes one --slice")
    if form == "validation" and out and out.suffix.lower() not in ("", ".html", ".htm") and not out.is_dir():
        raise InputError(f"--out {out}: end the name in .html. For a PDF, print that file from a browser")
    if form in ("ratings", "slices", "validation", *export_formats()) and len(arguments.runs) > 1:
        raise InputError(f"--format {form} takes one run")
    return form


def _text(form: str, folders: Sequence["RunFolder"], arguments: argparse.Namespace) -> Iterable[str]:
    from medcta.report.latex import as_latex
    from medcta.report.markdown import as_markdown_table
    from medcta.report.records import slice_rows
    from medcta.report.tables import as_csv
    from medcta.review.sheet import sheet_text

    runs = [folder.load() for folder in folders]
    if form == "validation":
        return [_document(runs[0], arguments)]
    if form == "messages":
        return _messages(folders, runs, arguments)
    if form == "slices":
        return [as_csv(slice_rows(_narrowed(runs, arguments)[0]))]
    if form in ("latex", "markdown"):
        return [(as_latex if form == "latex" else as_markdown_table)(_paper_table(runs, arguments))]
    if form == "ratings":
        return [sheet_text(runs[0].path, _to_rate(runs[0], arguments))]
    return (as_csv([row]) for row in _score_rows(runs, arguments))


def _to_rate(run: "ScoredRun", arguments: argparse.Namespace) -> list["Answer"]:
    from medcta.review.draws import answers_to_rate, draw

    return draw(run, answers_to_rate(run, arguments.model, arguments.dataset), arguments.sample)


def _figure(folders: Sequence["RunFolder"], arguments: argparse.Namespace, out: Path) -> bytes:
    from medcta.settings import require

    if out.suffix.lower() not in _PICTURES:
        raise InputError(f"--out {out}: a figure's name must end in {', '.join(_PICTURES)}")
    require("figures", "matplotlib", purpose="a figure")
    from medcta.report.figures import as_figure

    shown = _paper_table([folder.load() for folder in folders], arguments)
    return as_figure(shown, arguments.figure or "scores", out.suffix.lower()[1:])


def _paper_table(runs: Sequence["ScoredRun"], arguments: argparse.Namespace) -> "PaperTable":
    from medcta.report.paper import PaperTable
    from medcta.report.subgroups import as_datasets
    from medcta.settings import naming

    choices = read_choices(arguments)
    if arguments.average:
        choices = dataclasses.replace(choices, primary=True, average=True)
    with naming("export"):
        if arguments.slice:
            runs = as_datasets(runs, arguments.slice[0], choices)
            choices = dataclasses.replace(choices, datasets=())
        return PaperTable(runs, choices, _titles(arguments))


def _titles(arguments: argparse.Namespace) -> dict[str, str]:
    titles = {}
    for label in arguments.label:
        name, _, title = (part.strip() for part in label.partition("="))
        if not title:
            raise InputError(f"--label {label}: write NAME=TITLE, such as --label 'Gacc=Goal accuracy'")
        titles[name] = title
    return titles


def _document(run: "ScoredRun", arguments: argparse.Namespace) -> str:
    from medcta.report.runs import open_run
    from medcta.report.scores import Choices
    from medcta.validation.document import document

    against = open_run(arguments.against).load() if arguments.against else None
    choices = Choices(arguments.model, arguments.dataset)
    return document(run, arguments.accept, against, choices, _titles(arguments), arguments.slice)


def _messages(
    folders: Sequence["RunFolder"], runs: Sequence["ScoredRun"], arguments: argparse.Namespace
) -> Iterator[str]:
    from medcta.report.transcripts import message_lines

    for folder, run in zip(folders, _narrowed(runs, arguments), strict=True):
        if run.results:
            yield from (line.decode() for line in message_lines(folder, run, arguments.passed))


def _score_rows(runs: Sequence["ScoredRun"], arguments: argparse.Namespace) -> Iterator[Sequence[Any]]:
    """The chosen rows of `load_run`. With several runs, a last column says whose each row is."""
    from medcta.report.records import task_rows

    tables = [task_rows(run, baselines=arguments.baselines) for run in _narrowed(runs, arguments)]
    headers = [next(rows) for rows in tables]
    columns = [*dict.fromkeys(name for header in headers for name in header), *["run"] * (len(runs) > 1)]
    yield columns
    for run, header, rows in zip(runs, headers, tables, strict=True):
        for row in (dict(zip(header, row, strict=True), run=run.path) for row in rows):
            if not arguments.metric or row["metric"] in arguments.metric:
                yield [row.get(column, "") for column in columns]


def _narrowed(runs: Sequence["ScoredRun"], arguments: argparse.Namespace) -> list["ScoredRun"]:
    """The runs with only the chosen models and datasets."""
    from medcta.settings import naming, refuse_unknown

    results = [result for run in runs for result in run.results]
    with naming("export"):
        refuse_unknown(arguments.model, dict.fromkeys(result.model for result in results), "model")
        refuse_unknown(arguments.dataset, dict.fromkeys(result.dataset for result in results), "dataset")
        refuse_unknown(arguments.metric, dict.fromkeys(name for r in results for name in r.metrics), "metric")

    def wanted(name: str, names: Sequence[str]) -> bool:
        return name in names or not names

    return [
        dataclasses.replace(
            run,
            results=[
                r
                for r in run.results
                if wanted(r.model, arguments.model) and wanted(r.dataset, arguments.dataset)
            ],
            baselines=[r for r in run.baselines if wanted(r.dataset, arguments.dataset)],
        )
        for run in runs
    ]
