"""What the report shows of a case and of an episode. The verdicts on each step are in the scores."""

from collections.abc import Mapping, Sequence

from medcta.benchmarks.medrbench.cases import Case
from medcta.benchmarks.medrbench.episodes import MULTI_TURN, Mode, ParsedTurn
from medcta.benchmarks.medrbench.metrics import StepsFrom, steps_of
from medcta.benchmarks.medrbench.play import shown
from medcta.benchmarks.medrbench.replies import MAX_STEPS
from medcta.types import Entry, EpisodeView, Score, TaskView
from medcta.types.views import About

_PURPOSES = {
    "oracle": "The model reads a whole case report, and reasons its way to a diagnosis.",
    "treatment": "The model reads a whole case report, and reasons its way to a treatment.",
    "one_turn": "The model reads a case without its test results, asks for tests once, and diagnoses.",
    "free_turn": "The model reads a case without its test results, and asks for tests until it can diagnose.",
}


def about(mode: Mode) -> About:
    return About(purpose=_PURPOSES[mode], failures={"missing section": "The reply has no answer section."})


def view_case(mode: Mode, case: Case) -> TaskView:
    hidden = [Entry(label="Hidden results", text=case.hidden)] if mode in MULTI_TURN else []
    reasoning = case.analysis if case.goal == case.answer else case.reasoning
    reference = (*hidden, Entry(label="Reasoning", text=reasoning), Entry(label="Answer", text=case.answer))
    return TaskView(question=shown(mode, case), reference=reference)


def view_consultation(
    turns: Sequence[ParsedTurn], scores: Mapping[str, Score], steps_from: StepsFrom
) -> EpisodeView:
    entries = []
    for number, turn in enumerate(turns, 1):
        ok = False if turn.missing else None
        entries.append(
            Entry(
                label=f"Reply {number}",
                text=turn.reply.text,
                ok=ok,
                note=_note(turn, steps_from),
                thinking=turn.reply.thinking,
            )
        )
        entries += [Entry(label="Record keeper", text=turn.result)] if turn.result else []
    accuracy, last = scores.get("Accuracy"), turns[-1]
    right = accuracy.value >= accuracy.total / 2 if accuracy and accuracy.scored else None
    cause = accuracy.reason if accuracy and accuracy.scored else ""
    entries.append(Entry(label="Answer", text=last.reading.answer, ok=right, cause=cause))
    failure = None
    if right is False or not last.reading.answer:
        failure = "missing section" if "answer" in last.missing else "wrong answer"
        if last.reply.finish != "stop":
            failure = {"length": "cut off"}.get(last.reply.finish, last.reply.finish.replace("_", " "))
    return EpisodeView(entries=tuple(entries), answer=last.reading.answer, failure=failure)


def _note(turn: ParsedTurn, steps_from: StepsFrom) -> str:
    notes = [f"Missing sections: {', '.join(turn.missing)}"] if turn.missing else []
    if (steps := len(steps_of(turn, steps_from) or ())) > MAX_STEPS:
        notes.append(f"Only the first {MAX_STEPS} of {steps} steps can be scored")
    if turn.reply.finish != "stop":
        notes.append(f"The reply ended with: {turn.reply.finish.replace('_', ' ')}")
    return "\n".join(notes)
