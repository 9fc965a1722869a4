"""Has the judges grade answers and episodes whose right grade is known, exactly as a run would."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from medcta.benchmarks import Benchmark, RunContext
from medcta.errors import InputError
from medcta.judge import Judge
from medcta.judge.damage import INTACT, ReferenceCopy
from medcta.judge_check.probes import Graded, Probe, sample_tasks
from medcta.llms.client import Endpoints
from medcta.llms.spec import ModelSpec
from medcta.parallel import together
from medcta.runners.dataset import Dataset
from medcta.runners.playing import explain
from medcta.runners.progress import Progress, show_progress
from medcta.store.run import RunFolder
from medcta.types import Score, Task

log = logging.getLogger(__name__)
_OPEN_AT_ONCE = 128


@dataclass(frozen=True)
class Question:
    """A probe, and how to have a judge grade it."""

    dataset: str
    probe: Probe
    reference: str
    ask: Callable[[Judge], Awaitable[Score]]
    repeats: int = 1
    requests: int = 1
    """For `--dry-run`: one for an answer, and the most that an episode can take."""


@dataclass(frozen=True)
class Answered:
    """A dataset's tasks whose answers a judge grades."""

    benchmark: Benchmark[Any]
    tasks: Mapping[str, Task]
    references: Mapping[str, str]
    names: list[str]
    """The names of this dataset, and of the later ones that have the same answers."""
    resources: dict[str, Any] = field(default_factory=dict)
    """Those of the benchmark's `scoring`, once it is open."""

    def answer_question(self, probe: Probe, repeats: int) -> Question:
        def ask(judge: Judge) -> Awaitable[Score]:
            judge_answer = self.benchmark.extras().judge_answer
            assert judge_answer, "a benchmark with reference answers says how they are judged"
            return judge_answer(self.tasks[probe.task], probe.answer, judge, **self.resources)

        return Question(self.benchmark.abbr, probe, self.references[probe.task], ask, repeats)

    def rubric_questions(self, tasks: int) -> Iterator[Question]:
        """One for each copy of the reference and each of its metrics, for a seeded sample of the tasks."""
        for name, others in sample_tasks(self.references, tasks):
            task, other = self.tasks[name], self.tasks[others[0]] if others else None
            for copy in self.benchmark.extras().reference_copies(task, other):
                # The judge's cache answers a copy's other metrics, so only its first one costs requests.
                requests = self.benchmark.model_copy(update=copy.settings).judge_requests(task)[1]
                for metric in copy.metrics:
                    probe = Probe(copy.damage, name, copy.text, float(copy.damage == INTACT), metric=metric)
                    ask = functools.partial(self._score, task, copy, metric)
                    yield Question(self.benchmark.abbr, probe, self.references[name], ask, 1, requests)
                    requests = 0

    async def _score(self, task: Task, copy: ReferenceCopy, metric: str, judge: Judge) -> Score:
        benchmark = self.benchmark.model_copy(update=copy.settings)
        return (await benchmark.score(task, copy.transcript, judge, **self.resources))[metric]


def answered_datasets(benchmarks: Sequence[Benchmark[Any]]) -> dict[str, Answered]:
    """The datasets with judged answers, by name. One that only repeats an earlier one's answers joins it."""
    found: dict[str, Answered] = {}
    for benchmark in benchmarks:
        tasks = {task.id: task for task in Dataset.load(benchmark).tasks}
        reference = benchmark.extras().reference_answer
        answers = {name: text for name, task in tasks.items() if (text := reference(task))}
        earlier = (other for other in found.values() if type(other.benchmark) is type(benchmark))
        if twin := next((other for other in earlier if answers.items() <= other.references.items()), None):
            twin.names.extend([benchmark.abbr] if answers else [])
        elif answers:
            found[benchmark.abbr] = Answered(benchmark, tasks, answers, [benchmark.abbr])
    if not found:
        names = ", ".join(benchmark.abbr for benchmark in benchmarks)
        raise InputError(
            f"no judge grades the answers of {names}, since none is in words. A judge may only read them"
        )
    return found


async def grade(
    questions: Sequence[Question],
    datasets: Iterable[Answered],
    judges: Sequence[ModelSpec],
    run: RunFolder,
    budget: float | None = None,
) -> tuple[list[Graded], dict[str, list[str]]]:
    """The verdicts on each question, and the labels that go with each dataset's figures."""
    if any(judge.batch for judge in judges):
        log.warning("a check sends its requests directly, and not by batch")
    endpoints = Endpoints(judges, budget=budget)
    context = RunContext(run, endpoints, judges)
    progress = Progress(endpoints, len(judges) * sum(question.repeats for question in questions))
    graded = [
        Graded(q.dataset, q.probe, q.reference, {judge.abbr: [] for judge in judges}) for q in questions
    ]

    async def work(spec: ModelSpec, queue: Iterator[tuple[Question, Graded]]) -> None:
        for question, item in queue:
            for repeat in range(question.repeats):
                judge = context.judge(spec, repeat)
                try:
                    score = await question.ask(judge)
                except Exception as error:
                    score = Score.unscored(explain(error))
                item.verdicts[spec.abbr].append(score)
                progress.done, progress.unscored = progress.done + 1, progress.unscored + (not score.scored)

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(context.close)
        endpoints.spent = sum(usage.cost or 0 for usage in context.usage().values())
        labels = {}
        for dataset in datasets:
            grading = await stack.enter_async_context(dataset.benchmark.scoring(context))
            dataset.resources.update(grading.resources)
            conditions = {**grading.task_conditions, **grading.conditions}
            notes = dataset.benchmark.notes(list(dataset.tasks.values()))
            labels[dataset.benchmark.abbr] = [*notes, *(f"{key}: {text}" for key, text in conditions.items())]
        bar = asyncio.create_task(show_progress(progress))
        queues = [(spec, zip(questions, graded, strict=True)) for spec in judges]
        await together(work(spec, queue) for spec, queue in queues for _ in range(_OPEN_AT_ONCE))
        bar.cancel()
        await asyncio.wait([bar])
    return graded, labels
