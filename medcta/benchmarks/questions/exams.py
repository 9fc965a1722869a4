"""The exams that papers report, as presets of the table benchmark. docs/exams.md describes them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from medcta.agents import FunctionCalling
from medcta.agents.contract import AgentSettings
from medcta.benchmarks import Extras, Transcript
from medcta.benchmarks.loading import data_path
from medcta.benchmarks.questions.benchmark import Questions
from medcta.benchmarks.questions.columns import COLUMNS
from medcta.benchmarks.questions.data import Layout, questions_in
from medcta.benchmarks.questions.exam_files import CLOSED_OR_OPEN, Absent, Found, read_exam, read_sample
from medcta.benchmarks.questions.question import Question
from medcta.benchmarks.questions.releases import RELEASES, Release
from medcta.judge import Judge
from medcta.prompts import prompts_in
from medcta.settings import listed, naming, refuse_unknown
from medcta.types import Metric, Score


class Exam(Questions):
    exam: str
    """Its name in exams.toml."""
    prompt: Literal["reasoning", "direct"] = "reasoning"
    prompts: Annotated[dict[str, str], prompts_in(Path(__file__).parent / "prompts/exam")] = Field(
        {}, validate_default=True
    )
    averaged: tuple[str, ...] = ()
    """The datasets whose mean is the run's `Average`, by their `abbr`."""

    may_change: ClassVar[frozenset[str]] = Questions.may_change | {"averaged"}
    asks_alone = True

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        with naming("exam", ValueError):
            refuse_unknown([self.exam], RELEASES, "exam")
        if self.columns:
            raise ValueError("columns: an exam's are fixed. For a table with others, use eval_questions")

    @property
    def mode(self) -> str:
        return self.prompt

    @property
    def _release(self) -> Release:
        return RELEASES[self.exam]

    @property
    def _template(self) -> str:
        return self.prompts[self.prompt]

    @property
    def _has_tools(self) -> bool:
        return bool(self.tool_server if self.tools is None else self.tools)

    @functools.cached_property
    def _found(self) -> Found:
        path = data_path(self.path, "exams", self._release.download)
        if self.path == "sample":
            return read_sample(self.exam, path)
        return read_exam(self._release, path, listed(self.slices), any_name=not self.averaged)

    @functools.cached_property
    def _tasks(self) -> Sequence[Question]:
        table, answers = self._found.as_table(), {cells["answer"] for _, cells in self._found.rows}
        # Copies count the options from 0 or from 1, and only one of the two fits a key of 0 or of 4.
        first = 0 if "0" in answers else 1 if "4" in answers else None
        given = {name: getattr(self, name) for name in Layout.model_fields.keys() & self.model_fields_set}
        usual = {"options_from": first if "options" in table.header else None, "date_order": "MDY"}
        slices = [name for name in table.header if name not in COLUMNS]
        layout = Layout.model_validate({"labels": self._release.labels, **usual, **given, "slices": slices})
        return questions_in(table, self.path or self._release.title, self._found.folder, layout)

    def missing_data(self) -> str | None:
        try:
            return None if self._found.rows else "it has no rows"
        except Absent as error:
            return str(error)

    def requests(self, task: Question, agent: AgentSettings) -> tuple[int, int]:
        asked_once = isinstance(agent, FunctionCalling) and not self._has_tools
        return (1, 1) if asked_once else super().requests(task, agent)

    def metrics(self, has_judge: bool = True) -> Sequence[Metric]:
        accuracy, *others = super().metrics(has_judge)
        more = [
            accuracy.model_copy(
                update={"name": f"Accuracy_{kind}", "description": f"Accuracy on the {kind} questions alone."}
            )
            for kind in ("closed", "open") * self._release.closed_and_open
        ]
        about = "The share of replies that reached their limit of length before they ended."
        truncated = Metric(name="Truncated", description=about, headline=True, better="lower")
        return [accuracy, *more, *others, truncated]

    async def score(self, task: Question, transcript: Transcript, judge: Judge | None) -> Mapping[str, Score]:
        scores = dict(await super().score(task, transcript, judge))
        accuracy = scores["Accuracy"]
        is_cut = any(reply.finish == "length" for reply in transcript.replies[-1:])
        ending = transcript.ending
        scores["Truncated"] = Score(value=is_cut or bool(ending and ending.cut_reply is not None))
        for kind in {"closed", "open"}.intersection(task.slices.get(CLOSED_OR_OPEN, ())):
            scores[f"Accuracy_{kind}"] = accuracy
        return scores

    def notes(self, tasks: Sequence[Question]) -> Sequence[str]:
        copy, count = self._found.copy, len(self._tasks)
        size = count if self.path == "sample" else copy.size or self._release.size or count
        other = f"{count} questions where the test set has {size}" * (count != size)
        return [*super().notes(tasks), f"{self.prompt} prompt", *filter(None, (copy.note, other))]

    def extras(self) -> Extras[Question]:
        return replace(super().extras(), title=self._release.title, averaged=self.averaged)
