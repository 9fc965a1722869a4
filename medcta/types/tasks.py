"""Tasks and their scores."""

import operator
from typing import Any, Literal

from pydantic import ConfigDict, Field, model_validator

from medcta.types.record import Record
from medcta.types.views import Entry


class Task(Record):
    """One item of a dataset. A run plays it again if a field changes.

    `slices`, and the fields declared with `Field(exclude=True)` such as an answer key, only affect scoring.
    """

    id: str
    slices: dict[str, list[str]] = Field(default_factory=dict)
    """Groups to report this task under, such as {"modality": ["CT"]}."""


class Score(Record):
    """One task's part of a metric, which is the sum of `value` over the sum of `total`."""

    model_config = ConfigDict(extra="forbid")

    value: float = 0
    total: float = 1
    """Zero where the metric does not apply to the task."""
    reason: str = ""
    scored: bool = True
    """False when the infrastructure failed; `reason` then says how."""
    causes: dict[str, float] = Field(default_factory=dict)
    """On a corrected score, how much of its difference from the published one each cause explains."""
    details: tuple[Entry, ...] = ()
    """Verdicts on the parts of the episode."""
    votes: dict[str, float] = Field(default_factory=dict)
    """Each judge's own value / total, where a jury scored."""
    failure: str = Field(default="", exclude_if=operator.not_)
    """The class of failure, such as "wrong answer", where the grader gives one."""
    expected: str = Field(default="", exclude_if=operator.not_)
    answer: str = Field(default="", exclude_if=operator.not_)
    """The key in words, and what the grader read as the answer."""

    @staticmethod
    def unscored(reason: str) -> "Score":
        return Score(total=0, scored=False, reason=reason)


class Metric(Record):
    model_config = ConfigDict(extra="forbid")

    name: str
    description: str = ""
    kind: Literal["share", "count", "difference", "mean", "reviewed"] = "share"
    """A share is shown as a percentage, and a count as a sum. The other kinds are worked out from shares."""
    between: tuple[str, str] | None = None
    """Two shares, of this dataset or of another with the same data. The engine subtracts them."""
    of: tuple[str, ...] = ()
    """The shares of this dataset that a mean is taken over, or the one that ratings correct."""
    corrects: str | None = None
    """The metric of the published rules whose known flaws this one mends."""
    clipped: bool = False
    """Whether a share is held within 0 to 100. Its tasks' own scores are not."""
    judged: bool = False
    judge_optional: bool = False
    """Whether a judged metric also has a value without a judge, as for a baseline."""
    headline: bool = False
    """Whether it is a column of the leaderboard."""
    primary: bool = False
    """Whether it stands for its dataset where only one score is shown. By default the first headline does."""
    better: Literal["higher", "lower", "neither"] = "higher"
    """Which way the metric improves. Rankings, floors and comparisons follow it."""
    one_sided: bool = False
    """Whether a fixed answer can get full marks on it, as on sensitivity. It then has no floor or ceiling."""
    harm: bool = False
    """Whether it counts harm to a patient. A run then ends with a warning for each model that is above 0."""
    warning: str = ""
    """A sentence that the screen, the report and the document to sign show where the share is 10 or more."""
    rated: Literal["answer", "rubric", "harm"] | None = None
    """What a person's rating gives in place of this share. Ratings then add the metric NAME_reviewed."""

    @property
    def is_derived(self) -> bool:
        """Whether it is worked out from other metrics, so that no episode has a score of its own on it."""
        return self.kind in ("difference", "mean", "reviewed")

    def clip(self, percent: float) -> float:
        return min(max(percent, 0), 100) if self.clipped else percent

    @model_validator(mode="before")
    @classmethod
    def _less_harm_is_better(cls, given: Any) -> Any:
        return {"better": "lower"} | given if isinstance(given, dict) and given.get("harm") else given


class Finding(Record):
    """Something that makes a task unwinnable or gameable."""

    check: str
    """The kind of finding, such as "answer key"."""
    task: str | None
    """None where it concerns the dataset as a whole."""
    message: str
