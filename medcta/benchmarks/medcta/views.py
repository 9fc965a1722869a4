"""What the report shows of MedCTA's tasks and episodes.

Each entry is one step, so that an episode lines up with the reference beside it.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from medcta.agents.parsing import Move
from medcta.benchmarks.medcta.answers import matches_corrected, matches_published
from medcta.benchmarks.medcta.judged import passed
from medcta.benchmarks.medcta.rollout_scores import UNMATCHED, Rollout, call_fault, first_fault
from medcta.benchmarks.medcta.step_scores import (
    ANSWER_KEY,
    EQUIVALENT,
    FORMATTING,
    REFERENCE,
    ParsedStep,
    score_steps,
)
from medcta.benchmarks.medcta.tasks import AnswerKey, MedCTATask
from medcta.json_text import load_object
from medcta.types import Entry, EpisodeView, Score, TaskView
from medcta.types.views import About, Breakdown, Mark

_ANSWER = "Answer"
_UNMATCHED = UNMATCHED.replace("_", " ")
_RULES = ("", "_corrected")
"""The suffixes of the published and the corrected metrics."""
ABOUT = About(
    purpose="The model answers a question about a medical image, with tools that read the image, search and "
    "calculate. It works alone, from the question to the answer.",
    rules="The published rules reject some right steps and answers for their spelling or layout, and even "
    "the reference loses points. The corrected rules accept those.",
    failures={
        "protocol": "A reply could not be read, or there was no answer.",
        "tool selection": "The model used another tool than the reference.",
        "arguments": "The model gave the right tool another input than the reference.",
        "early stop": "The model answered before it had used every tool of the reference.",
        "reasoning": "The model used the right tools, and still answered wrongly.",
        _UNMATCHED: "The answer lacks the key's phrases, and no judge has found it wrong.",
        FORMATTING: "The step is right, but the published rules cannot read its layout.",
        ANSWER_KEY: "The answer is right, but the published rules miss how it is spelt.",
        REFERENCE: "The step loses points only through a fault in the reference.",
        EQUIVALENT: "The tool's input means the same as the reference's, in another form.",
    },
)
STEP_PURPOSE = (
    "The model sees the first steps of a reference solution to a question on an image, and gives the next."
)


def view_task(task: MedCTATask) -> TaskView:
    return TaskView(
        question=task.question,
        images=tuple(str(task.root / file) for file in task.files),
        reference=tuple(map(_entry, task.reference)),
        stepwise=True,
        key=_key(task),
    )


def view_steps(task: MedCTATask, readings: Sequence[ParsedStep], scores: Mapping[str, Score]) -> EpisodeView:
    rejected = _judge_accepts(scores.get("Gacc_gold")) is False
    # Scoring each step alone says which metrics it loses, by the very rules that gave the totals.
    earned = [score_steps(task, [reading]) for reading in readings]
    marks, breakdowns = [], []
    for rules in _RULES:
        moves = [reading.corrected if rules else reading.published for reading in readings]
        found = [_grade_step(task, r, e, rules, rejected) for r, e in zip(readings, earned, strict=True)]
        faults = [(index, fault) for index, (_, fault) in enumerate(found) if fault]
        departures = (
            i for i, fault in faults if fault != _UNMATCHED and not _follows(task, i, readings[i].corrected)
        )
        marks.append([mark for mark, _ in found])
        breakdowns.append(
            Breakdown(
                failure=next((fault for _, fault in faults), None),
                divergence=next(departures, None),
                confusion=tuple((_label(r.wanted), _label(m)) for r, m in zip(readings, moves, strict=True)),
            )
        )
    entries = map(_entry, (reading.corrected for reading in readings), *marks)
    return _view(tuple(entries), readings[-1].corrected.answer, *breakdowns)


def view_rollout(task: MedCTATask, rollout: Rollout, scores: Mapping[str, Score]) -> EpisodeView:
    """A judge decides whether the episode failed. Without one, the answer key does."""
    moves, accepted = rollout.played, _judge_accepts(scores.get("Gacc"))
    fault, index = first_fault(task, moves) if rollout.used_tools and task.calls else ("wrong answer", None)
    calls = [Mark(ok=False if any(call.error for call in move.calls) else None) for move in moves]
    marks, breakdowns = [], []
    for rules in _RULES:
        key = scores[f"AnsAcc{rules}"]
        met, answered = key.value >= key.total / 2 if key.total else None, moves[-1].answer is not None
        causes = ["The judge does not accept the answer."] * (accepted is False)
        miss = _key_miss(task, moves[-1].answer, rules) or f"{key.reason or 'it is unlike the reference'}."
        causes += [f"Loses AnsAcc{rules}: {miss}"] * (met is False)
        causes += ["The judge accepts it."] * bool(accepted) + ["It meets the answer key."] * bool(met)
        if accepted is False or not (answered or met):
            blamed = None if index is None or _follows(task, index, moves[index]) else index
            ok, found = False, Breakdown(failure=fault.replace("_", " "), divergence=blamed)
        elif accepted and met is False:
            ok, found = None, Breakdown()
        else:
            ok, found = accepted or met, Breakdown(failure=_UNMATCHED if met is False else None)
        marks.append([*calls[:-1], Mark(ok=ok, cause=" ".join(causes))])
        breakdowns.append(found)
    return _view(tuple(map(_entry, moves if rollout.moves else (), *marks)), moves[-1].answer, *breakdowns)


def _grade_step(
    task: MedCTATask, reading: ParsedStep, earned: Mapping[str, Score], rules: str, rejected: bool
) -> tuple[Mark, str | None]:
    """A step's mark, and its class of fault. `rejected` says that a judge found the answer wrong."""
    wanted, move = reading.wanted, reading.corrected if rules else reading.published
    names = ["InstAcc", *(["ToolAcc", "ArgAcc"] if wanted.calls else ["SummAcc"] * bool(task.key))]
    # A similarity to the key earns part of a point, and counts as met from a half.
    if not (lost := [name for name in names if earned[name + rules].value < 0.5]):
        doubt = "It meets the answer key, but the judge does not accept it." if "SummAcc" in names else ""
        return Mark(ok=True, cause=doubt * rejected), None
    mends = [cause for name in lost for cause, gain in earned[f"{name}_corrected"].causes.items() if gain > 0]
    wrong = _what_is_wrong(task, move, reading, rules)
    cause = f"Loses {', '.join(name + rules for name in lost)}: {wrong}"
    if mends and all(earned[f"{name}_corrected"].value >= 0.5 for name in lost):
        if mends[0] == FORMATTING and move.calls and move.calls[0].error:
            cause = f"Loses {', '.join(lost)}: the published parser cannot read this reply."
        return Mark(ok=False, cause=f"{cause} The corrected rules accept it ({mends[0]})."), mends[0]
    if calls := reading.corrected.calls:
        fault = call_fault(calls[0], next(iter(wanted.calls), None), task) or "protocol"
    else:
        fault = "early_stop" if wanted.calls else "reasoning" if rejected else _UNMATCHED
    return Mark(ok=False, cause=cause), fault.replace("_", " ")


