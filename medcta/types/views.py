"""What the report shows of a task and of an episode."""

from medcta.types.record import Record


class Entry(Record):
    """One line of a transcript in the report."""

    label: str
    text: str
    ok: bool | None = None
    note: str = ""


class TaskView(Record):
    """What the report shows of a task."""

    question: str = ""
    images: tuple[str, ...] = ()
    """Paths on disk."""
    reference: tuple[Entry, ...] = ()
    stepwise: bool = False
    """Whether the reference's entries are steps, to be lined up with an episode's."""


class EpisodeView(Record):
    """What the report shows of an episode."""

    entries: tuple[Entry, ...] = ()
    answer: str | None = None
    """The final answer, where a judge grades it. `medcta export` lists these for a person to rate."""
    divergence: int | None = None
    """The index of the first entry that departs from the reference."""
    failure: str | None = None
    """The class of fault, for the failure breakdown."""
    confusion: tuple[tuple[str, str], ...] = ()
    """(expected, chosen) pairs, for the confusion matrix."""
