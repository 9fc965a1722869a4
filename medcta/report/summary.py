"""The summary files: CSV, text and Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from medcta.report import average, cells, labels, sections, usage
from medcta.report.page import write_page
from medcta.report.scores import ScoreTable
from medcta.report.screen import HEIGHT, INCOMPLETE_LINES, screen
from medcta.report.subgroups import ByModel
from medcta.report.tables import Table, as_csv, as_markdown, as_text
from medcta.store.results import DatasetInfo
from medcta.store.run import RunFolder, ScoredRun
from medcta.store.usage import Usage


def write_reports(scored: ScoredRun, folder: RunFolder, acceptance: Sequence[Table] = ()) -> str:
    """Write the run's summaries and report, and return the text for the terminal.

    `acceptance` holds the verdicts on the run's rules. Its last note is the result of them all.
    """
    table, stem = ScoreTable([scored]), f"summary/summary_{scored.path.resolve().name}"
    sliced = {name: sections.by_slice(table, info) for name, info in table.datasets.items()}
    rows = [row for info in table.datasets.values() for row in _csv_rows(table, info, sliced[info.name])]
    for mean in average.declared(table):
        rows.append([mean.info.name, "-", mean.metric.name, "-", *(c.text for c in mean.cells.values())])
        rows.append([mean.info.name, "-", "labels", "-", *[average.label(table, mean)] * len(mean.cells)])
    folder.write(f"{stem}.csv", as_csv([["dataset", "version", "metric", "mode", *table.models], *rows]))
    folder.write(f"{stem}.md", as_markdown(tables := list(_tables(table, sliced))) + "\n")
    path = folder.write(f"{stem}.txt", (text := as_text(tables)) + "\n")
    page, beside = write_page(table, folder, text, sliced, acceptance)
    keep = f" (keep {beside.name}/ with it)" if beside else ""
    incomplete = any(done < total for done, total in (row.coverage() for row in table.rows.values()))
    places = [f"Summary: {path} (also .csv and .md)", f"Report:  {page}{keep}"]
    return screen(table, places, HEIGHT - INCOMPLETE_LINES * incomplete)


def summary_text(scored: ScoredRun) -> str:
    """The screen that ends a run, with no file written."""
    return screen(ScoreTable([scored]), [])


def _tables(table: ScoreTable, sliced: Mapping[str, ByModel]) -> Iterator[Table]:
    infos = table.datasets.values()
    for info in infos:
        yield sections.scores(table, info)
        for section in (
            sections.corrections,
            sections.repeats,
            sections.juries,
            sections.reviews,
            sections.confusions,
        ):
            yield from section(table, info)
        yield from sections.slices(table, info, sliced[info.name])
    if twins := table.perturbations():
        yield sections.by_metric(table, sections.DROPS, twins)
    yield from usage.usage_tables(table.runs[0])
    if troubles := [*labels.harms(table, infos), *labels.warnings(table)]:
        yield Table("Warnings", notes=troubles)
    every = [cell for info in infos for m in info.metrics for cell in table.column(info, m).cells.values()]
    mean = average.declared(table)
    notes = [*labels.legend(every), *(c.metric.description for c in mean), *labels.of_table(table)]
    yield replace(sections.by_model(table, "Leaderboard", [*table.leaderboard(), *mean]), notes=notes)


def _csv_rows(table: ScoreTable, info: DatasetInfo, sliced: ByModel) -> Iterator[list[str]]:
    """A dataset's rows of the CSV summary. A metric gets a row if any model has it."""
    rows, texts = table.on(info.name), {}
    for model, row in rows.items():
        own = texts[model] = {metric.name: row.cell(metric.name).text for metric in info.metrics}
        for metric in table.headline(info):
            if metric in info.ranked and (found := cells.repeats(row.result, metric)):
                own[f"{metric.name}_pass^{len(found.passes)}"] = f"{found.passes[-1]:.2f}"
                own[f"{metric.name}_sd"] = f"{found.spread:.2f}"
        for metric in table.headline(info) if table.clean(info) else ():
            if (drop := row.drop(metric.name)).value is not None:
                own[f"{metric.name}_drop"] = drop.text
        own["coverage"] = "{}/{}".format(*row.coverage())
        own |= usage.figures(spent := row.result.usage.get("model", Usage()))
        if spent.cost is None:
            del own["cost"]
        if said := labels.of_row(row):
            own["labels"] = "; ".join(said)
        for each in sliced[model]:
            own |= {f"{each.metric.name}[{each.slice}={g}]": sections.group_text(each, g) for g in each.cells}
            own[f"{each.metric.name}[{each.slice}]"] = sections.test_text(each)
    for name in dict.fromkeys(name for own in texts.values() for name in own):
        absent = "" if name == "labels" else cells.NOT_APPLICABLE
        shown = (texts[m].get(name, absent) if m in rows else cells.NOT_RUN for m in table.models)
        yield [info.name, info.version, name, info.mode, *shown]
