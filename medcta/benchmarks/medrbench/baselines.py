"""Scripted models that show a judge's floor and ceiling. Judging costs, so a run adds them only if asked."""

from medcta.benchmarks.base import Baseline
from medcta.benchmarks.medrbench.cases import Case
from medcta.benchmarks.medrbench.episodes import MULTI_TURN, Mode
from medcta.benchmarks.medrbench.replies import MAX_STEPS
from medcta.llms.scripted import Script
from medcta.types import Request

_UNSURE = "I cannot tell."


def baselines(mode: Mode) -> dict[str, Baseline[Case]]:
    def reference(case: Case) -> Script:
        lines = [line for line in case.reasoning.split("\n") if line.strip()]
        # All of the reasoning has to be within the steps that are scored.
        steps = [*lines[: MAX_STEPS - 1], "\n".join(lines[MAX_STEPS - 1 :])]
        return _script(mode, [step for step in steps if step], case.hidden, case.answer)

    return {
        "reference": Baseline(reference, "ceiling", needs_judge=True),
        "nothing": Baseline(lambda _: _script(mode, [_UNSURE], "", _UNSURE), "floor", needs_judge=True),
    }


def _script(mode: Mode, steps: list[str], wanted: str, answer: str) -> Script:
    def say(request: Request) -> str:
        sections = {"Chain of Thought": "\n".join(f"<step {n}> {step}" for n, step in enumerate(steps, 1))}
        if mode in MULTI_TURN:
            first = all(message.role != "assistant" for message in request.messages)
            sections["Additional Information Required"] = wanted if first and wanted else "Not required."
        sections["Conclusion" if mode in MULTI_TURN else "Answer"] = answer
        return "\n\n".join(f"### {heading}:\n{text}" for heading, text in sections.items())

    return Script(say)
