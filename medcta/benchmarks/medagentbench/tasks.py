"""What a task is, and what an episode leaves behind."""

import re
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any

from pydantic import Field

from medcta.environments.transcript import Ending, Step, Transcript
from medcta.types import Record, Task

NOW = datetime(2023, 11, 13, 10, 15, tzinfo=UTC)
DAY_AGO = NOW - timedelta(hours=24)
YEAR_AGO = NOW.replace(year=NOW.year - 1)

KINDS = {
    1: "find a patient",
    2: "age",
    3: "record blood pressure",
    4: "latest magnesium",
    5: "replace magnesium",
    6: "mean glucose",
    7: "latest glucose",
    8: "referral",
    9: "replace potassium",
    10: "repeat HbA1c",
}
OWN = 0
"""The kind of a task that none of those rules grades. It carries its own key, or refsol.py knows it."""
QUERY_KINDS = frozenset({1, 2, 4, 6, 7})
DAY_KINDS = frozenset({4, 5, 6})
"""The kinds that look only at the past 24 hours."""
CONDITIONAL_KINDS = frozenset({5, 9, 10})
"""The kinds whose order depends on a lab result."""
LABS = {4: "MG", 5: "MG", 6: "GLU", 7: "GLU", 9: "K", 10: "A1C"}

LOINC = "http://loinc.org"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
NDC = "http://hl7.org/fhir/sid/ndc"
SNOMED = "http://snomed.info/sct"
VITAL_SIGNS = {
    "system": "http://hl7.org/fhir/observation-category",
    "code": "vital-signs",
    "display": "Vital Signs",
}
SYNTHETIC_SOURCE = "#medcta-synthetic"
"""The `meta.source` of generated resources, by which they are known on any server."""

NO_KEY = (
    "id: should begin with task1_ to task10_, which says how a published kind is graded. "
    "A task of your own needs sol, writes or grader, or a refsol file that grades it"
)

# What an instruction must speak of, for its kind's rule to be its own.
SUBJECTS = {
    1: r"\bMRN\b|record number|identifier",
    2: r"\bage\b|how old",
    3: r"blood pressure|\bBP\b",
    4: r"magnesium|(?-i:\bM[Gg]\b)",
    5: r"magnesium|(?-i:\bM[Gg]\b)",
    6: r"glucose|blood sugar|\b(CBG|GLU)\b",
    7: r"glucose|blood sugar|\b(CBG|GLU)\b",
    8: r"\brefer",
    9: r"potassium|(?-i:\bK\b)",
    10: r"a1c|glycated",
}
_STATISTIC = re.compile(
    r"\b(average|mean|median|highest|lowest|maximum|minimum|oldest|earliest|how many)\b", re.I
)
_WINDOW = re.compile(r"\b(?:last|past|previous) (\d+ )?(hour|day|week|month|year)s?\b", re.I)
_ORDERING = re.compile(r"\b(order|prescribe|replace|replete)", re.I)
_NDC_CODE = re.compile(r"\b\d{4,5}-\d{3,4}-\d{1,2}\b")
_SNOMED_CODE = re.compile(r"\b\d{6,18}\b")


class SampleStatus(StrEnum):
    COMPLETED = "completed"
    AGENT_INVALID_ACTION = "agent invalid action"
    TASK_LIMIT_REACHED = "task limit reached"
    AGENT_CONTEXT_LIMIT = "agent context limit"
    TASK_ERROR = "task error"


