"""Which metrics each setting has, and what each is given of an episode. See docs/medrbench.md."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from medcta.benchmarks.medrbench.episodes import MULTI_TURN, Mode, ParsedTurn, requested
from medcta.benchmarks.medrbench.evaluator import MORE_SEARCHES, Evaluator
from medcta.benchmarks.medrbench.replies import MAX_STEPS, split_steps
from medcta.settings import refuse_unknown
from medcta.types import Metric, Score

StepsFrom = Literal["reply", "thinking"]
_JUDGED = {
    "Accuracy": "The share of cases whose diagnosis or treatment a judge accepts",
    "Precision": "Of the tests that the model asked for, the share that the patient really had",
    "Recall": "Of the tests that the patient really had, the share that the model asked for",
    "Efficiency": "The share of the model's steps that add to the reasoning, and do not just repeat",
    "Factuality": "The share of the model's reasoning steps that a judge finds medically correct",
    "Completeness": "The share of the case report's reasoning steps that the model covers",
}
_FIRST_REPLY = ("Efficiency", "Factuality")
_USUAL_TESTS = 15
"""For estimates only: how many tests a judge may be expected to list."""


def _metric_names(given: Any) -> Any:
    typed = given.replace(",", " ").split() if isinstance(given, str) else given
    if not isinstance(typed, list | tuple | set):
        return given
    refuse_unknown(names := [str(name).strip().capitalize() for name in typed], _JUDGED, "metric")
    return tuple(name for name in _JUDGED if name in names)


MetricNames = Annotated[tuple[str, ...], BeforeValidator(_metric_names)]


def judged_names(mode: Mode, only: Collection[str]) -> list[str]:
    names = [name for name in only or _JUDGED if mode in MULTI_TURN or name not in ("Precision", "Recall")]
    return names + [f"{name}_reply1" for name in names if mode == "one_turn" and name in _FIRST_REPLY]


def list_metrics(mode: Mode, only: Collection[str], steps_from: StepsFrom) -> list[Metric]:
    metrics = []
    for name in judged_names(mode, only):
        plain, _, first = name.partition("_")
        description = _JUDGED[plain] + (", in the first reply." if first else ".")
        metric = Metric(name=name, description=description, judged=True, headline=not first)
        metrics.append(metric.model_copy(update={"rated": "answer"}) if name == "Accuracy" else metric)
    counts = {"format_error": "The number of cases with a reply that lacks a section that was asked for."}
    if mode in MULTI_TURN:
        counts["no_request"] = "The number of cases in which the model asked for no test."
    if mode == "free_turn":
        counts["replies"] = "The number of the model's replies, over all cases."
    if steps_from == "thinking":
        counts["no_thinking"] = "The number of cases with a reply that has no thinking to score."
    return metrics + [
        Metric(
            name=name, description=text, kind="count", better="lower" if name == "format_error" else "neither"
        )
        for name, text in counts.items()
    ]


def count(mode: Mode, turns: Sequence[ParsedTurn], steps_from: StepsFrom) -> dict[str, Score]:
    faults = [
        f"reply {number} has no {' or '.join(turn.missing)} section"
        for number, turn in enumerate(turns, 1)
        if turn.missing
    ]
    scores = {"format_error": Score(value=bool(faults), reason="; ".join(faults))}
    if mode in MULTI_TURN:
        scores["no_request"] = Score(value=not requested(turns))
    if mode == "free_turn":
        scores["replies"] = Score(value=len(turns))
    if steps_from == "thinking":
        scored = turns if mode == "one_turn" else turns[-1:]
        scores["no_thinking"] = Score(value=any(steps_of(turn, steps_from) is None for turn in scored))
    return scores


def steps_of(turn: ParsedTurn, steps_from: StepsFrom) -> tuple[str, ...] | None:
    """The steps to score. None if they should come from the model's thinking, and the reply has none."""
    if steps_from == "reply":
        return turn.reading.steps
    return split_steps(turn.reply.thinking) or (None if turn.reply.text.strip() else ())


async def judge_metric(
    name: str, evaluator: Evaluator, turns: Sequence[ParsedTurn], steps_from: StepsFrom
) -> Score:
    plain, _, first = name.partition("_")
    if plain == "Accuracy":
        return await evaluator.accuracy(turns[-1].reading.answer)
    if plain in ("Precision", "Recall"):
        return await (evaluator.precision if plain == "Precision" else evaluator.recall)(requested(turns))
    if first and turns[0].by_tool:
        return Score(total=0, reason="the first reply was a tool call")
    if (steps := steps_of(turns[0 if first else -1], steps_from)) is None:
        return Score(total=0, reason="no thinking was stored")
    if plain == "Completeness":
        return await evaluator.completeness(steps[:MAX_STEPS])
    measure = evaluator.efficiency if plain == "Efficiency" else evaluator.factuality
    return await measure(steps[:MAX_STEPS], evaluator.case.visible if first else evaluator.case.summary)


def judge_calls(mode: Mode, only: Collection[str], *, batched: bool, search: bool) -> tuple[int, int]:
    """The fewest calls for a well-formed episode, and the most while test lists are of the usual length."""
    names = judged_names(mode, only)
    per_step, per_test = (1, 1) if batched else (MAX_STEPS, _USUAL_TESTS)
    accuracy = 1 + (search and mode == "treatment")
    calls = {
        "Accuracy": (accuracy, accuracy),
        "Precision": (0, 1 + per_test),
        "Recall": (0, 1 + per_test),
        "Efficiency": (0, 0),
        "Factuality": (0, MAX_STEPS * (2 + MORE_SEARCHES if search else 1)),
        "Completeness": (2, 1 + per_step),
    }
    bounds = [calls[name.partition("_")[0]] for name in names]
    labelled = {name.partition("_")[2] for name in names if name.startswith(_FIRST_REPLY)}
    bounds += [(1, per_step)] * len(labelled)
    return sum(low for low, _ in bounds), sum(high for _, high in bounds)
