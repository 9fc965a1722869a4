"""The settings of a table of questions, and how its rows are played and scored."""

import contextlib
import functools
import logging
import os
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NoReturn

from pydantic import BeforeValidator, Field

from medcta.agents import FunctionCalling
from medcta.agents.builtin import UsualWay
from medcta.agents.contract import AgentSettings
from medcta.answers.reading import as_text
from medcta.answers.statement import find_statement
from medcta.benchmarks import Baseline, Benchmark, Extras, Grading, RunContext, Session, Transcript
from medcta.benchmarks.base import AgentSetting, Totals, action_entries
from medcta.benchmarks.live_tools import ToolServerSetting, open_tools, tool_services
from medcta.benchmarks.loading import data_path, skipping
from medcta.benchmarks.questions.audit import audit_questions, check_images, commonest_answer
from medcta.benchmarks.questions.classes import Classes
from medcta.benchmarks.questions.data import Layout, find_table, load_questions
from medcta.benchmarks.questions.environment import Environments, RowRules
from medcta.benchmarks.questions.grading import Answer, Grader
from medcta.benchmarks.questions.outputs import read_outputs
from medcta.benchmarks.questions.question import Question
from medcta.benchmarks.questions.views import ABOUT
from medcta.errors import InputError
from medcta.files import digest, shipped
from medcta.hosts import Reaching
from medcta.judge import Judge
from medcta.prompts import prompts_in, replaced_prompts, variables
from medcta.settings import listed, naming
from medcta.tools.toolkit import VISION_MODEL, ToolServer
from medcta.types import Entry, EpisodeView, Metric, Reply, Score, TaskView

log = logging.getLogger(__name__)

IMAGE_TOOLS = ("ImageDescription", "OCR", "RegionAttributeDescription")
_PROMPTS = Path(__file__).parent / "prompts"
_BY_KIND = {
    "set": {
        "Precision": "Of the items that the answers list, the share that are in the key.",
        "Recall": "Of the items that the keys list, the share that are in the answer.",
        "F1": "Precision and Recall in one score, which is high only if both are.",
    },
    "json": {"Fields": "Of the fields that the keys have, the share that are right."},
}
_HARMS = {"Harm": "meets a negative criterion", "UnderTriage": "under-triage"}
_UNREAD = {
    False: "No rule could read these answers, so they count as wrong. A judge can read them: add --judge.",
    True: "These answers could not be read, so they count as wrong.",
}
"""By whether the run has a judge."""


def _no_download() -> NoReturn:
    raise InputError("name your table of questions with --data FILE, or try --data sample")


