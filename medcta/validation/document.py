"""The document that a committee signs. It takes its names from `disclosure`, and all else is numbers."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from medcta import __version__
from medcta.addresses import is_loopback
from medcta.files import digest
from medcta.report import agreement, cells, labels, sections, subgroups
from medcta.report.cells import Cell
from medcta.report.scores import Choices, Row, ScoreTable
from medcta.report.tables import Bold, Table
from medcta.settings import naming, refuse_unknown
from medcta.store.hosts import read_hosts
from medcta.store.ratings import Ratings
from medcta.store.run import RunFolder, ScoredRun
from medcta.types import Metric
from medcta.validation import disclosure, gate

_MAX_CASES, _MAX_GROUPS, _MAX_COLUMNS, _MAX_CLASSES = 100, 20, 4, 8
"""The most that a list or a table shows, so that the document stays a few pages long."""
_MARKED = "marked as harmful by a rater"
_OWN_MACHINE = " (the machine of the run, unless that port is a tunnel)"
_UNRECORDED = "not recorded by the release that made this run"
_RESULTS = {
    "pass": "Pass: every rule is met.",
    "fail": "Fail: at least one rule is not met.",
    "inconclusive": "Inconclusive: no rule fails, but not every rule is shown to be met.",
}
_SOURCES = {
    "Recorded": "its replies were supplied, and medcta did not call it",
    "AgentsOwn": "an outside agent, with its own model",
}
_HOW_RULES_PASS = (
    "A rule passes if the whole 95% interval is on its side, and fails if none of it is. Otherwise it is "
    "inconclusive. Limits are in percent, or for a drop or a rise in points."
)
_MADE_BEFORE = "Supplied replies existed before the run, so whoever wrote the rules may have seen them."
_GROUPS = (
    f"n counts the cases that a score rests on. A group with fewer than {subgroups.SMALL} is left out of the "
    "test. About 1 test in 20 finds a difference by chance, and a test of few cases can miss a real one. "
    "A slice with one group, or with very many, is left out."
)
_KAPPA = (
    "The run's verdicts are those of its judge or its rules. Kappa is the agreement beyond chance: 0 is "
    "none, and 1 is perfect. Every rating counts here, whether or not its answer was drawn at random."
)
_LIMITS = (
    "The scores hold for these cases, and for the model and its settings as they were in this run. They may "
    "not hold for other patients, or after an update.",
    "A 95% interval covers the chance in the choice of cases. It does not cover a wrong answer key, cases "
    "that are unlike real use, or a judge's bias, unless the score is a reviewed one.",
    "This document records a test. It claims no conformity with any law, regulation or standard.",
    "It holds no text or id of a case. The run's report.html has those, with every setting and warning.",
)


def document(
    run: ScoredRun,
    accept: Sequence[str],
    against: ScoredRun | None,
    choices: Choices,
    titles: Mapping[str, str],
    slices: Sequence[str],
) -> str:
    """The whole page. `slices` are those whose groups may be named, besides the usual ones and the rules'."""
    verdicts, table = (
        gate.verdicts(run, accept, against, choices, with_stored=True),
        ScoreTable([run], choices),
    )
    known = [name for info in table.datasets.values() for name in subgroups.slice_names(info.tasks)]
    metrics = (metric.name for info in run.datasets.values() for metric in info.metrics)
    with naming("export"):
        refuse_unknown(slices, dict.fromkeys(known), "slice")
        refuse_unknown(titles, dict.fromkeys([*table.models, *run.datasets, *metrics]), "name")
    named = {*slices, *filter(None, (verdict.rule.find_slice(known) for verdict in verdicts))}
    parts = _Parts(table, verdicts, against, disclosure.Disclosure(titles, named))
    found = {
        "What was tested": parts.tested(),
        "Acceptance rules": parts.rules(),
        "Scores": parts.scores(),
        "Subgroups": parts.by_group(),
        "Harm": parts.harms(),
        "Agreement with people's ratings": parts.agreement(),
        "Where data was sent": parts.hosts(),
        "Limits": parts.limits(),
    }
    content = {
        "result": list(parts.result()),
        "subject": parts.subject(),
        "sections": {name: [*tables] for name, tables in found.items()},
    }
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    jinja.tests["bold"] = lambda cell: isinstance(cell, Bold)
    template = jinja.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    made = {"digest": digest(repr(content))[:12], "version": __version__, "today": _time(datetime.now(UTC))}
    return template.render(content | made).encode("ascii", "xmlcharrefreplace").decode()


