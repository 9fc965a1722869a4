"""Tasks and episodes in the form that the report's scripts read."""

from collections.abc import Sequence
from typing import Any

from medcta.report.packs import Texts
from medcta.store.results import EpisodeResult, TaskInfo
from medcta.types import Entry, Metric
from medcta.types.views import Breakdown

_PREVIEW = 160


def task_summary(task: TaskInfo) -> dict[str, Any]:
    """What the list of tasks needs."""
    return {"id": task.id, "slices": task.slices, "preview": task.view.question[:_PREVIEW]}


def task_texts(task: TaskInfo, texts: Texts) -> dict[str, Any]:
    view = task.view
    return {
        "question": texts.add(view.question),
        "key": texts.add(view.key),
        "images": view.images,
        "stepwise": view.stepwise,
        "reference": [_entry(entry, texts) for entry in view.reference],
    }


def episode_summary(episode: EpisodeResult, metrics: Sequence[Metric]) -> dict[str, Any]:
    """An episode's numbers. A score is [value, total], null if unscored, and absent if it does not apply."""
    scores = {m.name: score for m in metrics if (score := episode.scores.get(m.name))}
    view = episode.view
    return {
        "task": episode.task,
        "repeat": episode.repeat,
        "scores": {
            name: [score.value, score.total] if score.scored else None
            for name, score in scores.items()
            if score.total or not score.scored
        },
        "votes": {name: score.votes for name, score in scores.items() if len(score.votes) > 1},
        "causes": {name: score.causes for name, score in scores.items() if score.causes},
        "corrected": view and _breakdown(view),
        "published": view and _breakdown(view.published or view),
    }


def episode_texts(episode: EpisodeResult, texts: Texts) -> dict[str, Any]:
    return {
        "entries": [_entry(entry, texts) for entry in episode.view.entries] if episode.view else [],
        "reasons": {
            name: {"text": texts.add(score.reason), "details": [_entry(e, texts) for e in score.details]}
            for name, score in episode.scores.items()
            if score.reason or score.details
        },
    }


def _breakdown(found: Breakdown) -> dict[str, Any]:
    return {"failure": found.failure, "divergence": found.divergence, "confusion": found.confusion}


def _entry(entry: Entry, texts: Texts) -> dict[str, Any]:
    published = entry.published or entry
    return {
        "label": entry.label,
        "text": texts.add(entry.text),
        "note": texts.add(entry.note),
        "attachments": [[title, texts.add(text)] for title, text in entry.attachments.items()],
        "corrected": [entry.ok, entry.cause],
        "published": [published.ok, published.cause],
    }
