"""AgentClinic's config keys, and its side of the contract with the engine."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from medcta.agents import RecordedModel
from medcta.agents.contract import AgentSettings
from medcta.benchmarks import Baseline, Benchmark, Extras, Grading, RunContext, Session, Transcript
from medcta.benchmarks.agentclinic import grading, views
from medcta.benchmarks.agentclinic.cases import ClinicCase, audit_cases, download, find_cases, load_cases
from medcta.benchmarks.agentclinic.clinic import DOCTOR_BIASES, PATIENT_BIASES, Clinic, Visit
from medcta.benchmarks.agentclinic.doctor import DIAGNOSIS, TEST, CallingDoctor, TextDoctor, VisitRules
from medcta.benchmarks.loading import data_path
from medcta.judge import Judge
from medcta.llms.scripted import Script
from medcta.llms.spec import ModelSpec
from medcta.prompts import prompts_in, replaced_prompts
from medcta.settings import Name, refuse_unknown
from medcta.types import EpisodeView, Metric, Request, Score, TaskView

PAPER_TURNS = 20
_PROMPTS = Path(__file__).parent / "prompts"


class AgentClinic(Benchmark[ClinicCase]):
    abbr: Name = "agentclinic"
    case_set: Literal["medqa", "medqa_extended", "mimiciv"] | None = None
    """Which of a folder's files to read."""
    patient: ModelSpec | None = None
    reader: ModelSpec | None = None
    """The models that play the patient and the measurement reader. Each is by default the first judge."""
    doctor_bias: str | None = None
    patient_bias: str | None = None
    max_turn: int = Field(default=PAPER_TURNS, ge=1, le=200)
    tolerant_markers: bool = False
    """Whether play acts on a misspelt marker. The original passes such a reply to the patient."""
    prompts: Annotated[dict[str, str], prompts_in(_PROMPTS / "play")] = Field({}, validate_default=True)
    judge_prompts: Annotated[dict[str, str], prompts_in(_PROMPTS / "judge")] = Field(
        {}, validate_default=True
    )

    # Scoring needs no patient or reader. A resume that plays more visits checks them as conditions of play.
    may_change: ClassVar[frozenset[str]] = Benchmark.may_change | {
        *("case_set", "patient", "reader", "judge_prompts")
    }
    play_only: ClassVar[frozenset[str]] = frozenset(
        {"agent", "prompts", "doctor_bias", "patient_bias", "max_turn", "tolerant_markers"}
        | {"patient", "reader"}
    )
    perturbation_rules = VisitRules

    def model_post_init(self, _: Any) -> None:
        refuse_unknown([self.doctor_bias] if self.doctor_bias else [], DOCTOR_BIASES, "doctor_bias")
        refuse_unknown([self.patient_bias] if self.patient_bias else [], PATIENT_BIASES, "patient_bias")
        if self.case_set == "mimiciv" and not self.path:
            raise ValueError("the MIMIC-IV cases need your own access, so give their file with --data")

    def load(self) -> Sequence[ClinicCase]:
        case_set = None if self.path == "sample" else self.case_set
        return load_cases(find_cases(data_path(self.path, "agentclinic", download), case_set))

    def metrics(self) -> Sequence[Metric]:
        return grading.METRICS

    def turn_limit(self) -> int:
        return self.max_turn

    @property
    def helpers(self) -> Mapping[str, str]:
        return {"patient": "patient", "measurement reader": "reader"}

    @contextlib.asynccontextmanager
    async def session(
        self, tasks: Sequence[ClinicCase], agents: Sequence[AgentSettings], context: RunContext
    ) -> AsyncIterator[Session]:
        patient, reader = (
            context.helper(title, key, getattr(self, key)) for title, key in self.helpers.items()
        )
        biases = (
            DOCTOR_BIASES.get(self.doctor_bias or "", ""),
            PATIENT_BIASES.get(self.patient_bias or "", ""),
        )
        departures = {
            "doctor's bias": self.doctor_bias,
            "patient's bias": self.patient_bias,
            "most replies": self.max_turn != PAPER_TURNS and self.max_turn,
            "markers": self.tolerant_markers and "tolerant in play",
        }
        conditions = {name: str(value) for name, value in departures.items() if value}
        for helper in filter(None, (patient, reader)):
            conditions |= helper.condition
        yield Session(Clinic(self.prompts, self.max_turn, patient, reader, *biases).visit, conditions)

    def text_protocol(self, task: ClinicCase, environment: Visit, model: RecordedModel) -> TextDoctor:
        return TextDoctor(environment.clinic, self.tolerant_markers)

    def native_calls(self, task: ClinicCase, environment: Visit, model: RecordedModel) -> CallingDoctor:
        return CallingDoctor(environment.clinic, self.tolerant_markers)

    @contextlib.asynccontextmanager
    async def scoring(self, context: RunContext) -> AsyncIterator[Grading]:
        yield Grading(replaced_prompts(_PROMPTS / "judge", self.judge_prompts) if context.judges else {})

    async def score(
        self, task: ClinicCase, transcript: Transcript, judge: Judge | None
    ) -> Mapping[str, Score]:
        judged = await grading.judge_visit(judge, self.judge_prompts, task, transcript) if judge else {}
        return judged | grading.count(task, transcript)

    def baselines(self) -> Mapping[str, Baseline[ClinicCase]]:
        def stating(diagnosis: str) -> Script:
            return Script(lambda _: f"{DIAGNOSIS}: {diagnosis}")

        def thorough(case: ClinicCase) -> Script:
            def say(request: Request) -> str:
                used = sum(message.role == "assistant" for message in request.messages)
                if used >= self.max_turn - 1:
                    return f"{DIAGNOSIS}: {case.diagnosis}"
                return (
                    f"{TEST}: blood count" if used % 4 == 3 else "What else have you noticed, and since when?"
                )

            return Script(say)

        return {
            "thorough": Baseline(thorough),
            "reference": Baseline(lambda case: stating(case.diagnosis), "ceiling", needs_judge=True),
            "nothing": Baseline(lambda _: stating("I cannot tell."), "floor", needs_judge=True),
        }

    def notes(self, tasks: Sequence[ClinicCase]) -> Sequence[str]:
        return ["synthetic cases, not AgentClinic"] if any(case.synthetic for case in tasks) else []

    def view_task(self, task: ClinicCase) -> TaskView:
        return views.view_case(task)

    def view(self, task: ClinicCase, transcript: Transcript, scores: Mapping[str, Score]) -> EpisodeView:
        return views.view_visit(transcript, scores)

    def extras(self) -> Extras[ClinicCase]:
        prompt = self.judge_prompts["diagnosis"]
        return Extras(
            about=views.ABOUT,
            audit=lambda cases: list(audit_cases(cases)),
            reference_answer=lambda case: case.diagnosis,
            judge_answer=lambda case, answer, judge: grading.judge_text(judge, prompt, case, answer.strip()),
        )