class _Parts:
    def __init__(
        self,
        table: ScoreTable,
        verdicts: Sequence[gate.Verdict],
        against: ScoredRun | None,
        shown: disclosure.Disclosure,
    ) -> None:
        self._table, self._verdicts, self._against, self._shown = table, verdicts, against, shown
        self._run, self._infos = table.runs[0], list(table.datasets.values())
        self._rows = [row for info in self._infos for row in table.on(info.name).values()]
        self._stored = {verdict.rule: gate.stored_rule(self._run, verdict.rule) for verdict in verdicts}
        self._is_supplied = any(disclosure.provider(row) == "Recorded" for row in self._rows)
        self._sliced = {info.name: sections.by_slice(table, info) for info in self._infos}
        self._ratings, _ = Ratings(self._run.path).read()
        self._marked: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._rated: dict[tuple[str, str], set[str]] = defaultdict(set)
        for answer in RunFolder(self._run.path).answers(self._run) if self._ratings else ():
            for model, dataset, episode in answer.episodes if answer.id in self._ratings else ():
                self._rated[model, dataset].add(episode.task)
                self._marked[model, dataset] += [
                    episode.task for r in self._ratings[answer.id].values() if r.harm
                ]

    def subject(self) -> str:
        return "; ".join(map(self._who, self._rows))

    def result(self) -> Iterator[str]:
        """What a reader must know before anything else."""
        if not self._verdicts:
            yield "No acceptance rule was given, so this document gives no verdict."
        else:
            yield _RESULTS[gate.overall(self._verdicts)]
        for row, own in self._by_row().items():
            outcomes = Counter[str](
                gate.overall([v for v in own if v.rule == rule]) for rule in {v.rule for v in own}
            )
            counts = ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in _RESULTS)
            yield f"Rules for {self._who(row)}: {counts}."
        if late := sum(not (kept and kept.in_advance) for kept in self._stored.values()):
            yield f"Rules that were not fixed before the run: {late} of {len(self._stored)}."
        yield from gate.changes_since(self._stored.values())
        for row in self._rows:
            yield from (f"For {self._who(row)}, {said}" for said in labels.declared(row))
            yield from self._harm_found(row)
            sliced = self._sliced[row.info.name][row.name]
            if apart := [f"{s.metric.name} by {s.slice}" for s in sliced if s.verdict == "groups differ"]:
                yield f"The groups differ for {self._who(row)} in {', '.join(apart)}."
            if (coverage := row.coverage())[0] < coverage[1]:
                yield "Only {} of {} attempts of {} are fully scored.".format(*coverage, self._who(row))
            if cells.doubts_of(row.result):
                yield f"The replies of {self._who(row)} suggest a fault in the set-up: see report.html."
        if self._run.manifest.outdated:
            yield "More was played after this scoring, and is left out."
        if left := len(self._run.results) - sum(not row.added for row in self._rows):
            yield f"This document leaves out {left} of the run's {len(self._run.results)} results."
        if any(row.result.role != "model" for row in self._rows):
            yield "A scripted agent follows fixed rules, so its scores say nothing about any model."
        if made := [self._shown.title(info.name) for info in self._infos if disclosure.is_synthetic(info)]:
            yield f"The data of {', '.join(made)} is synthetic, and says nothing about real patients."

    def _harm_found(self, row: Row) -> Iterator[str]:
        """Raters see only some cases, so their marks are never counted against all of them."""
        kinds, who = self._harmed(row), self._who(row)
        marked, rated = kinds.pop(_MARKED, ()), self._rated[row.result.model, row.info.name]
        if harmed := set[int]().union(*kinds.values()):
            yield f"Harm was found for {who} in {len(harmed)} of {len(row.info.tasks)} cases."
        if marked:
            yield f"Raters marked harm for {who} in {len(marked)} of the {len(rated)} cases that they rated."
        for metric in (m for m in row.info.metrics if marked and m.harm and m.kind == "reviewed"):
            yield f"The estimate of harm over all cases is {_figure(row.cell(metric.name))}."

    def tested(self) -> Iterator[Table]:
        manifest, facts = self._run.manifest, []
        for row in {row.name: row for row in self._rows}.values():
            source = _SOURCES.get(disclosure.provider(row)) or disclosure.served(row)
            facts.append(("Model", self._shown.model(row) + f": {source}" * bool(source)))
        for info in self._infos:
            size = f"{len(info.tasks)} cases" + f", each tried {info.repeats} times" * (info.repeats > 1)
            size += f" ({part})" if (part := disclosure.part(info)) else ""
            about = "They are made harder on purpose." if info.twin_of else info.about.purpose
            facts.append(
                ("Cases", f"{self._shown.title(info.name)}: {size}. {about} Version {info.version}.")
            )
        judges = dict.fromkeys(judge for row in self._rows for judge in row.result.judges)
        facts += [
            ("Judge", f"{', '.join(judges)} (a model, which grades what no rule can)" if judges else "none"),
            ("Run started", _time(manifest.started)),
            ("Last scored", _time(manifest.scored_at)),
            ("Started with", f"medcta {manifest.package_version}"),
        ]
        if self._against:
            facts.append(("Earlier run started", _time(self._against.manifest.started)))
        yield Table("", rows=[(Bold(name), text) for name, text in facts])

    def rules(self) -> Iterator[Table]:
        if not self._verdicts:
            yield Table("", notes=["None was given."])
            return
        yes = "yes, but the replies existed already" if self._is_supplied else "yes"
        fixed = [
            (
                rule.text,
                yes if kept and kept.in_advance else "no",
                _time(kept.time) if kept else "with this document",
            )
            for rule, kept in self._stored.items()
        ]
        yield Table(
            "",
            ("Rule", "Fixed before the run", "Given"),
            fixed,
            [_HOW_RULES_PASS, *[_MADE_BEFORE] * self._is_supplied],
        )
        for row, own in self._by_row().items():
            lines: list[Sequence[str]] = []
            for rule, each in itertools.groupby(own, lambda verdict: verdict.rule):
                name = rule.find_slice(subgroups.slice_names(row.info.tasks))
                groups, hidden = self._shown.groups(row.info, name) if name else {}, Counter[str]()
                for v in each:
                    if v.group and v.group not in groups:
                        hidden[v.outcome] += 1
                    else:
                        score = _figure(Cell("", *v.estimate), bool(rule.change), 2) if v.estimate else ""
                        lines.append(
                            (
                                rule.text,
                                groups.get(v.group, "all"),
                                Bold(v.outcome),
                                score,
                                str(v.tasks),
                                v.why,
                            )
                        )
                lines += [
                    (rule.text, f"{n} very small", Bold(outcome), "", "", "") for outcome, n in hidden.items()
                ]
            notes = list(dict.fromkeys(filter(None, map(gate.raters_say, own))))
            if any(verdict.cautions for verdict in own):
                notes.append("The two runs also differ in their cases or settings. medcta gate says how.")
            header = ("Rule", "Group", "Verdict", "Score (95% interval)", "Cases", "Remark")
            yield Table(self._who(row), header, lines, notes)

    def scores(self) -> Iterator[Table]:
        explained: set[str] = set()
        for row in self._rows:
            lines, notes = [], []
            for metric in self._metrics(row):
                cell, title = row.cell(metric.name), self._shown.title(metric.name)
                score = (
                    _figure(cell, metric.kind == "difference") + ", no better than the floor" * cell.at_floor
                )
                meaning = "As above." if metric.description in explained else metric.description
                lines.append((title, score, str(cell.tasks or ""), meaning))
                notes += [
                    "The floor is the best score of a script that ignores the question."
                ] * cell.at_floor
                if metric.kind == "reviewed" and (said := sections.review_note(row, metric)):
                    notes.append(f"{title}: {said}")
            failures = Counter(e.view.failure for e in row.result.episodes if e.view and e.view.failure)
            if known := [
                f"{name} {n}" for name, n in failures.most_common() if name in row.info.about.failures
            ]:
                notes.append(f"Attempts by their class of failure: {', '.join(known)}.")
            notes = [note for note in dict.fromkeys([*notes, row.info.about.rules]) if note]
            explained.update(filter(None, (metric.description for metric in self._metrics(row))))
            yield Table(self._who(row), ("Metric", "Score (95% interval)", "Cases", "Meaning"), lines, notes)
            if 0 < len(classes := row.info.classes) <= _MAX_CLASSES:
                pairs = (pair for e in row.result.episodes if e.view for pair in e.view.confusion)
                counts = Counter((key, said if said in classes else None) for key, said in pairs)
                matrix = [(key, *(str(counts[key, said]) for said in (*classes, None))) for key in classes]
                yield Table("", ("Right answer", *(f"Answered {c}" for c in classes), "No label"), matrix)

    def by_group(self) -> Iterator[Table]:
        note = "The cases are not divided into groups that can be compared."
        for info in self._infos:
            for model, every in self._sliced[info.name].items():
                row = self._table.on(info.name)[model]
                for name, each in itertools.groupby(every, lambda one: one.slice):
                    yield self._groups(row, name, list(each))
                    note = _GROUPS
        yield Table("", notes=[note])

    def _groups(self, row: Row, name: str, found: Sequence[subgroups.Subgroups]) -> Table:
        """Its columns are the most important metrics, and any others on which the groups differ."""
        first = [*self._ruled(row), *(m for m in row.info.metrics if m.harm), *self._metrics(row)]
        main = sorted(found, key=lambda each: first.index(each.metric))[:_MAX_COLUMNS]
        columns = [each for each in found if each in main or each.verdict == "groups differ"]
        groups = dict(itertools.islice(self._shown.groups(row.info, name).items(), _MAX_GROUPS))
        lines = [
            (
                title,
                *(
                    _figure(c.cells[g]) + f"\nn = {c.cells[g].tasks}" + ", too small" * c.is_small(g)
                    for c in columns
                ),
            )
            for g, title in groups.items()
        ]
        lines.append((Bold("Test"), *(Bold(sections.test_text(each)) for each in columns)))
        notes = [
            f"{n} more are not shown, since a table has {_MAX_GROUPS} groups at most, and none very small."
            for n in [len(found[0].cells) - len(groups)]
            if n
        ]
        if any(group != title for group, title in groups.items()):
            notes.append("A group goes by a number where its name might identify someone.")
        header = (name, *(self._shown.title(each.metric.name) for each in columns))
        return Table(f"{self._who(row)}, by {name}", header, lines if groups else [], notes)

    def harms(self) -> Iterator[Table]:
        for row in self._rows:
            lines = [
                (
                    kind.removeprefix("harm: "),
                    str(len(cases)),
                    _numbers(cases),
                    row.info.about.failures.get(kind, ""),
                )
                for kind, cases in self._harmed(row).items()
            ]
            measures = [metric for metric in row.info.metrics if metric.harm]
            notes = [
                f"{self._shown.title(m.name)}: {_figure(row.cell(m.name))}. {m.description}" for m in measures
            ]
            if not lines:
                has_score = any(row.cell(metric.name).value is not None for metric in measures)
                notes.insert(0, "No scored case shows harm." if has_score else "Harm was not measured.")
            elif disclosure.part(row.info) and not row.info.positions:
                notes.append(f"These numbers count the run's own cases, since their rows were {_UNRECORDED}.")
            else:
                notes.append("A case's number is its position in the data, in which the first case is 1.")
            yield Table(self._who(row), ("Harm", "Cases", "Case numbers", "Meaning"), lines, notes)

    def agreement(self) -> Iterator[Table]:
        """Raters go by number, since a rater's name may be that of a file."""
        raters = dict.fromkeys(name for given in self._ratings.values() for name in given)
        sides = {side: side for side in ("the run's verdicts", "the raters' majority")}
        sides |= {name: f"rater {number}" for number, name in enumerate(raters, 1)}
        pairs = {f"{a} and {b}": f"{sides[a]} and {sides[b]}" for a in sides for b in sides}
        found = agreement.of_run(replace(self._run, results=[row.result for row in self._rows]))
        for subject, each in itertools.groupby(found, lambda one: one.subject):
            lines = [(pairs.get(one.between, "two sides"), *one.cells[1:]) for one in each]
            yield Table(subject, [title.capitalize() for title in agreement.HEADER], lines)
        notes = [_KAPPA if found else "No person has rated these answers, so nobody has checked the grading."]
        if lapsed := self._run.lapsed:
            notes.append(f"Rated answers that have changed since, and so do not count: {lapsed}.")
        yield Table("", notes=notes)

    def hosts(self) -> Iterator[Table]:
        record = read_hosts(RunFolder(self._run.path))
        programs = dict.fromkeys(name.partition(" (")[0] for name in record.programs)  # without their files
        notes = {
            "medcta sent nothing to any host.": record.complete and not record.sent,
            "An earlier release worked on this run, and recorded no hosts.": not record.complete,
            "No list of allowed hosts was set.": record.allowed is None,
            f"The run's list of allowed hosts: {', '.join(record.allowed or ['none'])}.": record.allowed
            is not None,
            f"These hosts were refused, and got nothing: {', '.join(record.blocked)}.": record.blocked,
            "Some replies may come from another run, which has its own record.": record.borrowed_from,
            "Supplied replies were made elsewhere, and are beyond this record.": self._is_supplied,
            f"These programs ran beside medcta: {', '.join(programs)}.": programs,
            "An outside agent's or program's own connections are beyond this record and the list.": True,
        }
        lines = [
            (host + _OWN_MACHINE * is_loopback(f"//{host}"), ", ".join(uses))
            for host, uses in record.sent.items()
        ]
        yield Table("", ("Host", "Used as"), lines, [note for note, applies in notes.items() if applies])

    def limits(self) -> Iterator[Table]:
        yield Table("", notes=_LIMITS)

    def _who(self, row: Row) -> str:
        return f"{self._shown.model(row)} on {self._shown.title(row.info.name)}"

    def _by_row(self) -> dict[Row, list[gate.Verdict]]:
        return {
            row: [v for v in self._verdicts if v.row is row]
            for row in dict.fromkeys(v.row for v in self._verdicts)
        }

    def _ruled(self, row: Row) -> list[Metric]:
        found = (rule.find_metric(row.info.metrics) for rule in self._stored)
        return [metric for metric in found if metric and metric in row.info.metrics]

    def _metrics(self, row: Row) -> list[Metric]:
        """The leaderboard's with their corrected forms, those of harm, and those that a rule names."""
        info, usual = row.info, self._table.headline(row.info)
        wanted = [
            *usual,
            *(info.under("corrected", m) for m in usual),
            *self._ruled(row),
            *self._table.own_shares(info),
        ]
        return [m for m in info.metrics if m in wanted or m.harm or m.name in ("PPV", "NPV", "OverTriage")]

    def _harmed(self, row: Row) -> dict[str, set[int]]:
        """The numbers of the cases with each kind of harm."""
        numbers, found = disclosure.case_numbers(row.info), defaultdict(set)
        measures = [metric.name for metric in row.info.metrics if metric.harm]
        for episode in row.result.episodes:
            for name in (
                name for name in measures if name in episode.scores and episode.scores[name].value > 0
            ):
                kind = disclosure.kind_of_harm(row.info, episode)
                found[kind or self._shown.title(name)].add(numbers[episode.task])
        for task in self._marked[row.result.model, row.info.name]:
            found[_MARKED].add(numbers[task])
        return found


def _time(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if moment else _UNRECORDED


def _figure(cell: Cell, in_points: bool = False, digits: int = 1) -> str:
    if cell.value is None or cell.low is None:
        return cell.text
    value, low, high = (f"{number:z.{digits}f}" for number in (cell.value, cell.low, cell.high))
    said = f"{value}{' points' if in_points else '%'} ({low} to {high})"
    return said.replace(" ", "\N{NO-BREAK SPACE}") + ", partly scored" * cell.partial


def _numbers(cases: set[int]) -> str:
    listed = ", ".join(map(str, sorted(cases)[:_MAX_CASES]))
    return listed + f", and {len(cases) - _MAX_CASES} more" * (len(cases) > _MAX_CASES)
