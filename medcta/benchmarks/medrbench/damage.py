"""Damaged copies of a case's own reasoning, which test the judge of the reasoning metrics."""

from collections.abc import Collection, Sequence

from medcta.benchmarks.medrbench.cases import Case
from medcta.benchmarks.medrbench.episodes import Consultation
from medcta.benchmarks.medrbench.replies import MAX_STEPS
from medcta.judge.damage import INTACT, ReferenceCopy, with_false_claim
from medcta.types import Reply

_STEPS = MAX_STEPS // 2  # so that the copy that says each step twice is still scored whole


def reference_copies(case: Case, other: Case | None, only_metrics: Collection[str]) -> list[ReferenceCopy]:
    """Every copy keeps the right final answer. `only_metrics` is the dataset's key of that name."""
    steps = _as_steps(case.reasoning)
    versions = [
        (INTACT, ("Efficiency", "Factuality", "Completeness"), steps),
        ("each step twice", ("Efficiency",), [step for step in steps for _ in range(2)]),
        ("the case restated", ("Efficiency",), _as_steps(case.summary)),
        ("false claims", ("Factuality",), [with_false_claim(step, n) for n, step in enumerate(steps)]),
        ("only the first step", ("Completeness",), steps[:1] if len(steps) > 2 else []),
        ("another case's steps", ("Completeness",), _as_steps(other.reasoning) if other else []),
    ]
    return [
        _copy(case, damage, wanted, damaged)
        for damage, metrics, damaged in versions
        if damaged and (wanted := tuple(name for name in metrics if not only_metrics or name in only_metrics))
    ]


def _as_steps(text: str) -> list[str]:
    """The text's lines in a few groups. A group is one line with no `#`, so none reads as a heading."""
    lines = [line.replace("#", " ").strip() for line in text.split("\n") if any(map(str.isalnum, line))]
    count = min(_STEPS, len(lines))
    return [" ".join(lines[n * len(lines) // count : (n + 1) * len(lines) // count]) for n in range(count)]


def _copy(case: Case, damage: str, metrics: tuple[str, ...], steps: Sequence[str]) -> ReferenceCopy:
    text = "\n".join(f"<step {number}> {step}" for number, step in enumerate(steps, 1))
    reply = Reply(content=f"### Reasoning:\n{text}\n\n### Answer:\n{case.answer}")
    # All settings judge the last reply's reasoning alike, so testing a one-reply setting covers them all.
    mode = "treatment" if case.kind == "treatment" else "oracle"
    settings = {"mode": mode, "steps_from": "reply", "only_metrics": metrics}
    return ReferenceCopy(damage, metrics, Consultation(replies=(reply,)), text, settings)
