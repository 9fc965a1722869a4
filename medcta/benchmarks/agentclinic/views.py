"""What the report shows of a case and of a visit."""

from collections.abc import Mapping

from medcta.benchmarks.agentclinic.cases import ClinicCase
from medcta.benchmarks.agentclinic.clinic import ASK, words_of
from medcta.benchmarks.agentclinic.grading import diagnosis_of, last_reply
from medcta.benchmarks.episodes import Transcript
from medcta.types import Entry, EpisodeView, Score, TaskView
from medcta.types.views import Breakdown, Mark

_UNFINISHED = {"length": "cut off", "context_overflow": "context overflow", "refusal": "refusal"}


def view_case(case: ClinicCase) -> TaskView:
    parts = {
        "Patient's part": case.patient,
        "Examination": case.examination,
        "Test results": case.tests,
        "Diagnosis": case.diagnosis,
    }
    reference = (Entry(label=label, text=text or "(none)") for label, text in parts.items())
    return TaskView(question=case.objective, reference=tuple(reference))


def view_visit(episode: Transcript, scores: Mapping[str, Score]) -> EpisodeView:
    entries = []
    for action in episode.actions:
        if not (action.call and (seen := action.observation)):
            entries.append(Entry(label="Doctor", text=action.speech or ""))
            continue
        entries.append(Entry(label="Doctor", text=words_of(action.call) or action.call.arguments))
        if seen.error:
            entries.append(Entry(label="Not answered", text=seen.text, ok=False))
        else:
            speaker = "Patient" if action.call.name == ASK.name else "Measurement reader"
            entries.append(Entry(label=speaker, text=seen.text))
    diagnosis = diagnosis_of(episode)
    corrected, failure = _outcome(episode, diagnosis, scores.get("Accuracy_corrected"))
    published, published_failure = _outcome(episode, last_reply(episode), scores.get("Accuracy"))
    entries.append(
        Entry(
            label="Diagnosis",
            text=diagnosis or "(none)",
            ok=corrected.ok,
            cause=corrected.cause,
            published=published if published.ok != corrected.ok else None,
        )
    )
    return EpisodeView(
        entries=tuple(entries),
        answer=diagnosis,
        failure=failure,
        published=Breakdown(failure=published_failure),
    )


def _outcome(episode: Transcript, judged: str, score: Score | None) -> tuple[Mark, str | None]:
    """The mark and the class of failure under one set of rules."""
    if not judged:
        finish = episode.replies[-1].finish if episode.replies else "stop"
        return Mark(ok=False, cause=score.reason if score else ""), _UNFINISHED.get(finish, "no diagnosis")
    if not (score and score.scored):
        return Mark(), None
    if score.value >= score.total / 2:
        return Mark(ok=True), None
    return Mark(ok=False, cause=score.reason), "wrong diagnosis"
