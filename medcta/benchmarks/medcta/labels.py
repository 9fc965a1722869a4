"""The labels beside MedCTA's scores: which tasks they leave out, and how many calls replay could answer."""

import logging
from collections.abc import Mapping, Sequence

from medcta.benchmarks.medcta.tasks import MedCTATask

log = logging.getLogger(__name__)


def task_notes(tasks: Sequence[MedCTATask]) -> list[str]:
    synthetic = ["synthetic tasks, not the MedCTA benchmark"] if any(task.synthetic for task in tasks) else []
    return synthetic + without_trajectory(tasks)


def without_trajectory(tasks: Sequence[MedCTATask]) -> list[str]:
    if not (count := sum(not task.calls for task in tasks)):
        return []
    return [
        f"{count} of {len(tasks)} tasks have no reference trajectory, so Facc, Cs, Scomp and the other "
        "metrics that compare with one leave them out"
    ]


def with_steps(tasks: Sequence[MedCTATask], dataset: str) -> list[MedCTATask]:
    """The tasks that step mode can play."""
    playable = [task for task in tasks if task.calls]
    if len(playable) < len(tasks):
        log.warning(
            "%s leaves out %d of %d tasks: step mode needs a reference trajectory. Use eval_medcta_e2e",
            *(dataset, len(tasks) - len(playable), len(tasks)),
        )
    return playable


def unrecorded(totals: Mapping[str, float | None], conditions: Mapping[str, Sequence[str]]) -> dict[str, str]:
    replayed = any(how.startswith("replayed") for how in conditions.get("tools", ()))
    if (share := totals.get("UnrecordedRate")) is None or not (replayed or share):
        return {}
    count, calls = totals["tool_call_unrecorded"], totals["tool_call"]
    return {"unrecorded calls": f"{share:.0f}% ({count:.0f} of {calls:.0f})"}
