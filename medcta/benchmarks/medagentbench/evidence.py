"""What an agent looked at, and what that says of a wrong answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import fmean
from typing import Any
from urllib.parse import parse_qsl

from medcta.benchmarks.medagentbench.charts import CUT, lab_results, next_link, read_page, resources
from medcta.benchmarks.medagentbench.client import within
from medcta.benchmarks.medagentbench.orders import Fault, instant
from medcta.benchmarks.medagentbench.searches import split_prefix
from medcta.benchmarks.medagentbench.tasks import (
    DAY_AGO,
    DAY_KINDS,
    LABS,
    LOINC,
    NOW,
    YEAR_AGO,
    EhrEpisode,
    EhrTask,
    LabResult,
    dig,
    is_number,
    items,
)
from medcta.benchmarks.medagentbench.trajectory import Exchange
from medcta.benchmarks.medagentbench.writes import Written, patient_of

_MINUTE = timedelta(minutes=1)
_NARROWS_NO_FURTHER = re.compile(
    r"(patient|subject)([.:].*)?|(combo-)?code|category|date|_(?!id|has|last|tag).*"
)
_BOUNDS = {"gt": (1,), "sa": (1,), "ge": (0, 1), "lt": (-1,), "eb": (-1,), "le": (-1, 0), "ne": (-1, 1)}
"""For each prefix of a date, whether it admits what is earlier (-1), the same (0) or later (1)."""


@dataclass(frozen=True)
class Read:
    """A GET that the server answered."""

    path: list[str]
    query: list[tuple[str, str]]
    page: Any
    is_cut: bool

    def values(self, *names: str) -> list[str]:
        """What the query gives for these parameters, under any modifier or chain."""
        return [
            item
            for name, value in self.query
            if name.replace(":", ".").partition(".")[0] in names
            for item in value.split(",")
            if item
        ]

    @property
    def patients(self) -> list[str]:
        if self.path[0] == "Patient":
            named = self.path[1:2] + self.values("identifier", "_id")
        else:
            named = self.values("patient", "subject")
        return [name.replace("|", "/").rpartition("/")[2] for name in named]

    def would_find(self, mrn: str, code: str, moment: datetime) -> bool:
        """Whether this search would have matched a result of the patient's lab from that moment."""
        if mrn not in self.patients or self.path[-1] not in ("Observation", "$everything", "_search"):
            return False
        if any(not category.endswith("laboratory") for category in self.values("category")):
            return False
        others = {pair for pair in self.query if pair[1] and not _NARROWS_NO_FURTHER.fullmatch(pair[0])}
        if any(name != "status" or "final" not in value.split(",") for name, value in others):
            return False
        if not all(admits(bound, moment) for bound in self.values("date")):
            return False
        if codes := self.values("code", "combo-code"):
            return code in codes or f"{LOINC}|{code}" in codes
        return next_link(self.page) is None

    @property
    def is_newest_first(self) -> bool:
        return self.values("_sort")[:1] == ["-date"] or ("_sort:desc", "date") in self.query

    @property
    def withholds(self) -> bool:
        """Whether the search has matches that its page does not show, and they may be the newest."""
        shown = bool(items(self.page, "entry"))
        more = next_link(self.page) or (dig(self.page, "total") and not shown)
        return bool(more) and not (shown and self.is_newest_first)


def admits(bound: str, moment: datetime, now: datetime = NOW) -> bool:
    """Whether a search's `date`, such as ge2023-11-12, lets a result from that moment through."""
    prefix, text = split_prefix(bound.replace(" ", "+"))
    limit = instant(text) or instant(f"{text}Z") if "T" in text else None
    ours: Any = moment if limit else moment.isoformat()[: len(text)]
    theirs: Any = limit or (now.isoformat() if text.startswith("%") else text)
    return (ours > theirs) - (ours < theirs) in _BOUNDS.get(prefix, (0,))


