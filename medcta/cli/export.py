"""`medcta export`."""

import argparse
import importlib.util
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medcta.cli.arguments import Commands, positive
from medcta.cli.compare import add_choices, read_choices
from medcta.errors import InputError

if TYPE_CHECKING:
    from medcta.report.exhibit import Exhibit
    from medcta.store.run import RunFolder, ScoredRun

_NAMES = {
    "csv": "scores.csv",
    "latex": "leaderboard.tex",
    "figure": "{figure}.pdf",
    "ratings": "ratings.csv",
    "original": "original",
}
_PICTURES = (".pdf", ".svg", ".png")
_BY_SUFFIX = {".tex": "latex"} | dict.fromkeys(_PICTURES, "figure")
_PAPER = ("latex", "figure")
_FORMATS_OF = {
    **dict.fromkeys(("model", "dataset", "metric"), ("csv", *_PAPER)),
    **dict.fromkeys(("primary", "rules", "against", "label"), _PAPER),
    **{"figure": ("figure",), "baselines": ("csv",), "sample": ("ratings",), "data": ("original",)},
}
"""The formats that each flag goes with."""
_RATINGS = re.compile(rb"\brating\b", re.I)


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("export", help="write results as a table, a figure or data, and print where")
    add = parser.add_argument
    add(
        "--format",
        type=str.lower,
        choices=tuple(_NAMES),
        help="csv is per-task scores, latex a table, ratings the answers to rate for judge-check, and "
        "original the predictions for the original MedCTA code. By default, what --out suggests, or csv",
    )
    add("-o", "--out", type=Path, metavar="PATH", help="by default, in the first run's export/; - prints it")
    add_choices(parser)
    add(
        "--figure",
        type=str.lower,
        choices=("scores", "cost", "differences"),
        help="scores with intervals (the default), score against cost, or paired differences",
    )
    add(
        "--label", action="append", default=[], metavar="NAME=TITLE", help="rename a model, dataset or metric"
    )
    add("--baselines", action="store_true", help="with csv: add the scripted floors and ceilings")
    add("--sample", type=positive, metavar="N", help="with ratings: a seeded sample of N answers")
    add("--data", type=Path, metavar="PATH", help="with original: the dataset, if it has moved since the run")
    parser.set_defaults(handler=_export)


def _export(arguments: argparse.Namespace) -> int:
    from medcta.cli.logs import printable
    from medcta.files import refuse_workbook, write_atomic
    from medcta.report.rating_sheet import write_sheet
    from medcta.report.runs import open_run

    form = _format(arguments)
    folders = [open_run(path) for path in arguments.runs]
    name = _NAMES[form].format(figure=arguments.figure or "scores")
    out = arguments.out.expanduser() if arguments.out else folders[0].path / "export" / name
    if str(out) == "-" and form in ("original", "figure"):
        raise InputError(f"--out: --format {form} is not text, and cannot be printed")
    if form == "original":
        from medcta.benchmarks.medcta.export import export_predictions

        print(*export_predictions(folders[0], out, arguments.data), sep="\n")
        return 0
    if str(out) == "-":
        for text in _text(form, folders, arguments):
            print(printable(text), end="")
        return 0

    out = out / name if out.is_dir() else out
    refuse_workbook(out)
    try:
        if out.is_file():
            with out.open("rb") as file:
                if form == "ratings" or _RATINGS.search(file.read(1000)):
                    raise InputError(f"{out} may hold your ratings; name another file with --out")
        if form == "ratings":
            write_sheet(folders[0].load(), out, arguments.sample)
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
    form: str = arguments.format or suggested or "csv"
    for flag, formats in _FORMATS_OF.items():
        if getattr(arguments, flag) and form not in formats:
            raise InputError(f"--{flag} goes with --format {' or '.join(formats)}")
    if form in ("ratings", "original") and len(arguments.runs) > 1:
        raise InputError(f"--format {form} takes one run")
    return form


def _text(form: str, folders: Sequence["RunFolder"], arguments: argparse.Namespace) -> Iterable[str]:
    from medcta.report.latex import as_latex
    from medcta.report.rating_sheet import rating_rows
    from medcta.report.tables import as_csv

    runs = [folder.load() for folder in folders]
    if form == "latex":
        return [as_latex(_exhibit(runs, arguments))]
    rows = rating_rows(runs[0], arguments.sample) if form == "ratings" else _score_rows(runs, arguments)
    return (as_csv([row]) for row in rows)


def _figure(folders: Sequence["RunFolder"], arguments: argparse.Namespace, out: Path) -> bytes:
    if out.suffix.lower() not in _PICTURES:
        raise InputError(f"--out {out}: a figure's name must end in {', '.join(_PICTURES)}")
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("figures need matplotlib: pip install 'medcta[figures]'")
    from medcta.report.figures import as_figure

    shown = _exhibit([folder.load() for folder in folders], arguments)
    return as_figure(shown, arguments.figure or "scores", out.suffix.lower()[1:])


def _exhibit(runs: Sequence["ScoredRun"], arguments: argparse.Namespace) -> "Exhibit":
    from medcta.report.exhibit import exhibit

    renamed = {}
    for label in arguments.label:
        name, _, title = (part.strip() for part in label.partition("="))
        if not title:
            raise InputError(f"--label {label}: write NAME=TITLE, such as --label 'Gacc=Goal accuracy'")
        renamed[name] = title
    return exhibit(runs, read_choices(arguments), renamed)


def _score_rows(runs: Sequence["ScoredRun"], arguments: argparse.Namespace) -> Iterator[Sequence[Any]]:
    """The chosen rows of `load_run`. With several runs, a last column says whose each row is."""
    from medcta.report.records import task_rows
    from medcta.settings import naming, refuse_unknown

    results = [r for run in runs for r in (*run.results, *(run.baselines if arguments.baselines else ()))]
    known = {
        "model": [result.model for result in results],
        "dataset": [result.dataset for result in results],
        "metric": [name for result in results for name in result.metrics],
    }
    with naming("export"):
        for column, names in known.items():
            refuse_unknown(getattr(arguments, column), dict.fromkeys(names), column)
    wanted = {column: names for column in known if (names := getattr(arguments, column))}
    tables = [task_rows(run, baselines=arguments.baselines) for run in runs]
    headers = [next(rows) for rows in tables]
    columns = [*dict.fromkeys(name for header in headers for name in header), *["run"] * (len(runs) > 1)]
    yield columns
    for run, header, rows in zip(runs, headers, tables, strict=True):
        for row in (dict(zip(header, row, strict=True), run=str(run.path)) for row in rows):
            if all(row[column] in names for column, names in wanted.items()):
                yield [row.get(column, "") for column in columns]