def _what_is_wrong(task: MedCTATask, move: Move, reading: ParsedStep, rules: str) -> str:
    wanted = reading.wanted
    if wanted.calls and reading.corrected.calls and not move.calls:
        return "the reply also holds a Final Answer, so the published parser takes it as an answer."
    if move.calls and (error := move.calls[0].error):
        return f"the call is invalid. {error}"
    if _label(move) != _label(wanted):
        return f"the reference {f'calls {_label(wanted)}' if wanted.calls else 'answers'} here."
    if wanted.calls:
        return "the arguments differ from the reference's."
    return _key_miss(task, move.answer, rules) or "the answer does not meet the key."


def _key_miss(task: MedCTATask, answer: str | None, rules: str) -> str:
    """Which phrases of the key an answer lacks or must not have. Empty where the key has no phrases."""
    if answer is None or not isinstance(task.key, AnswerKey):
        return ""
    matches = matches_corrected if rules else matches_published
    banned = (alias for group in task.key.blacklist or () for alias in group)
    faults = [
        f"it holds “{alias}”, which the key forbids" for alias in banned if matches(answer, _only(alias))
    ]
    for group in (group for group in task.key.whitelist if not matches(answer, _only(*group))):
        if not (near := next((alias for alias in group if matches_corrected(answer, _only(alias))), None)):
            faults.append("it lacks " + " or ".join(f"“{alias}”" for alias in group))
        elif near.casefold() in answer.casefold():
            faults.append(
                f"it holds “{near}”, but the published rule misses a phrase that begins or ends with "
                "punctuation, such as a full stop, unless a letter or digit is right beside it"
            )
        else:
            faults.append(f"it has “{near}” only with other punctuation, spacing or markup")
    return f"the answer does not meet the answer key: {'; '.join(faults)}." if faults else ""


def _only(*aliases: str) -> AnswerKey:
    return AnswerKey(whitelist=[list(aliases)])


def _follows(task: MedCTATask, index: int, move: Move) -> bool:
    """Whether the move equals the reference's. If so, it is no divergence, even where it loses points."""

    def content(found: Move) -> Any:
        calls = ((call.name, call.arguments) for call in found.calls)
        parsed = [(name, load_object(given) if isinstance(given, str) else given) for name, given in calls]
        return parsed, (found.answer or "").strip()

    return any(content(wanted) == content(move) for wanted in task.reference[index : index + 1])


def _judge_accepts(goal: Score | None) -> bool | None:
    return bool(passed(goal).value) if goal and goal.scored and goal.total else None


def _view(
    entries: tuple[Entry, ...], answer: str | None, published: Breakdown, corrected: Breakdown
) -> EpisodeView:
    return EpisodeView(entries=entries, answer=answer, published=published, **dict(corrected))


def _key(task: MedCTATask) -> str:
    if task.key is None or isinstance(task.key, list):
        return "\n".join(f"Similar to: {text}" for text in task.key or ())
    groups = [("Must contain", task.key.whitelist), ("Must not contain", task.key.blacklist or [])]
    return "\n".join(
        f"{rule}: " + " or ".join(f"“{alias}”" for alias in aliases)
        for rule, found in groups
        for aliases in found
    )


def _entry(move: Move, published: Mark | None = None, corrected: Mark | None = None) -> Entry:
    if move.reply and not move.reply.calls:
        lines = [move.reply.text]
    else:
        calls = (f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}" for call in move.calls)
        lines = [move.thought, *calls, move.answer or ""]
    notes = [
        f"{'Error' if seen.error else 'Result'}: {seen.text or '(nothing)'}" for seen in move.observations
    ]
    notes = notes or [f"Error: {call.error}" for call in move.calls if call.error]
    if move.reply and move.reply.finish != "stop":
        notes.append(f"The reply ended with: {move.reply.finish.replace('_', ' ')}")
    return Entry(
        label=_label(move),
        text="\n".join(filter(None, lines)),
        note="\n".join(notes),
        thinking=move.reply.thinking if move.reply else "",
        published=None if published == corrected else published,
        **dict(corrected or ()),
    )


def _label(move: Move) -> str:
    return move.calls[0].name if move.calls else _ANSWER
