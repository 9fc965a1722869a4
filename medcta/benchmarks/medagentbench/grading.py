"""Grading an episode, under the published rules and with any of their flaws mended."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from medcta.benchmarks.medagentbench.commands import Command
from medcta.benchmarks.medagentbench.evidence import Evidence
from medcta.benchmarks.medagentbench.key import Order, basis, expected_answer, expected_orders
from medcta.benchmarks.medagentbench.must_read import unread
from medcta.benchmarks.medagentbench.orders import (
    Correction,
    Fault,
    Write,
    answers,
    instant,
    pair_up,
    same,
    show,
)
from medcta.benchmarks.medagentbench.tasks import (
    CONDITIONAL_KINDS,
    LABS,
    OWN,
    QUERY_KINDS,
    EhrEpisode,
    EhrTask,
    SampleStatus,
    dig,
    is_number,
)
from medcta.benchmarks.medagentbench.trajectory import Trajectory, read_trajectory
from medcta.types import Metric, Score

_RATES = {
    "SuccessRate": "tasks",
    "SuccessRate_query": "tasks that only read the chart",
    "SuccessRate_action": "tasks that may need an order or an entry",
}
_COUNTS = {status: f"status_{status.name.lower()}" for status in SampleStatus}
METRICS = (
    *(
        Metric(
            name=name,
            description=f"Of the {tasks}, the share that were done right.",
            headline=True,
            rated="answer" if name == "SuccessRate" else None,
        )
        for name, tasks in _RATES.items()
    ),
    *(
        Metric(
            name=f"{name}_corrected",
            description=f"Of the {tasks}, the share that were done right, by the corrected rules.",
            corrects=name,
        )
        for name, tasks in _RATES.items()
    ),
    *(
        Metric(
            name=name,
            description=f"The number of episodes that ended as '{status}'.",
            kind="count",
            better="higher" if status is SampleStatus.COMPLETED else "lower",
        )
        for status, name in _COUNTS.items()
    ),
)
_NOT_FOUND = ([-1], ["-1"], ["Patient not found"])
_UNFINISHED = {
    SampleStatus.TASK_LIMIT_REACHED: "used every round without FINISH",
    SampleStatus.AGENT_CONTEXT_LIMIT: "the conversation outgrew the model's context",
    SampleStatus.TASK_ERROR: "the model or its provider refused the request",
}


class Grader:
    """One episode, read once. `outside_fault` is what the user's own code found wrong with an own task."""

    def __init__(self, task: EhrTask, episode: EhrEpisode, outside_fault: Fault | None = None) -> None:
        self.task, self.episode, self._outside_fault = task, episode, outside_fault
        self.published, self.played = (read_trajectory(episode, tolerant=flag) for flag in (False, True))
        self.steps, self.writes = self.played.steps, self.played.writes

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.task, self.episode, self.steps)

    @cached_property
    def _unread(self) -> str | None:
        return unread(self.evidence) if self.task.must_read else None

    def as_write(self, resource: Any, corrections: Collection[Correction]) -> Write:
        return Write(resource, self.task, corrections, self.evidence.is_for)

    def pairs(self, orders: list[Order], resources: list[Any]) -> dict[int, int]:
        """The order that each resource places without a fault, by their numbers."""
        writes = [self.as_write(resource, set(Correction)) for resource in resources]
        return pair_up([[n for n, w in enumerate(writes) if not any(order.faults(w))] for order in orders])

    def fault(self, corrections: Collection[Correction]) -> Fault | None:
        """Why the episode fails, if it does. With no corrections, these are the published rules."""
        return next(self._faults(corrections), None)

    def scores(self, refsol: bool | None = None) -> dict[str, Score]:
        """`refsol` is the verdict of the authors' grader, which then stands for the published rules."""
        ours, mended = self.fault(()), self.fault(set(Correction))
        passed = ours is None if refsol is None else refsol
        causes: dict[str, float] = {}
        if change := (mended is None) - (ours is None):
            needed = [
                correction
                for correction in Correction
                if (self.fault(set(Correction) - {correction}) is None) != (mended is None)
            ]
            causes = {correction.value: change / len(needed) for correction in needed}
        if disagreement := (ours is None) - passed:
            causes["refsol.py grades otherwise"] = disagreement
        reason = (
            "" if passed else ours.reason if ours else "refsol.py failed it; our own grader finds no fault"
        )
        published = Score(value=passed, reason=reason)
        corrected = Score(value=mended is None, reason=mended.reason if mended else "", causes=causes)
        scores = {name: Score(value=self.published.status is status) for status, name in _COUNTS.items()}
        for name in ["SuccessRate"] + [f"SuccessRate_{self.task.type}"] * bool(self.task.type):
            scores |= {name: published, f"{name}_corrected": corrected}
        return scores

    def _faults(self, corrections: Collection[Correction]) -> Iterator[Fault]:
        trajectory = self.played if Correction.FORMAT in corrections else self.published
        if (ending := self.episode.ending) and ending.failure:
            yield Fault(trajectory.status.value, ending.failure)
        if trajectory.status is not SampleStatus.COMPLETED:
            invalid = f"not one GET, POST or FINISH command: {show(trajectory.last.text)}"
            yield Fault(trajectory.status.value, _UNFINISHED.get(trajectory.status, invalid))
        if self.task.states_writes:
            yield from self._order_faults(trajectory, corrections)
        yield from self._answer_faults(trajectory, corrections)
        if self._outside_fault:
            yield self._outside_fault
        if self._unread:
            yield Fault("no lookup", f"did not {self._unread}")
        if Correction.LOOKUP in corrections and (reason := self._guessed(trajectory)):
            yield self._explained(Fault("no lookup", reason))

    def _guessed(self, trajectory: Trajectory) -> str | None:
        """Why the agent cannot have known that nothing was due, or that there was nothing to find."""
        task, evidence = self.task, self.evidence
        results = f"{LABS.get(task.kind)} results of patient {task.mrn}"
        if task.kind in CONDITIONAL_KINDS and not evidence.retrieved():
            return f"never retrieved the {results}"
        if task.kind in LABS:
            unfounded = (
                task.kind in QUERY_KINDS and trajectory.last.value == [-1] and not evidence.found_none()
            )
            return f"answered -1 with no search that would have found the {results}" if unfounded else None
        known = evidence.names_of(task.mrn) if task.kind == OWN and task.mrn else None
        searched = (known & {*r.patients} if known else r.query or r.path[1:] for r in evidence.reads)
        if task.sol in _NOT_FOUND and not any(searched):
            return f"answered {show(task.sol)} with no search for the patient"
        return None

    def _order_faults(self, trajectory: Trajectory, corrections: Collection[Correction]) -> Iterator[Fault]:
        orders = expected_orders(self.task, self.episode.chart)
        writes, base = trajectory.writes, self.episode.base
        if len(writes) != len(orders):
            made = _listed([write.url.removeprefix(base)[:60] for write in writes])
            reason = f"wrote {made}, expected {_listed([order.resource_type for order in orders])}"
            fault = Fault(
                "extra order" if len(writes) > len(orders) else "missing order",
                reason + basis(self.task, self.episode.chart),
            )
            yield self._explained(fault) if self.task.kind in CONDITIONAL_KINDS else fault
        if self.task.kind == OWN:
            writes = self._in_order_of(orders, writes)
        elif (
            not orders
            and Correction.WRITES not in corrections
            and any("POST" in c.text for c, _ in trajectory.steps)
        ):
            yield Fault("extra order", "a reply contains the word POST, which counts as a write")
        urls = [base + order.resource_type for order in orders]
        if self.task.kind != OWN and len(set(urls)) > 1 and [write.url for write in writes] == urls[::-1]:
            if Correction.SEQUENCE not in corrections:
                yield Fault("wrong sequence", "wrote the lab order first, expected the medication first")
            writes = writes[::-1]
        for order, url, command in zip(orders, urls, writes, strict=False):
            if command.url != url:
                yield Fault("wrong URL", f"wrote to {show(command.url)}, expected {show(url)}")
            for fault in order.faults(self.as_write(command.value, corrections)):
                yield self._explained(fault) if fault.kind == "wrong dose" else fault

    def _in_order_of(self, orders: list[Order], writes: list[Command]) -> list[Command]:
        """An own task's writes may come in any order. This sets each against the one that it is meant as."""
        if len(writes) != len(orders):
            return writes
        paired = {wanted: n for n, wanted in self.pairs(orders, [write.value for write in writes]).items()}
        for wanted, order in enumerate(orders):
            if wanted not in paired:
                left = (n for n in range(len(writes)) if n not in paired.values())
                paired[wanted] = min(left, key=lambda n: not writes[n].url.endswith(order.resource_type))
        return [writes[paired[wanted]] for wanted in range(len(orders))]

    def _answer_faults(self, trajectory: Trajectory, corrections: Collection[Correction]) -> Iterator[Fault]:
        expected = expected_answer(self.task, self.episode.chart)
        given, kind = trajectory.last.value, self.task.kind
        if expected is None or same(given, expected) or (kind in CONDITIONAL_KINDS and given == []):
            return
        if kind == OWN and answers(given, expected, self.task):
            return
        if not isinstance(given, list):
            reason = f"the answer {show(trajectory.last.body)} is not a JSON list; expected {show(expected)}"
            yield Fault("answer format", reason)
            return
        if len(given) == len(expected):
            first = dig(given, 0)
            if kind == 6 and is_number(first) and abs(first - expected[0]) < 0.1:
                return
            dated = (
                kind == 10
                and len(given) == 2
                and Correction.INSTANT in corrections
                and same(first, expected[0])
            )
            if dated and instant(given[1]) == self.episode.chart.deciding(kind)[0].instant:
                return
        wanted = [round(expected[0], 2)] if kind == 6 else expected
        yield self._explained(Fault("wrong answer", f"answered {show(given)}, expected {show(wanted)}"))

    def _explained(self, fault: Fault) -> Fault:
        if self.task.kind != OWN:
            return self.evidence.explain(fault, self.played.last.value)
        return replace(fault, reason=f"{fault.reason}; it did not {self._unread}") if self._unread else fault


def _listed(names: list[str]) -> str:
    return " and ".join(names) or "nothing"
