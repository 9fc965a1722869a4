"""The metrics of each mode, in the order of the summary, and their labels. docs/medcta.md has the rules."""

from collections.abc import Iterable, Mapping, Sequence

from medcta.benchmarks.medcta.rollout_scores import FAULTS, UNMATCHED
from medcta.benchmarks.medcta.tasks import MedCTATask
from medcta.benchmarks.medcta.views import ABOUT
from medcta.types import Metric


def _with_corrected(*metrics: Metric) -> list[Metric]:
    corrected = (
        Metric(
            name=f"{m.name}_corrected",
            description=f"{m.description} By the corrected rules.",
            corrects=m.name,
        )
        for m in metrics
    )
    return [*metrics, *corrected]


_COUNTS = [
    Metric(
        name="tool_call",
        description="The number of times that a tool was used, whether or not it worked.",
        kind="count",
        better="neither",
    ),
    Metric(
        name="tool_call_error",
        description="The number of tool calls that ended in an error.",
        kind="count",
        better="lower",
    ),
]
_F1 = {"p_f1": "reading images", "o_f1": "searching", "l_f1": "calculating", "c_f1": "making images"}

STEP_METRICS = [
    *_with_corrected(
        Metric(
            name="InstAcc",
            description="The share of steps at which the model rightly chose between a tool and an answer.",
            headline=True,
        ),
        Metric(
            name="ToolAcc",
            description="The share of the reference's tool steps at which the model chose the same tool.",
            headline=True,
            primary=True,
        ),
        Metric(
            name="ArgAcc",
            description="The share of the reference's tool steps with the same tool and the same input.",
            headline=True,
        ),
        Metric(
            name="SummAcc",
            description="The share of answers with the key's phrases, after the reference's tool steps.",
            headline=True,
        ),
    ),
    Metric(
        name="Gacc_gold",
        description="A judge's grade of the answer, when the model is given the reference's tool results.",
        judged=True,
        rated="answer",
    ),
    *_COUNTS,
]


def rollout_metrics(groups: Iterable[str]) -> list[Metric]:
    unrecorded = Metric(
        name="tool_call_unrecorded",
        description="The number of tool calls for which the replayed tools had no recorded result.",
        kind="count",
        better="neither",
    )
    return [
        Metric(
            name="Facc",
            description="A judge's grade of whether the steps form a sound clinical workflow.",
            judged=True,
            headline=True,
        ),
        Metric(
            name="Cs",
            description="A judge's grade of whether the model used what its tools found.",
            judged=True,
            headline=True,
        ),
        Metric(
            name="Scomp",
            description="A judge's grade of whether every finding that the task needs is covered.",
            judged=True,
            headline=True,
        ),
        Metric(
            name="Gacc",
            description="A judge's grade of how far the answer means the same as the reference.",
            judged=True,
            headline=True,
            primary=True,
            rated="answer",
        ),
        Metric(name="Fp", description="A judge's grade of whether the medical claims are true.", judged=True),
        Metric(
            name="Gacc_pass",
            description="The share of answers that the judge graded 80% or more.",
            judged=True,
        ),
        Metric(
            name="Gacc_gain",
            description="What the answer gains from the reference's tool results: Gacc_gold minus Gacc.",
            kind="difference",
            between=("Gacc_gold", "Gacc"),
            judged=True,
            better="neither",
        ),
        *_with_corrected(
            Metric(
                name="AnsAcc",
                description="The share of answers that hold the key's phrases. No judge takes part.",
            )
        ),
        *_with_corrected(
            *(
                Metric(
                    name=group,
                    description=f"How well the use of tools for {_F1[group]} matches the reference's (F1).",
                )
                for group in groups
            )
        ),
        *_COUNTS,
        unrecorded,
        Metric(
            name="UnrecordedRate",
            description="The share of tool calls for which the replayed tools had no recorded result.",
            better="neither",
        ),
        Metric(
            name="ApiErrorRate",
            description="The share of episodes in which a tool call ended in an error (our definition).",
            better="lower",
        ),
        Metric(
            name="UnderCallRate",
            description="The share of episodes with fewer valid calls than the reference (our definition).",
            better="lower",
        ),
        *(
            Metric(
                name=f"Fault_{fault}",
                description=f"The share of failures of this class. {ABOUT.failures[fault.replace('_', ' ')]}",
                better="neither",
            )
            for fault in (*FAULTS, UNMATCHED)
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
