"""The one screen that ends a run: the leaderboard, what is wrong, and where the rest is."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from medcta.report import sections, usage
from medcta.report.board import CORRECTED, Board, Column, attributed, coverage, pooled, setting
from medcta.report.tables import WIDTH, Table, as_text, column_groups, one_line

HEIGHT = 40
INCOMPLETE_LINES = 9
"""The lines that are kept free below the screen of an incomplete run, for the reasons and the retry."""
_WARNING_LINES, _LABEL_LINES = 7, 5
_REST = "... the summary has the rest."
_INLINE_COLUMNS = 3
"""Up to this many columns, a model's intervals stand beside its scores. With more, they go below."""


def screen(board: Board, places: Sequence[str], height: int = HEIGHT) -> str:
    """At most `height` lines of WIDTH columns for four models. `places` say where the files are.

    A run that is too large for that shows fewer metrics of each dataset, down to the primary one. A small
    run fills the room with its repeats, jury and usage.
    """
    ending = "\n\n".join(filter(None, [_warnings(board), "\n".join(places)]))
    room = height - (_height(ending) + 1 if ending else 0)
    twins = _first_that_fits(
        [t for digits in (1, 0, None) for t in sections.perturbations(board, primary=True, digits=digits)]
    )
    text = _leaderboard(board, room - sum(_height(as_text([table])) + 1 for table in twins))
    for table in twins:
        shown, left = as_text([table]), room - _height(text) - 1
        useful = left >= min(_height(shown), _height(shown) - len(table.rows) + 2)
        text += "\n\n" + (_cut(shown, left) if useful else "Perturbations: the summary has what each costs.")
    extras = [
        table
        for section in (sections.repeats, sections.juries)
        for sheet in board.sheets
        for table in section(board, sheet)
    ]
    for table in [*usage.usage_tables(board), *extras]:
        if _height(longer := f"{text}\n\n{as_text([table])}") <= room:
            text = longer
    return "\n\n".join(filter(None, [text, ending]))


def _leaderboard(board: Board, room: int) -> str:
    """The fullest leaderboard that fits, or else the smallest."""
    correctable = any(metric.name + CORRECTED in sheet.metrics for sheet, metric in board.columns)
    title = "Leaderboard" + ", by the published rules" * correctable
    said, text = _labels(board), ""
    for most in range(max(len(sheet.headline) for sheet in board.sheets), 0, -1):
        columns = [column for column in board.columns if _rank(column) < most]
        shown = [sheet.cell(model, metric.name) for sheet, metric in columns for model in board.models]
        part = f" ({len(columns)} of its {len(board.columns)} metrics)" * (columns != board.columns)
        (table,) = _first_that_fits(list(_layouts(board, title + part, columns)))
        text = "\n".join(filter(None, [as_text([replace(table, notes=sections.legend(shown))]), said]))
        if _height(text) <= room and len(column_groups(table)) == 1:
            break
    return text


def _layouts(board: Board, title: str, columns: Sequence[Column]) -> Iterator[Table]:
    """Ways to show these columns, the best first."""
    with_intervals = f"{title}, with [95% intervals]"
    rows = {(s.info.name, m.name): [s.cell(model, m.name) for model in board.models] for s, m in columns}
    plain = sections.by_model(board, title, columns, None)
    if len(columns) <= _INLINE_COLUMNS:
        yield sections.by_model(board, with_intervals, columns, 1)
    if len(board.models) <= 8:
        below = [["", *(cell.interval() for cell in cells)] for cells in zip(*rows.values(), strict=True)]
        lines = [line for pair in zip(plain.rows, below, strict=False) for line in pair if any(line)]
        yield replace(plain, title=with_intervals, rows=[*lines, *plain.rows[len(below) :]])
    for digits in (1, 0):
        yield sections.by_metric(board, with_intervals, rows, digits)
    yield sections.by_metric(board, title, rows, None)
    yield plain


def _rank(column: Column) -> int:
    """A column's place among those of its dataset, with the primary metric first."""
    sheet, metric = column
    return sorted(sheet.headline, key=lambda other: other != sheet.primary).index(metric)


def _first_that_fits(tables: Sequence[Table]) -> Sequence[Table]:
    """The first table that needs no folding, or else the last."""
    return [table for table in tables if len(column_groups(table)) == 1][:1] or tables[-1:]


def _labels(board: Board) -> str:
    said = {
        sheet.info.name: attributed({m: setting(sheet.info, result) for m, result in sheet.results.items()})
        + pooled(sheet.results)
        # Datasets with figures that must stand beside their scores come first.
        for sheet in sorted(board.sheets, key=lambda sheet: not pooled(sheet.results))
    }
    for twin in board.twins:  # what holds for its clean dataset need not be said again
        clean = said[twin.info.twin_of or ""]
        # Its notes and each model's figures would crowd the screen. The summary has them.
        left_out = (*twin.info.notes, *(name for r in twin.results.values() for name in r.labels))
        if own := [r for r in said.pop(twin.info.name) if r not in clean and not r.startswith(left_out)]:
            said[twin.info.name] = own
    # The datasets' own notes come first, so that "synthetic" is never what a full screen cuts.
    notes = tuple(note for sheet in board.sheets for note in sheet.info.notes)
    found = sorted(attributed(said), key=lambda remark: not remark.startswith(notes)) + board.served()
    return wrapped(f"Labels: {'; '.join(found)}.", _LABEL_LINES) if found else ""


def _warnings(board: Board) -> str:
    lines = sections.unsafe([sheet for sheet in board.sheets if not sheet.clean])
    for model in board.models:
        found = {r.dataset: coverage(r) for r in board.run.results if r.model == model}
        gaps = {dataset: (scored, total) for dataset, (scored, total) in found.items() if scored < total}
        said = ", ".join(f"{scored}/{total} scored on {where}" for where, (scored, total) in gaps.items())
        if len(gaps) > 2:
            scored, total = map(sum, zip(*found.values(), strict=True))
            said = f"{scored}/{total} scored, with gaps in {len(gaps)} datasets"
        lines += [f"{model}: only {said}."] if gaps else []
    lines += [
        *sections.doubts(board.sheets),
        *usage.troubles(usage.spenders(board)),
        *sections.unsafe(board.twins),
    ]
    return _cut("\n".join(["Warnings", *map(wrapped, lines)]), _WARNING_LINES) if lines else ""


def wrapped(text: str, most: int | None = None, rest: str = _REST, indent: str = "") -> str:
    """Text in at most so many lines of the screen. `rest` ends it where it is cut."""
    return textwrap.fill(
        one_line(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=f"{indent}  ",
        break_on_hyphens=False,
        max_lines=most,
        placeholder=f" {rest}",
    )


def _cut(text: str, most: int) -> str:
    lines = text.split("\n")
    return text if len(lines) <= most else "\n".join([*lines[: most - 1], _REST])


def _height(text: str) -> int:
    return text.count("\n") + 1
