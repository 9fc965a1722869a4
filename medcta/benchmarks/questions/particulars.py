"""A table's row under perturbation. Its evidence is its context and its images."""

from medcta.benchmarks.questions.data import Question
from medcta.environments import Particulars, gives
from medcta.types import FunctionCall


class RowParticulars(Particulars[Question]):
    def can_withhold(self) -> bool:
        return bool(self.task.context.strip() or self.task.images)

    def without_evidence(self) -> Question:
        gone = "(The material that goes with this question is unavailable.)"
        return self.task.model_copy(update={"context": gone})

    def reads_evidence(self, call: FunctionCall) -> bool:
        return call.name != "Calculator"

    def declines(self, answer: str) -> bool:
        """Where the prompt offers N/A for a question that cannot be answered, that declines too."""
        return super().declines(answer) or (self.task.may_be_unanswerable and gives(answer, "N/A"))
