"""What an agent looked at, and what that says of a wrong answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any
from urllib.parse import parse_qsl

from medcta.benchmarks.medagentbench.charts import lab_results, next_link, read_page, resources
from medcta.benchmarks.medagentbench.client import within
from medcta.benchmarks.medagentbench.course import Step
from medcta.benchmarks.medagentbench.orders import Fault
from medcta.benchmarks.medagentbench.tasks import LABS, LOINC, EhrEpisode, EhrTask, LabResult, dig, is_number


@dataclass(frozen=True)
class Read:
    """A GET that the server answered."""

    path: list[str]
    query: list[tuple[str, str]]
    page: Any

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

    def rules_out(self, mrn: str, code: str) -> bool:
        """Whether this search would have found the patient's results of this lab."""
        if mrn not in self.patients or self.path[-1] not in ("Observation", "$everything"):
            return False
        if any(not category.endswith("laboratory") for category in self.values("category")):
            return False
        if codes := self.values("code", "combo-code"):
            return code in codes or f"{LOINC}|{code}" in codes
        return next_link(self.page) is None


class Evidence:
    def __init__(self, task: EhrTask, episode: EhrEpisode, steps: Sequence[Step]) -> None:
        self.task, self.chart, self.code = task, episode.chart, LABS.get(task.kind, "")
        self.deciding = episode.chart.deciding(task.kind)
        self.reads = []
        for command, outcome in steps:
            if command.verb == "GET" and outcome and outcome.ok:
                path, _, query = (within(command.url, episode.base) or "").partition("?")
                self.reads.append(Read(path.split("/"), parse_qsl(query), read_page(outcome.text)))
        found = [resource for read in self.reads for resource in resources(read.page)]
        self.seen = set(lab_results(found, task.mrn, self.code))

    def retrieved(self) -> bool:
        """Whether the agent got a result of the lab or, where none counts, asked in a way that would have."""
        searched = any(read.rules_out(self.task.mrn, self.code) for read in self.reads)
        return bool(self.seen) or (searched and not self.deciding)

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