class Evidence:
    def __init__(self, task: EhrTask, episode: EhrEpisode, steps: Sequence[Exchange]) -> None:
        self.task, self.chart, self.code = task, episode.chart, LABS.get(task.kind, "")
        self.deciding = episode.chart.deciding(task.kind)
        self.reads = []
        for command, outcome in steps:
            if command.verb == "GET" and outcome and outcome.ok:
                path, _, query = (within(command.url, episode.base) or "").partition("?")
                page, is_cut = read_page(outcome.text), CUT in outcome.text
                self.reads.append(Read(path.split("/"), parse_qsl(query), page, is_cut))
        found = [resource for read in self.reads for resource in resources(read.page)]
        self.seen = set(lab_results(found, task.mrn, self.code))

    def retrieved(self) -> bool:
        """Whether the agent got a result of the lab or, where none counts, asked in a way that would have."""
        return bool(self.seen) or self.found_none()

    def found_none(self) -> bool:
        """Whether no result counts, and the agent's searches showed that for the whole period in question."""
        kind = self.task.kind
        start = DAY_AGO if kind in DAY_KINDS else YEAR_AGO if kind == 10 else NOW.replace(year=2000)
        read_on = bool(self.seen) and not self._left_a_page()
        whole = [read for read in self.reads if not read.withholds or (read_on and next_link(read.page))]
        return not self.deciding and all(
            any(read.would_find(self.task.mrn, self.code, moment) for read in whole)
            for moment in (start + _MINUTE, NOW - _MINUTE)
        )

    def names_of(self, patient: str) -> set[str]:
        """The ids and identifiers that the chart and the agent's reads show for this patient."""
        own = {self.task.mrn, self.chart.patient_id} - {""}
        named, found = own if patient in own else {patient}, set()
        # On many servers a patient's id is not the MRN, and the agent finds it by a search.
        for read in self.reads:
            for resource in resources(read.page):
                if dig(resource, "resourceType") == "Patient":
                    names = {str(dig(each, "value")) for each in items(resource, "identifier")}
                    names.add(str(dig(resource, "id")))
                    found |= names if names & named else set()
                elif read.patients and named.issuperset(read.patients):
                    found.update(Written(resource).patients)
        return named | found

    def is_for(self, write: Written, key: Written) -> bool:
        """Whether a write names the key's patient, or else the task's, and nobody else."""
        due = key.patient or patient_of(self.task)
        return self.names_of(due).issuperset(write.patients) if write.patients else not key.needs_patient

    def explain(self, fault: Fault, answer: Any) -> Fault:
        """A fault that depends on the chart, with its likely cause where the transcript shows one."""
        asked = [patient for read in self.reads for patient in read.patients]
        if self.task.kind != 1 and asked and self.task.mrn not in asked:
            return Fault(
                "wrong patient", f"{fault.reason}; it looked up {asked[0][:64]}, not {self.task.mrn}"
            )
        missed = [result for result in self.deciding if result not in self.seen]
        if missed and self.seen and self._left_a_page():
            return Fault(
                "first page only", f"{fault.reason}; {self._name(missed[0])} was on a page it did not read"
            )
        stale = [r for r in self.chart.results if r not in self.deciding and r.value == dig(answer, 0)]
        if stale and not any(result.value == stale[0].value for result in self.deciding):
            why = "not the latest" if self.deciding and self.task.kind != 6 else "more than 24 hours old"
            return Fault("stale value", f"{fault.reason}; {self._name(stale[0])} is {why}")
        if self.task.kind == 6 and self._averages_too_many(dig(answer, 0)):
            return Fault("stale value", f"{fault.reason}; its mean includes results more than 24 hours old")
        return fault

    def _averages_too_many(self, mean: Any) -> bool:
        if not is_number(mean) or self.seen <= set(self.deciding):
            return False
        return bool(abs(mean - fmean(result.value for result in self.seen)) < 0.1)

    def _left_a_page(self) -> bool:
        pages = [r.page for r in self.reads if lab_results(resources(r.page), self.task.mrn, self.code)]
        return next_link(pages[-1]) is not None

    def _name(self, result: LabResult) -> str:
        return f"the {self.code} of {result.value:g} at {result.time}"
