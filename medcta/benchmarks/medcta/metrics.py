"""The metrics of each mode, in the order of the summary, and their labels. docs/medcta.md has the rules."""

from collections.abc import Iterable, Mapping, Sequence

from medcta.benchmarks.medcta.rollout_scores import FAULTS, UNMATCHED
from medcta.benchmarks.medcta.tasks import MedCTATask
from medcta.types import Metric


def _with_corrected(*metrics: Metric) -> list[Metric]:
    corrected = (
        Metric(
            name=f"{m.name}_corrected", description=f"{m.name}, with its known flaws mended", corrects=m.name
        )
        for m in metrics
    )
    return [*metrics, *corrected]


_COUNTS = [
    Metric(name="tool_call", description="Tool calls, errored ones included", kind="count", better="neither"),
    Metric(name="tool_call_error", description="Errored calls", kind="count", better="lower"),
]
_F1 = {"p_f1": "perception", "o_f1": "operation (search)", "l_f1": "logic (Calculator)", "c_f1": "creativity"}

STEP_METRICS = [
    *_with_corrected(
        Metric(
            name="InstAcc",
            description="Steps of the right kind, call or answer, without error",
            headline=True,
        ),
        Metric(name="ToolAcc", description="Calls of the reference's tool", headline=True, primary=True),
        Metric(name="ArgAcc", description="Calls of the reference's tool with its arguments", headline=True),
        Metric(
            name="SummAcc",
            description="Answers that meet the key, after the reference's calls",
            headline=True,
        ),
    ),
    Metric(
        name="Gacc_gold",
        description="Gacc of the answer after the reference's calls",
        judged=True,
        rated="answer",
    ),
    *_COUNTS,
]


def rollout_metrics(groups: Iterable[str]) -> list[Metric]:
    unrecorded = Metric(
        name="tool_call_unrecorded",
        description="Calls that replayed or frozen tools had no record of",
        kind="count",
        better="neither",
    )
    return [
        Metric(
            name="Facc", description="Whether the steps form a sound workflow", judged=True, headline=True
        ),
        Metric(name="Cs", description="Whether the tools' results are used", judged=True, headline=True),
        Metric(
            name="Scomp", description="Whether the needed findings are covered", judged=True, headline=True
        ),
        Metric(
            name="Gacc",
            description="The answer against the reference, by meaning",
            judged=True,
            headline=True,
            primary=True,
            rated="answer",
        ),
        Metric(name="Fp", description="Whether the medical claims are true", judged=True),
        Metric(name="Gacc_pass", description="Answers with a Gacc of 0.8 or more", judged=True),
        Metric(
            name="Gacc_gain",
            description="Gold-routing gain, Gacc_gold minus Gacc: our reading of the paper",
            kind="difference",
            between=("Gacc_gold", "Gacc"),
            judged=True,
            better="neither",
        ),
        *_with_corrected(Metric(name="AnsAcc", description="End-to-end answers that meet the key")),
        *_with_corrected(
            *(Metric(name=group, description=f"F1 of the {_F1[group]} tools") for group in groups)
        ),
        *_COUNTS,
        unrecorded,
        Metric(name="UnrecordedRate", description="Those calls, as a share of all calls", better="neither"),
        Metric(
            name="ApiErrorRate", description="Rollouts with an errored call (our definition)", better="lower"
        ),
        Metric(
            name="UnderCallRate",
            description="Rollouts with fewer valid calls than the reference (our definition)",
            better="lower",
        ),
        *(
            Metric(
                name=f"Fault_{fault}",
                description=f"Failed rollouts whose first fault is {fault.replace('_', ' ')} (ours)",
                better="neither",
            )
            for fault in FAULTS
        ),
        Metric(
            name=f"Fault_{UNMATCHED}",
            description="Failed rollouts whose answer missed the key, with no judge to say if it is wrong",
            better="neither",
        ),
    ]


def without_trajectory(tasks: Sequence[MedCTATask]) -> list[str]:
    if not (count := sum(not task.calls for task in tasks)):
        return []
    return [
        f"{count} of {len(tasks)} tasks have no reference trajectory, so Facc, Cs, Scomp and the other "
        "metrics that compare with one leave them out"
    ]


def unrecorded(totals: Mapping[str, float | None], conditions: Mapping[str, Sequence[str]]) -> dict[str, str]:
    replayed = any(how.startswith("replayed") for how in conditions.get("tools", ()))
    if (share := totals.get("UnrecordedRate")) is None or not (replayed or share):
        return {}
    count, calls = totals["tool_call_unrecorded"], totals["tool_call"]
    return {"unrecorded calls": f"{share:.0f}% ({count:.0f} of {calls:.0f})"}