class Questions(Benchmark[Question], Layout):
    agent: AgentSetting = Field(default_factory=FunctionCalling)
    tools: Annotated[list[str] | None, BeforeValidator(lambda given: given and listed(given))] = None
    """By default the Calculator, the server's functions, and the image tools for rows with images."""
    tool_server: ToolServerSetting = None
    positive: Annotated[list[str], BeforeValidator(lambda given: [*map(as_text, listed(given))])] = Field([])
    """The label or labels that count as positive, for sensitivity and specificity."""
    ordered: bool = False
    """Whether the labels are in order of urgency, the most urgent first."""
    output_columns: dict[Literal["id", "output", "model", "dataset"], str] = Field({})
    """The headers of the file of `--model-outputs`, where they are not these names."""
    shuffle: bool = False
    """Whether to add a twin whose options are in another order, as `--perturb shuffle` does."""
    prompts: Annotated[dict[str, str], prompts_in(_PROMPTS / "play")] = Field({}, validate_default=True)
    judge_prompts: Annotated[dict[str, str], prompts_in(_PROMPTS / "judge")] = Field(
        {}, validate_default=True
    )

    # The tasks' hashes already cover the layout keys, and the conditions of play cover the tools.
    may_change: ClassVar[frozenset[str]] = Benchmark.may_change | {
        *(
            *Layout.model_fields,
            "judge_prompts",
            "tool_server",
            "shuffle",
            "positive",
            "ordered",
            "output_columns",
        )
    }
    play_only: ClassVar[frozenset[str]] = frozenset({"agent", "tools", "tool_server", "prompts"})
    perturbation_rules = RowRules
    ids_matter = False
    takes_claimed_calls = True
    asks_alone: ClassVar[bool] = False
    """Whether a row with no tools is sent without a system message."""

    def model_post_init(self, _: Any) -> None:
        self.headers()
        if isinstance(self.tool_server, str):
            raise ValueError(
                "tool_server: a table has no recorded calls to replay. For no tools, set tools=[]"
            )

    @functools.cached_property
    def _tasks(self) -> Sequence[Question]:
        return load_questions(find_table(data_path(self.path, "questions", _no_download)), self)

    @functools.cached_property
    def _kinds(self) -> Counter[str]:
        return Counter(task.kind for task in self._tasks)

    @functools.cached_property
    def _classes(self) -> Classes:
        with naming(f"dataset {self.abbr}"):
            return Classes.of(self._tasks, self.positive, self.ordered)

    @functools.cached_property
    def _commonest(self) -> str:
        return commonest_answer(self._tasks)[0]

    def load(self) -> Sequence[Question]:
        if not skipping.get():  # an audit may have left out the rows that have the labels
            _ = self._classes
        counts = ", ".join(f"{count} {kind}" for kind, count in self._kinds.most_common())
        log.info("%s: rows by their type of answer: %s", self.abbr, counts or "none")
        return self._tasks

    def inputs(self, task: Question, agent: AgentSettings | None) -> Sequence[str | Path]:
        """A row's prompt gives the form of its answer, which rests on its key and on the other rows."""
        if agent is None:
            return [self._commonest]
        shown = {"form": task.form, "may_be_unanswerable": "N/A" * task.may_be_unanswerable}
        texts = [shown[name] for name in shown if name in variables(self._template)]
        return [*texts, *[task.shown_question] * (self.perturbation == "shuffle"), *task.paths]

    def metrics(self, has_judge: bool = True) -> Sequence[Metric]:
        """A metric counts as judged only where a judge takes part, so a run without one still has it."""
        read = functools.partial(Metric, judged=has_judge, judge_optional=True)
        metrics = [
            read(
                name="Accuracy",
                description="The share of answers that are right.",
                headline=True,
                judge_optional=not self._has_words,
                rated="answer",
            )
        ]
        if self._has_rules:
            about = "The share of answers that could not be read. They count as not right."
            metrics.append(
                read(
                    name="Unread",
                    description=about,
                    headline=True,
                    better="lower",
                    warning=_UNREAD[has_judge],
                )
            )
        if self._has_words:
            about = "The share of answers that are right by a rule or an exact match, with no judge."
            metrics.append(Metric(name="Accuracy_exact", description=about))
        for kind in (kind for kind in _BY_KIND if kind in self._kinds):
            metrics += [read(name=name, description=about) for name, about in _BY_KIND[kind].items()]
        if any(task.rubric for task in self._tasks):
            about = "The share of a rubric's points that an answer earns."
            metrics.append(Metric(name="Rubric", description=about, judged=True, rated="rubric"))
        if any(item.points < 0 for task in self._tasks for item in task.rubric):
            about = "Of the cases whose rubric names a harmful act, the share whose answer commits it."
            harm = Metric(name="Harm", description=about, judged=True, headline=True, harm=True, rated="harm")
            metrics.append(harm)
        return [*metrics, *self._classes.metrics(has_judge)]

    def cannot_perturb(self, name: str) -> str | None:
        return "it offers no tools" if name in ("flaky", "planted") and not self._has_tools else None

    def asked_perturbations(self) -> Sequence[str]:
        return ["shuffle"] * self.shuffle

    def judge_requests(self, task: Question) -> tuple[int, int]:
        return len(task.rubric), len(task.rubric) + (not task.essay)

    def check(self, tasks: Sequence[Question], agents: Sequence[AgentSettings], has_judge: bool) -> None:
        for task in (task for task in tasks if task.images):
            with naming(f"{self.path}: task {task.id}: images"):
                check_images(task)
        if not has_judge and (ungraded := [task.id for task in tasks if not task.answer]):
            log.warning(
                "%s: rows with only a rubric stay unscored without --judge (%d in all, such as task %s)",
                *(self.abbr, len(ungraded), ungraded[0]),
            )

    def playing_services(
        self, tasks: Sequence[Question], agents: Sequence[AgentSettings]
    ) -> Iterable[Reaching]:
        return tool_services(self.tool_server, self._offered()) if _use_tools(agents) else ()

    @contextlib.asynccontextmanager
    async def session(
        self, tasks: Sequence[Question], agents: Sequence[AgentSettings], context: RunContext
    ) -> AsyncIterator[Session]:
        async with contextlib.AsyncExitStack() as stack:
            tools, conditions = None, dict[str, str]()
            if _use_tools(agents):
                try:
                    opening = open_tools(self.tool_server, self._offered(), context)
                    tools, conditions = await stack.enter_async_context(opening)
                except InputError as error:  # its advice to replay the tools is for other benchmarks
                    raise InputError(str(error).partition("\nWith --tool-server replay")[0]) from error
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="medcta-images-")))
            environments = Environments(self._template, tools, scratch, self.asks_alone)
            if tools and any(task.images for task in self._tasks):
                shown = environments.shows_images
                conditions["image tools"] = "none, so the model is shown the images" if shown else "offered"
            yield Session(environments, conditions)

    def baselines(self) -> Mapping[str, Baseline[Question]]:
        return {
            "reference": Baseline(lambda task: f"Final Answer: {task.best_answer}", "ceiling"),
            "commonest": Baseline(lambda _: f"Final Answer: {self._commonest}", "floor"),
        }

    @contextlib.asynccontextmanager
    async def scoring(self, context: RunContext) -> AsyncIterator[Grading]:
        keys = [[task.id, task.form, task.key and task.key.wanted, task.rubric] for task in self._tasks]
        conditions = replaced_prompts(_PROMPTS / "judge", self.judge_prompts) if context.judges else {}
        if not context.judges and any(task.key and task.key.has_words for task in self._tasks):
            conditions["text answers"] = "exact match, with no judge"
        metrics = self.metrics(bool(context.judges))
        yield Grading(conditions, {"answer key": digest(repr(keys))[:6]}, metrics=metrics)

    async def score(self, task: Question, transcript: Transcript, judge: Judge | None) -> Mapping[str, Score]:
        answer, grader = Answer.of(transcript), Grader(task, self.judge_prompts)
        scores = await grader.scores(answer, judge)
        if task.key and self._has_words:
            scores["Accuracy_exact"] = (await grader.scores(answer, None) if judge else scores)["Accuracy"]
        if not self._has_rules:
            del scores["Unread"]
        return scores | self._classes.scores(task, scores["Accuracy"])

    def notes(self, tasks: Sequence[Question]) -> Sequence[str]:
        return (
            ["synthetic questions"]
            if self.path == "sample" or Path(self.path or "").is_relative_to(shipped("data"))
            else []
        )

    def view_task(self, task: Question) -> TaskView:
        answer = [Entry(label="Answer", text=task.answer)] if task.answer else []
        criteria = [criterion.entry for criterion in task.rubric]
        return TaskView(
            question="\n\n".join(filter(None, (task.whole_question, task.shown_context))),
            images=tuple(map(str, task.paths)),
            reference=(*answer, *criteria),
            key=task.key.wanted if task.key and task.by_rule else "",
        )

    def view(self, task: Question, transcript: Transcript, scores: Mapping[str, Score]) -> EpisodeView:
        entries = list(action_entries(transcript))
        score = scores.get("Accuracy") or scores["Accuracy_exact"]
        last = transcript.replies[-1] if transcript.replies else Reply()
        if transcript.answer is None and transcript.replies:
            entries.append(Entry(label="Last reply", text=last.text))
        if entries and score.scored and (transcript.answer is not None or transcript.replies):
            whole = "" if last.text.strip() == entries[-1].text.strip() else last.text.strip()
            marks = {"ok": score.value >= score.total, "cause": score.reason}
            entries[-1] = entries[-1].model_copy(update={**marks, "full": whole, "thinking": last.thinking})
        return EpisodeView(
            entries=tuple(entries),
            answer=transcript.answer,
            failure=score.failure or None,
            confusion=(pair,) if score.scored and (pair := self._classes.pair(task, score)) else (),
            harm=next((kind for name, kind in _HARMS.items() if name in scores and scores[name].value), ""),
        )

    def extras(self) -> Extras[Question]:
        async def judge_answer(task: Question, answer: str, judge: Judge) -> Score:
            return await Grader(task, self.judge_prompts).judged(
                Answer(answer, find_statement(answer)), judge
            )

        return Extras(
            about=ABOUT,
            audit=audit_questions,
            importer=lambda path, tasks: {
                model: {task.id: replies[task.id] for task in tasks if task.id in replies}
                for model, replies in read_outputs(
                    path, self.abbr, self._tasks, {**self.output_columns}
                ).items()
            },
            counts_in=self._counts_in,
            classes=lambda: self._classes.labels,
            reference_answer=lambda task: None if task.by_rule else task.best_answer,
            judge_answer=judge_answer,
            labels=lambda totals, _: _best_case(totals),
        )

    def _counts_in(self, task: Question, metric: str) -> bool:
        if metric in self._classes.names:
            return metric in self._classes.scores(task, Score(value=1))
        return {"Rubric": bool(task.rubric), "Harm": any(c.points < 0 for c in task.rubric)}.get(metric, True)

    @property
    def _template(self) -> str:
        return self.prompts["question"]

    @property
    def _has_tools(self) -> bool:
        return self.tools != []

    @property
    def _has_words(self) -> bool:
        """Whether some row needs a judge."""
        return "text" in self._kinds or "rubric" in self._kinds

    @property
    def _has_rules(self) -> bool:
        return bool(self._kinds.keys() - {"text", "rubric"})

    def _offered(self) -> list[str]:
        """By default the image tools are offered only where a vision model or a tool server backs them."""
        if self.tools is not None or not self._has_tools:
            return self.tools or []
        server = self.tool_server if isinstance(self.tool_server, ToolServer) else ToolServer()
        backed = server.vision or server.url or os.environ.get(VISION_MODEL, "").strip()
        for_images = IMAGE_TOOLS if backed and any(task.images for task in self._tasks) else ()
        return ["Calculator", *for_images, *(function.__name__ for function in server.functions)]


def _use_tools(agents: Sequence[AgentSettings]) -> bool:
    return any(agent.uses_tools and not (isinstance(agent, UsualWay) and agent.scripted) for agent in agents)


def _best_case(totals: Totals) -> dict[str, str]:
    if not (unread := totals.get("Unread")) or (accuracy := totals.get("Accuracy")) is None:
        return {}
    return {"Accuracy if every unread answer is right": f"{accuracy + unread:.2f}"}
