"""What perturbations need to know of a MedCTA task. Its evidence is its image and its tools' results."""

from collections.abc import Sequence

from medcta.agents import Problem, Turn
from medcta.benchmarks.medcta.tasks import MedCTATask
from medcta.environments import PASSING_ERROR, Particulars


class ImageParticulars(Particulars[MedCTATask]):
    def can_withhold(self) -> bool:
        return bool(self.task.files)


def without_passing_errors(problem: Problem, turns: Sequence[Turn]) -> list[Turn]:
    """The turns without the calls that `flaky` failed, which are neither faults nor uses of a tool."""
    kept = []
    for turn in turns:
        if PASSING_ERROR not in turn.observations:
            kept.append(turn)
            continue
        move = turn.read(problem)
        if done := [
            pair for pair in zip(move.calls, turn.observations, strict=False) if pair[1] != PASSING_ERROR
        ]:
            calls, seen = zip(*done, strict=True)
            rest = move.model_copy(update={"calls": calls})
            kept.append(turn.model_copy(update={"move": rest, "observations": seen}))
    return kept
