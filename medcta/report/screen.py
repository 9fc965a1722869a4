"""The one screen that ends a run: the leaderboard, what is wrong, and where the rest is."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from medcta.report import average, labels, sections, usage
from medcta.report.scores import ScoreTable
from medcta.report.tables import WIDTH, Table, as_text, fits, one_line

HEIGHT = 40
INCOMPLETE_LINES = 9
"""The lines that are kept free below the screen of an incomplete run, for the reasons and the retry."""
_WARNING_LINES, _LABEL_LINES, _HEADER_LINES, _TWIN_LINES = 7, 5, 7, 10
_REST = "... the summary has the rest."


def screen(table: ScoreTable, places: Sequence[str], height: int = HEIGHT) -> str:
    """At most `height` lines of WIDTH columns for four models. `places` say where the files are.

    The datasets share the lines that the labels and warnings leave, and each shows at least its primary
    metric. The perturbations follow, and then, if there is room, the ratings, usage, repeats and juries.
    """
    said, twins = _labels(table), table.perturbations(most=1)
    ending = "\n\n".join(filter(None, [_warnings(table), "\n".join(places)]))
    room = height - (_height(ending) + 1 if ending else 0)
    lines = room - _height(said) - _HEADER_LINES - _TWIN_LINES * bool(twins)
    text = "\n".join(filter(None, [as_text([_leaderboard(table, lines)]), said]))
    if twins:
        shown, left = (
            as_text([sections.by_metric(table, sections.DROPS, twins, narrow=True)]),
            room - _height(text) - 1,
        )
        useful = left >= min(_height(shown), _height(shown) - len(twins) + 2)
        text += "\n\n" + (_cut(shown, left) if useful else "Perturbations: the summary has what each costs.")
    infos = table.datasets.values()
    extras = [
        found for part in (sections.repeats, sections.juries) for i in infos for found in part(table, i)
    ]
    reviews = [found for info in infos for found in sections.reviews(table, info)]
    for extra in [*reviews, *usage.usage_tables(table.runs[0]), *extras]:
        if _height(longer := f"{text}\n\n{as_text([extra])}") <= room:
            text = longer
    return "\n\n".join(filter(None, [text, ending]))


def _leaderboard(table: ScoreTable, lines: int) -> Table:
    """A row for each model, or for each metric if that is too wide and the metrics outnumber the models."""
    mean = average.declared(table)
    every = [*table.leaderboard(), *mean]
    correctable = any(c.info.under("corrected", c.metric) != c.metric for c in every)
    title, columns = "Leaderboard" + ", by the published rules" * correctable, every
    with_intervals = len(table.models) <= 8
    found = sections.by_model(
        table, title, every, "" if not with_intervals else "below" if every[3:] else "beside"
    )
    if not fits(found) and len(table.models) <= len(every):
        if len(every) > (lines := lines - 2 * len(mean)):  # its note takes two
            most = max(1, lines // len({column.info.name for column in every}))
            columns = [*table.leaderboard(most), *mean]
        title += f" ({len(columns)} of its {len(every)} metrics)" * (len(columns) < len(every))
        found = sections.by_metric(table, title, columns, narrow=True)
    legend = labels.legend([cell for c in columns for cell in c.cells.values()])
    return replace(found, notes=[*legend, *(column.metric.description for column in mean)])


def _labels(table: ScoreTable) -> str:
    """The datasets' own notes come first, so that "synthetic" is never what a full screen cuts."""
    notes: dict[str, Sequence[str]] = {}
    others: dict[str, Sequence[str]] = {}
    for name, info in table.datasets.items():
        rows = table.on(name)
        shared = labels.attributed({model: labels.setting(row) for model, row in rows.items()})
        if clean := table.clean(info):  # the summary has a twin's notes, and each model's figures on it
            said = [*info.notes, *labels.of_dataset(table, clean)]
            others |= {name: own} if (own := [label for label in shared if label not in said]) else {}
        else:
            notes[name] = info.notes
            others[name] = [*labels.pooled(rows), *(label for label in shared if label not in info.notes)]
    found = [*labels.attributed(notes), *labels.attributed(others), *labels.served_models(table)]
    return wrapped(f"Labels: {'; '.join(found)}.", _LABEL_LINES) if found else ""


def _warnings(table: ScoreTable) -> str:
    infos = table.datasets.values()
    lines = labels.harms(table, (info for info in infos if not info.twin_of))
    for model in table.models:
        found = {row.info.name: row.coverage() for row in table.rows.values() if row.name == model}
        gaps = {dataset: (scored, total) for dataset, (scored, total) in found.items() if scored < total}
        said = ", ".join(f"{scored}/{total} scored on {where}" for where, (scored, total) in gaps.items())
        if len(gaps) > 2:
            scored, total = map(sum, zip(*found.values(), strict=True))
            said = f"{scored}/{total} scored, with gaps in {len(gaps)} datasets"
        lines += [f"{model}: only {said}."] if gaps else []
    lines += [*labels.warnings(table), *labels.harms(table, (info for info in infos if info.twin_of))]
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