class EhrTask(Task):
    kind: int
    instruction: str
    context: str = ""
    mrn: str = ""
    sol: list[Any] | None = None
    synthetic: bool = False
    # Only an own task has the fields below. docs/medagentbench.md describes them.
    tolerance: float = 0
    writes: list[dict[str, Any]] | None = None
    grader: str = ""
    searches: dict[str, str] = Field(default_factory=dict)
    now: datetime | None = None
    """The instant at which the chart is shown, with its time zone."""
    must_read: list[str] = Field(default_factory=list)
    basis: str = ""
    extra: dict[str, Any] = Field(default_factory=dict)
    """The file's other fields, for a Python grader."""

    @property
    def has_key(self) -> bool:
        return self.sol is not None or self.writes is not None or bool(self.grader)

    @property
    def states_writes(self) -> bool:
        """Whether we know which writes are right. With a grader and no `writes`, only that grader does."""
        return self.kind != OWN or self.writes is not None or (self.sol is not None and not self.grader)

    @property
    def type(self) -> str | None:
        if not self.states_writes:
            return None
        return "query" if self.kind in QUERY_KINDS or (self.kind == OWN and self.writes is None) else "action"

    @property
    def replies(self) -> int:
        """How many it takes to make each of an own task's reads and writes, and then to finish."""
        return len(self.must_read) + len(self.writes or ()) + 1

    @property
    def full_context(self) -> str:
        """The context that the agent is given. It begins with the time, if the task has a `now`."""
        return f"The time is {self.now.isoformat()}. {self.context}".rstrip() if self.now else self.context

    @property
    def text(self) -> str:
        return f"{self.full_context}\n{self.instruction}"

    @property
    def dictated(self) -> str:
        return dictated(self.instruction)

    @property
    def code(self) -> str:
        return order_code(self.kind, self.text)

    @property
    def times(self) -> list[str]:
        """Those that the task names, to the minute."""
        return re.findall(r"\d{4}-\d\d-\d\dT\d\d:\d\d", self.text)

    def departure(self) -> str | None:
        """How the instruction asks for something else than its kind's rule grades, if it does."""
        if self.kind == OWN:
            return None
        asked = self.instruction.replace(self.dictated, "")
        if not re.search(SUBJECTS[self.kind], asked, re.I):
            return "is about something else"
        if self.kind not in (3, 8) and bool(_ORDERING.search(asked)) != (self.kind in CONDITIONAL_KINDS):
            return "asks for no order" if self.kind in CONDITIONAL_KINDS else "asks for an order"
        if self.kind not in LABS:
            return None
        statistics = {word.lower().replace("average", "mean") for word in _STATISTIC.findall(asked)}
        if statistics != ({"mean"} if self.kind == 6 else set()):
            return "asks for another statistic"
        windows = {"".join(window).lower() for window in _WINDOW.findall(asked)}
        allowed = (
            {"24 hour", "day", "1 day"} if self.kind in DAY_KINDS else {"year"} if self.kind == 10 else set()
        )
        return "names another period" if windows - allowed else None

    def flaw(self) -> str | None:
        """The field that keeps this task from being graded, and why."""
        if gap := self._gap():
            return gap
        if difference := self.departure():
            return (
                f"id: task{self.kind}_ is graded by the rule for '{KINDS[self.kind]}', but its instruction "
                f"{difference}. Only tasks that ask what the published ones of that kind ask can have this "
                "id. For a task of your own, choose another id and give its sol, writes or grader"
            )
        return None

    def _gap(self) -> str | None:
        if self.kind == OWN:
            return None if self.has_key else NO_KEY
        if self.kind == 1:
            return "sol: is missing" if self.sol is None else None
        if not self.mrn:
            return "eval_MRN: is missing"
        if self.kind in (3, 8) and not self.dictated:
            return "instruction: has no text in double quotes to be recorded"
        if self.kind in (5, 8, 9) and not self.code:
            return f"context: names no {'SNOMED' if self.kind == 8 else 'NDC'} code to order"
        if self.kind != 7 and self.times and f"{NOW:%Y-%m-%dT%H:%M}" not in self.times:
            return f"context: gives the time as {self.times[0]}, and grading is as of {NOW.isoformat()}"
        return None

    def as_entry(self) -> dict[str, Any]:
        """The task as a task file holds it."""
        entry = {"id": self.id, "instruction": self.instruction, "context": self.context}
        lists = self.model_dump(include={"sol", "writes"}, exclude_none=True)
        rest = {"eval_MRN": self.mrn, "now": self.now and self.now.isoformat()} | self.model_dump(
            include={"synthetic", "tolerance", "grader", "searches", "must_read", "basis"}
        )
        return entry | lists | {key: value for key, value in rest.items() if value} | self.extra


class LabResult(Record):
    value: int | float
    time: str
    """`effectiveDateTime`, as the server spells it."""

    @property
    def instant(self) -> datetime:
        moment = datetime.fromisoformat(self.time)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class Chart(Record):
    """What grading needs from the server."""

    birth_date: str | None = None
    results: tuple[LabResult, ...] = ()
    """Every result of the task's lab, in the server's order."""
    synthetic: bool = False
    patient_id: str = ""
    found: dict[str, list[Any]] = Field(default_factory=dict)
    """For an own task: its patient's id on the server, and the resources that its `searches` found."""

    def deciding(self, kind: int) -> list[LabResult]:
        """The results that the right answer rests on. Of two at one instant, the first is the latest."""
        results = [r for r in self.results if kind not in DAY_KINDS or r.instant >= DAY_AGO]
        return results if kind == 6 or not results else [max(results, key=lambda r: r.instant)]


class Outcome(Record):
    """How a command went: a GET's response or error, or whether a POST was accepted."""

    ok: bool
    text: str = ""


class RefsolVerdict(Record):
    digest: str
    """Of the grader's source."""
    passed: bool


class EhrEpisode(Record):
    """A transcript as the graders read it. The fields before `steps` are its `state`."""

    base: str
    """The base URL that the agent was shown."""
    server: str
    """The kind of server, in words."""
    chart: Chart
    status: SampleStatus
    """How play ended. By the original's reading of the replies, it may have ended sooner."""
    refsol: RefsolVerdict | None = None
    steps: tuple[Step, ...] = Field(default=(), exclude=True)
    ending: Ending | None = Field(default=None, exclude=True)

    @staticmethod
    def of(transcript: Transcript) -> "EhrEpisode":
        return EhrEpisode(**transcript.state, steps=transcript.steps, ending=transcript.ending)


def dictated(instruction: str) -> str:
    """The text between an instruction's outermost double quotes."""
    marks = [match.start() for match in re.finditer('["\u201c\u201d]', instruction)]
    return instruction[marks[0] + 1 : marks[-1]] if len(marks) > 1 else ""


def order_code(kind: int, text: str) -> str:
    """The SNOMED code of a referral, or else the NDC of a drug, that a task's text gives."""
    match = (_SNOMED_CODE if kind == 8 else _NDC_CODE).search(text)
    return match[0] if match else ""


def dig(value: Any, *path: str | int) -> Any:
    """What lies at a path in JSON of any shape, or None."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def items(value: Any, *path: str | int) -> list[Any]:
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
