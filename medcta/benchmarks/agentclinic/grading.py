"""Scoring a visit from its recorded actions."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from medcta.benchmarks import Transcript
from medcta.benchmarks.agentclinic.cases import ClinicCase, names
from medcta.benchmarks.agentclinic.clinic import ASK, ORDER, words_of
from medcta.benchmarks.agentclinic.doctor import (
    DIAGNOSIS,
    asks_for_test,
    gives_diagnosis,
    stated_diagnosis,
)
from medcta.judge import Judge, gather_scores
from medcta.prompts import quoted, render
from medcta.settings import excerpt
from medcta.types import Metric, Score

METRICS = (
    Metric(
        name="Accuracy",
        description="The share of visits in which the doctor's last reply names the right disease anywhere.",
        judged=True,
        headline=True,
        rated="answer",
    ),
    Metric(
        name="Accuracy_corrected",
        description="The share of visits in which the doctor states one diagnosis, and it is right.",
        corrects="Accuracy",
        judged=True,
    ),
    Metric(
        name="questions",
        description="The number of questions that the patient answered.",
        kind="count",
        better="neither",
    ),
    Metric(
        name="tests",
        description="The number of test requests that were answered.",
        kind="count",
        better="neither",
    ),
    Metric(
        name="no_diagnosis",
        description="The number of visits that ended with no diagnosis.",
        kind="count",
        better="lower",
    ),
    Metric(
        name="missed_markers",
        description="The number of replies that misspelt the words for a test or a diagnosis.",
        kind="count",
        better="lower",
    ),
    Metric(
        name="PatientNamedDiagnosis",
        description="The share of visits in which the simulated patient gave the diagnosis away.",
        better="lower",
    ),
)


class Verdict(BaseModel):
    reason: str = ""
    correct: bool


@dataclass(frozen=True)
class Exchange:
    tool: str
    words: str
    answer: str


def exchanges(transcript: Transcript) -> list[Exchange]:
    """The questions and test requests that were answered."""
    return [
        Exchange(action.call.name, words_of(action.call), action.observation.text)
        for action in transcript.actions
        if action.call and action.observation and not action.observation.error
    ]


def last_reply(transcript: Transcript) -> str:
    """What the published rules judge. Outside the paper's protocol an answer needs no marker."""
    answer = (transcript.answer or "").strip()
    return answer if DIAGNOSIS in answer or not transcript.follows_paper else ""


def diagnosis_of(transcript: Transcript) -> str:
    """What the corrected rules judge: the last diagnosis that the doctor stated, in any spelling."""
    if not transcript.follows_paper:
        return stated_diagnosis(transcript.answer or "")
    said = (
        words_of(action.call) if action.call else action.speech or "" for action in transcript.actions[::-1]
    )
    return next((stated_diagnosis(words) for words in said if gives_diagnosis(words, tolerant=True)), "")


def count(case: ClinicCase, transcript: Transcript) -> dict[str, Score]:
    """The scores that need no judge."""
    answered = exchanges(transcript)
    asked = [exchange.words for exchange in answered if exchange.tool == ASK.name]
    missed = (gives_diagnosis(text, tolerant=True) or asks_for_test(text, tolerant=True) for text in asked)
    return {
        "questions": Score(value=len(asked)),
        "tests": Score(value=sum(exchange.tool == ORDER.name for exchange in answered)),
        "no_diagnosis": Score(value=not diagnosis_of(transcript)),
        "missed_markers": Score(value=sum(missed)),
        "PatientNamedDiagnosis": _patient_named(case, answered),
    }


def _patient_named(case: ClinicCase, answered: list[Exchange]) -> Score:
    for exchange in answered:
        if names(exchange.words, case.diagnosis):
            break
        if exchange.tool == ASK.name and names(exchange.answer, case.diagnosis):
            return Score(value=1, reason=f"The patient said: {excerpt(exchange.answer, 400)}")
    return Score()


async def judge_text(judge: Judge, prompt: str, case: ClinicCase, answer: str) -> Score:
    if not answer:
        return Score(reason="The doctor gave no diagnosis.")
    verdict = await judge.ask(
        render(prompt, reference=quoted(case.diagnosis), answer=quoted(answer)), Verdict
    )
    return Score(value=verdict.correct, reason=verdict.reason)


async def judge_visit(
    judge: Judge, prompts: Mapping[str, str], case: ClinicCase, transcript: Transcript
) -> dict[str, Score]:
    reply, diagnosis = last_reply(transcript), diagnosis_of(transcript)
    scores = await gather_scores(
        {
            "Accuracy": judge_text(judge, prompts["reply"], case, reply),
            "Accuracy_corrected": judge_text(judge, prompts["diagnosis"], case, diagnosis),
        }
    )
    published, corrected = scores.values()
    if diagnosis and not reply:
        scores["Accuracy"] = Score(reason=f"No reply held the marker {DIAGNOSIS}, spelt exactly so.")
    if published.scored and corrected.scored and (change := corrected.value - published.value):
        cause = "stated diagnosis judged alone" if reply else "misspelt marker"
        scores["Accuracy_corrected"] = corrected.model_copy(update={"causes": {cause: change}})
    return scores
