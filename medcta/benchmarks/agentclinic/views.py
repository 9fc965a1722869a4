"""What the report shows of a case and of a visit."""

from collections.abc import Iterator, Mapping

from medcta.benchmarks import Transcript
from medcta.benchmarks.agentclinic.cases import ClinicCase
from medcta.benchmarks.agentclinic.clinic import ASK, words_of
from medcta.benchmarks.agentclinic.grading import diagnosis_of, last_reply
from medcta.environments import Action
from medcta.types import Entry, EpisodeView, Score, TaskView
from medcta.types.views import About, Breakdown, Mark

_UNFINISHED = {"length": "cut off", "context_overflow": "context overflow", "refusal": "refusal"}
ABOUT = About(
    purpose="The model plays a doctor. It questions a simulated patient, orders tests and gives a diagnosis.",
    rules="The published rules accept a last reply that names the right disease anywhere, even in a list. "
    "The corrected rules grade only the diagnosis that the doctor states.",
    failures={
        "no diagnosis": "The visit ended before the doctor gave a diagnosis.",
        "wrong diagnosis": "The judge found that the diagnosis is not the patient's.",
    },
)


def view_case(case: ClinicCase) -> TaskView:
    parts = {
        "Patient's part": case.patient,
        "Examination": case.examination,
        "Test results": case.tests,
        "Diagnosis": case.diagnosis,
    }
    reference = (Entry(label=label, text=text or "(none)") for label, text in parts.items())
    return TaskView(question=case.objective, reference=tuple(reference))


def view_visit(transcript: Transcript, scores: Mapping[str, Score]) -> EpisodeView:
    entries = list(_dialogue(transcript))
    diagnosis = diagnosis_of(transcript)
    corrected, failure = _outcome(transcript, diagnosis, scores.get("Accuracy_corrected"))
    published, published_failure = _outcome(transcript, last_reply(transcript), scores.get("Accuracy"))
    entries.append(
        Entry(
            label="Diagnosis",
            text=diagnosis or "(none)",
            ok=corrected.ok,
            cause=corrected.cause,
            published=None if published == corrected else published,
        )
    )
    return EpisodeView(
        entries=tuple(entries),
        answer=diagnosis,
        failure=failure,
        published=Breakdown(failure=published_failure),
    )


def _dialogue(transcript: Transcript) -> Iterator[Entry]:
    for step in transcript.steps:
        thinking = step.reply.thinking if step.reply else ""
        actions = [action for action in step.actions if action.refused is None]
        for index, action in enumerate(actions):
            yield from _exchange(action, "" if index else thinking)
        if not actions:
            yield Entry(label="Doctor", text=step.text, thinking=thinking, note="Nobody was told this.")


def _exchange(action: Action, thinking: str) -> Iterator[Entry]:
    said = words_of(action.call) or action.call.arguments if action.call else action.speech or ""
    yield Entry(label="Doctor", text=said, thinking=thinking)
    if action.call and (seen := action.observation):
        speaker = "Patient" if action.call.name == ASK.name else "Measurement reader"
        yield Entry(
            label="Not answered" if seen.error else speaker, text=seen.text, ok=False if seen.error else None
        )


def _outcome(transcript: Transcript, judged: str, score: Score | None) -> tuple[Mark, str | None]:
    """The mark and the class of failure under one set of rules."""
    if not judged:
        finish = transcript.replies[-1].finish if transcript.replies else "stop"
        return Mark(ok=False, cause=score.reason if score else ""), _UNFINISHED.get(finish, "no diagnosis")
    if not (score and score.scored):
        return Mark(), None
    right = score.value >= score.total / 2
    return Mark(ok=right, cause=score.reason), None if right else "wrong diagnosis"
