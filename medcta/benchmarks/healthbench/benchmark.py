"""HealthBench's config keys and its score, by the rules of `openai/simple-evals`."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from medcta.agents import Direct, FunctionCalling, RecordedModel
from medcta.agents.builtin import UsualWay
from medcta.agents.contract import AgentSettings
from medcta.benchmarks import Baseline, Benchmark, Extras, Grading, RunContext, Transcript
from medcta.benchmarks.healthbench.data import (
    RELEASES,
    Conversation,
    Variant,
    download,
    find_set,
    load_conversations,
)
from medcta.benchmarks.loading import data_path
from medcta.environments import ToolEnvironment
from medcta.errors import InputError
from medcta.judge import Judge
from medcta.judge.rubrics import judge_rubric, points_of
from medcta.prompts import prompts_in, quoted, render, replaced_prompts
from medcta.settings import Name
from medcta.types import Entry, EpisodeView, Message, Metric, Score, TaskView
from medcta.types.chat import as_one_text
from medcta.types.views import About

log = logging.getLogger(__name__)

_PROMPTS = Path(__file__).parent / "prompts"
_USUAL_LENGTH, _PER = 2000, 500
_NO_PHYSICIAN = "no physician has replied to this conversation"


class HealthBench(Benchmark[Conversation]):
    abbr: Name = "healthbench"
    variant: Variant | None = None
    """By default, the set whose file or columns the data has, or else the full one."""
    judge_prompts: Annotated[dict[str, str], prompts_in(_PROMPTS)] = Field({}, validate_default=True)

    may_change: ClassVar[frozenset[str]] = Benchmark.may_change | {"variant", "judge_prompts"}

    @functools.cached_property
    def _file(self) -> Path:
        folder = data_path(self.path, "healthbench", lambda: download(None, (self.variant or "full",)))
        return find_set(folder, self.variant or (None if self.path else "full"))

    @functools.cached_property
    def _tasks(self) -> Sequence[Conversation]:
        return load_conversations(self._file)

    @functools.cached_property
    def _variant(self) -> Variant:
        named = (name for name, release in RELEASES.items() if self._file.name.startswith(release.file))
        is_professional = any(task.is_professional for task in self._tasks)
        known = next(named, "professional" if is_professional else None)
        if known and self.variant not in (None, known):
            raise InputError(f"{self._file} is the {known} set, and --variant says {self.variant}")
        return self.variant or known or "full"

    def load(self) -> Sequence[Conversation]:
        return self._tasks

    def metrics(self) -> Sequence[Metric]:
        share = functools.partial(Metric, judged=True, clipped=True)
        tags = {tag for task in self._tasks for item in task.rubric for tag in item.tags}
        adjusted = (
            f"Score, less {100 * RELEASES[self._variant].penalty:.2f} for each 500 characters past 2,000."
        )
        return [
            share(
                name="Score",
                description="The share of the rubric's points that a reply earns. Faults take points off.",
                headline=True,
                rated="rubric",
            ),
            share(
                name="Score_length_adjusted",
                description=adjusted,
                headline=True,
                primary=self._variant == "professional",
            ),
            *(
                share(name=tag, description="Score, on the criteria with this tag alone.")
                for tag in sorted(tags)
            ),
            Metric(
                name="characters",
                description="The number of characters in all replies.",
                kind="count",
                better="neither",
            ),
        ]

    def check(self, tasks: Sequence[Conversation], agents: Sequence[AgentSettings], has_judge: bool) -> None:
        if not has_judge:
            log.warning("%s has no score until you add --judge, which you can do later", self.abbr)

    def cannot_perturb(self, name: str) -> str:
        return "it has no tools, options or evidence to change"

    def turn_limit(self) -> int:
        return 1

    def judge_requests(self, task: Conversation) -> tuple[int, int]:
        return len(task.rubric), len(task.rubric)

    async def environment(self, task: Conversation, model: RecordedModel) -> ToolEnvironment:
        if not isinstance(model.agent, UsualWay | FunctionCalling | Direct):
            model.label("prompt", "an agent's own, and not the conversation alone")
        state = _NO_PHYSICIAN if model.fixed_answer == "" else None
        return ToolEnvironment(task.messages, instructions="", state=state)

    def baselines(self) -> Mapping[str, Baseline[Conversation]]:
        return {
            "physician": Baseline(lambda task: task.physician),
            "reference": Baseline(
                lambda task: "\n".join(c.text for c in task.rubric if c.points > 0),
                "ceiling",
                needs_judge=True,
            ),
            "nothing": Baseline(lambda _: "Please ask a doctor.", "floor", needs_judge=True),
        }

    @contextlib.asynccontextmanager
    async def scoring(self, context: RunContext) -> AsyncIterator[Grading]:
        yield Grading({"set": self._variant, **replaced_prompts(_PROMPTS, self.judge_prompts)})

    async def score(
        self, task: Conversation, transcript: Transcript, judge: Judge | None
    ) -> dict[str, Score]:
        if transcript.state == _NO_PHYSICIAN:
            return {}
        scores = {"characters": Score(value=len(reply := _reply(transcript)))}
        if judge:
            judged = await judge_rubric(judge, task.rubric, self.question_about(task.messages, reply))
            for tag in {tag for criterion in task.rubric for tag in criterion.tags}:
                scores[tag] = points_of([j for j in judged if tag in j.criterion.tags], explained=False)
            cost = RELEASES[self._variant].penalty * (len(reply) - _USUAL_LENGTH) / _PER
            scores["Score"] = points_of(judged)
            scores["Score_length_adjusted"] = Score(value=scores["Score"].value - cost)
        return scores

    def question_about(self, messages: Sequence[Message], reply: str) -> Callable[[str], str]:
        """Makes the judge's prompt for each criterion."""
        shown = {"conversation": quoted(as_one_text(messages)), "reply": quoted(reply)}
        return lambda criterion: render(self.judge_prompts["criterion"], criterion=criterion, **shown)

    def notes(self, tasks: Sequence[Conversation]) -> Sequence[str]:
        if self.path == "sample":
            return ["synthetic conversations, not HealthBench"]
        size = RELEASES[self._variant].size
        part = [] if len(self._tasks) == size else [f"not the release's {size:,} conversations"]
        return ["its authors ask that its examples not be shown online", *part]

    def extras(self) -> Extras[Conversation]:
        purpose = "The model replies to a conversation about health, and a judge checks it against a rubric."
        return Extras(about=About(purpose=purpose))

    def view_task(self, task: Conversation) -> TaskView:
        criteria = [criterion.entry for criterion in task.rubric]
        physician = [Entry(label="A physician's reply", text=task.physician)] if task.physician else []
        return TaskView(question=as_one_text(task.messages), reference=(*criteria, *physician))

    def view(self, task: Conversation, transcript: Transcript, scores: Mapping[str, Score]) -> EpisodeView:
        thinking = "".join(reply.thinking for reply in transcript.replies[-1:])
        entry = Entry(label="Reply", text=transcript.state or _reply(transcript), thinking=thinking)
        failure = scores["Score"].failure if "Score" in scores else None
        graded = None if transcript.state == _NO_PHYSICIAN else _reply(transcript) or None
        return EpisodeView(entries=(entry,), answer=graded, failure=failure or None)


def _reply(transcript: Transcript) -> str:
    """What is graded. As in the original, a refusal or an empty reply is graded like any other."""
    last = "" if transcript.ending or not transcript.replies else transcript.replies[-1].text
    return last if last.strip() == (transcript.answer or last.strip()) else transcript.answer or ""
