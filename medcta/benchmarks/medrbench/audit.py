"""Finds cases that a setting cannot play, and cases whose text gives the answer away."""

import re
from collections.abc import Iterator, Sequence

from medcta.benchmarks.medrbench.cases import MARKER, Case
from medcta.benchmarks.medrbench.episodes import MULTI_TURN, Mode
from medcta.benchmarks.medrbench.play import shown
from medcta.types import Finding

_MAX_ASIDE = 200


def playable(mode: Mode, case: Case) -> bool:
    return mode not in MULTI_TURN or bool(case.hidden and case.visible)


def audit_cases(mode: Mode, cases: Sequence[Case]) -> Iterator[Finding]:
    first_with: dict[str, str] = {}
    for case in cases:
        answer = _words(re.sub(rf"\([^()]{{0,{_MAX_ASIDE}}}\)", " ", case.answer))
        problems = {}
        if not playable(mode, case):
            problems["no hidden part"] = f"no {MARKER} line divides the summary, so the case is left out"
        elif answer.strip() and answer in _words(shown(mode, case)):
            problems["answer shown"] = f"the answer, {case.answer!r}, is in what the model is shown"
        elif mode in MULTI_TURN and answer.strip() and answer in _words(case.hidden):
            problems["answer in the record"] = (
                f"the answer, {case.answer!r}, is a result that can be asked for"
            )
        if (twin := first_with.setdefault(_words(case.summary), case.id)) != case.id:
            problems["duplicate"] = f"has the same summary as {twin}"
        yield from (Finding(check=check, task=case.id, message=text) for check, text in problems.items())


def _words(text: str) -> str:
    """Padded, so that `in` matches whole words."""
    words = re.findall(r"\w+", text.casefold())
    return f" {' '.join(words)} "
