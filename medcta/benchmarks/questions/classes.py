"""The metrics of a table whose answers are labels: sensitivity, triage errors, and each class's own."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from medcta.answers.choices import read_label
from medcta.answers.keys import LabelKey
from medcta.answers.reading import NA_ANSWER
from medcta.benchmarks.questions.question import Question
from medcta.types import Metric, Score

MAX_CLASSES = 100
NO_LABEL = "no label"
"""In the confusion matrix, an answer that is missing or unread."""
_MISS = "A missing or unread answer counts as a wrong one."


@dataclass(frozen=True)
class Classes:
    labels: tuple[str, ...]
    """Empty if the table gets no such metrics."""
    positive: tuple[str, ...] = ()
    ordered: bool = False

    @staticmethod
    def of(tasks: Sequence[Question], positive: Sequence[str], ordered: bool) -> "Classes":
        """A table has classes if every key is a label or N/A, or if it has one of the two settings."""
        scales = list(dict.fromkeys(t.key.labels for t in tasks if isinstance(t.key, LabelKey)))
        kinds, labels = {task.kind for task in tasks}, scales[0] if scales else ()
        problem = (
            "no row's answer is a label. List the labels, as in --set 'dataset.labels=urgent;routine'"
            if not scales
            else f"the rows have different labels, such as {';'.join(labels)} and {';'.join(scales[1])}"
            if len(scales) > 1
            else f"there are {len(labels)} labels, and the limit is {MAX_CLASSES}"
            * (len(labels) > MAX_CLASSES)
        )
        if (setting := "positive" if positive else "ordered" * ordered) and problem:
            raise ValueError(f"{setting}: {problem}")
        if problem or not (setting or kinds <= {"label", NA_ANSWER}):
            return Classes(())
        if unknown := [given for given in positive if not read_label(given, labels)]:
            raise ValueError(f"positive: {unknown[0]!r} is none of the labels {';'.join(labels)}")
        chosen = tuple(
            label for label in labels if label in {read_label(given, labels) for given in positive}
        )
        if chosen == labels:
            raise ValueError("positive: names every label, so no case would be negative")
        return Classes((*labels, *[NA_ANSWER] * (NA_ANSWER in kinds)), chosen, ordered)

    def metrics(self, judged: bool) -> list[Metric]:
        def share(name: str, description: str, **more: object) -> Metric:
            known = {"name": name, "description": description, "judged": judged, "judge_optional": True}
            return Metric.model_validate(known | {"one_sided": True} | more)

        found, yes = [], " or ".join(f'"{label}"' for label in self.positive)
        if self.positive:
            found += [
                share("Sensitivity", f"Of the {yes} cases, the share called so. {_MISS}", headline=True),
                share(
                    "Specificity", f"Of the other cases, the share not called {yes}. {_MISS}", headline=True
                ),
                share("PPV", f"Of the cases called {yes}, the share that are. {_MISS}"),
                share("NPV", f"Of the cases not called {yes}, the share that are not. {_MISS}"),
            ]
        if self.ordered:
            under = "The share of cases called less urgent than they are, or given no level."
            found += [
                share("UnderTriage", under, headline=True, harm=True),
                share("OverTriage", "The share of cases called more urgent than they are.", better="lower"),
            ]
        if self.labels:
            about = "How well each label is found and not overused (F1), with rare labels counting equally."
            f1s = tuple(f"F1_{label}" for label in self.labels)
            found.append(Metric(name="MacroF1", description=about, kind="mean", of=f1s, headline=True))
        for label in self.labels:
            found += [
                share(f"Precision_{label}", f'Of the answers "{label}", the share that are right.'),
                share(f"Recall_{label}", f'Of the "{label}" cases, the share called so.'),
                share(f"F1_{label}", f'The precision and the recall of "{label}" in one score.'),
            ]
        return found

    @functools.cached_property
    def names(self) -> list[str]:
        """Of the metrics on which an episode has a score."""
        return [metric.name for metric in self.metrics(False) if not metric.is_derived]

    def pair(self, task: Question, accuracy: Score) -> tuple[str, str] | None:
        """The key and the answer, if the row has a label."""
        if not (self.labels and task.kind in ("label", NA_ANSWER)):
            return None
        key = str(task.key)
        return (
            key,
            key if accuracy.value >= 1 else accuracy.answer if accuracy.answer in self.labels else NO_LABEL,
        )

    def scores(self, task: Question, accuracy: Score) -> dict[str, Score]:
        if not (pair := self.pair(task, accuracy)):
            return {}
        if not accuracy.scored:
            return dict.fromkeys(self.names, accuracy)
        key, said = pair
        right, has_level = said == key, said not in (NO_LABEL, NA_ANSWER)
        found = {f"Recall_{key}": (right, 1), f"F1_{key}": (2 * right, 1 + right)}
        if said != NO_LABEL:
            found = {f"Precision_{said}": (right, 1), f"F1_{said}": (0, 1)} | found
        if self.positive and key != NA_ANSWER:
            is_positive = key in self.positive
            is_called = said in self.positive if has_level else not is_positive
            found["Sensitivity" if is_positive else "Specificity"] = is_called == is_positive, 1
            found["PPV" if is_called else "NPV"] = is_called == is_positive, 1
        elif said in self.positive:
            found["PPV"] = False, 1
        if self.ordered and key != NA_ANSWER:
            levels = [label for label in self.labels if label != NA_ANSWER]
            # A case with no level is missed, unless it is of the least urgent level.
            steps = levels.index(said) - levels.index(key) if has_level else -1 if key == levels[-1] else 1
            found |= {"UnderTriage": (steps > 0, 1), "OverTriage": (steps < 0, 1)}
        return {name: Score(value=value, total=total) for name, (value, total) in found.items()}
