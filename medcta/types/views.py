"""What the report shows of a task and of an episode.

Where a benchmark has published and corrected rules, the plain fields follow the corrected ones, and the
field `published` says how the published ones read the same thing.
"""

import operator

from pydantic import Field

from medcta.types.record import Record


class Mark(Record):
    """Whether an entry earned its points under one set of rules."""

    ok: bool | None = None
    cause: str = ""
    """The reason for the mark, such as "Loses ToolAcc: the reference calls OCR"."""


class Entry(Record):
    """One line of a transcript in the report."""

    label: str
    text: str
    ok: bool | None = None
    note: str = ""
    cause: str = ""
    """The reason for `ok`."""
    published: Mark | None = None
    """In place of `ok` and `cause`, where the published rules mark the entry otherwise."""
    full: str = ""
    """The whole of a result that `note` sums up. The report shows it folded, and indents JSON."""
    thinking: str = ""
    """What the model thought before this step."""
    points: float | None = Field(default=None, exclude_if=lambda points: points is None)
    """In a task's reference, this makes the entry a criterion of a rubric."""


class TaskView(Record):
    """What the report shows of a task."""

    question: str = ""
    images: tuple[str, ...] = ()
    """Paths on disk. The run stores the paths of its own copies, which hold only the pixels."""
    reference: tuple[Entry, ...] = ()
    stepwise: bool = False
    """Whether the reference's entries are steps, to be lined up with an episode's."""
    key: str = ""
    """The answer key in words, where the reference does not already show it."""
    group_names: dict[str, str] = Field(default_factory=dict)
    """What the task's slice values mean, where they are codes, such as {"task2": "age"}."""
    cluster: str = Field(default="", exclude_if=operator.not_)
    """What the task shares with others, such as a patient. Intervals count such tasks as one."""


class About(Record):
    """What the report tells a clinician of a benchmark, in whole sentences."""

    purpose: str = ""
    """What the model has to do."""
    rules: str = ""
    """How the corrected rules differ from the published ones, where there are both."""
    failures: dict[str, str] = Field(default_factory=dict)
    """What each class of failure means. A kind of harm is named as in "harm: overdose"."""


class Breakdown(Record):
    """Where and how an episode went wrong."""

    divergence: int | None = None
    """The index of the first entry that departs from the reference."""
    failure: str | None = None
    """The class of fault, for the failure breakdown."""
    confusion: tuple[tuple[str, str], ...] = ()
    """(expected, chosen) pairs, for the confusion matrix."""


class EpisodeView(Breakdown):
    """What the report shows of an episode."""

    entries: tuple[Entry, ...] = ()
    answer: str | None = None
    """The final answer. People rate it, together with the `orders`."""
    orders: tuple[Entry, ...] = Field(default=(), exclude_if=operator.not_)
    """What the agent wrote or tried to write, with no marks: `text` in plain words, and `full` as sent."""
    reference: tuple[Entry, ...] = Field(default=(), exclude_if=operator.not_)
    """More of the task's reference, such as the chart's results. It says nothing of the agent."""
    harm: str = ""
    """Where a metric of harm is above 0, the kind of harm, such as "overdose". It becomes the class."""
    published: Breakdown | None = None
    """The breakdown under the published rules. A benchmark with corrected rules always gives it."""
