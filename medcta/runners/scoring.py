"""Scoring a pair's episodes, and keeping the stored scores that nothing has outdated."""

import asyncio
import contextlib
import functools
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import medcta
from medcta.benchmarks import Grading, RunContext, Transcript
from medcta.benchmarks.playing import perturbed_scores
from medcta.errors import InputError
from medcta.files import digest, short_hash
from medcta.llms.scripted import BaselineModel
from medcta.parallel import CRASHES
from medcta.runners.dataset import leading_metric
from medcta.runners.jury import NOT_APPLICABLE, Jury
from medcta.runners.plan import Pair, Plan, Role
from medcta.runners.playing import Played, Slots, explain
from medcta.runners.progress import Progress, is_doubtful, unreadable_in
from medcta.settings import describe
from medcta.settings.describing import fields_of
from medcta.settings.sources import is_in_files, sources
from medcta.store.journal import file_of
from medcta.store.ledger import Key, Ledger
from medcta.store.result_files import Packed, pack, read_head, read_packed
from medcta.store.results import BriefEpisode, EpisodeResult, Result, aggregate
from medcta.store.run import RunFolder
from medcta.types import Entry, EpisodeView, Score, Task

log = logging.getLogger(__name__)

NOT_RECORDED = "no recorded reply"
CHANGED = "the task has changed since it was played; continue the run to play it again"
_MANY, _GATHERING = 1000, 0.2
"""While so many episodes are to come, they gather for so many seconds. In a row they take less CPU."""
FAILURE_ENTRY, LOG_ENTRY = "Agent failure", "Agent's log"


async def score(
    plan: Plan,
    pair: Pair,
    count: int,
    waiting: asyncio.Queue[Played],
    scorer: "Scorer | None",
    ledger: Ledger,
    slots: Slots,
    progress: Progress,
) -> None:
    """Score `count` episodes as they arrive. With no `scorer`, they are only counted."""
    left = iter(range(count))

    async def work() -> None:
        for number in left:
            if waiting.empty() and count - number > _MANY:
                await asyncio.sleep(_GATHERING)
            played, problem = await waiting.get(), None
            waiting.task_done()
            if not (is_played := (key := played.key) in ledger.episodes):
                usual = (
                    CHANGED
                    if key in ledger.changed
                    else "not played"
                    if pair.imported is None
                    else NOT_RECORDED
                )
                problem = ledger.failures.get(key, usual)
                if scorer:
                    scorer.leave_unscored(key, problem)
            elif scorer:
                if key not in scorer.scored:
                    async with slots.scoring(pair):
                        await scorer.score(played, ledger)
                brief = scorer.scored[key].brief
                problem = next((each.reason for each in brief.scores.values() if not each.scored), None)
                if scorer.leading and pair.role is Role.NAMED:
                    progress.add_score(*pair.names, scorer.leading, brief)
            if problem is not None and (is_played or pair.role is Role.JUDGED_BASELINE):
                progress.unjudged[pair.names].add(key[0])
            if pair.role is not Role.BASELINE:
                progress.done, progress.unscored = (
                    progress.done + 1,
                    progress.unscored + (problem is not None),
                )
                if problem is not None and (is_played or not (pair.role is Role.HELD and plan.infer)):
                    progress.undone[problem] += 1

    async with asyncio.TaskGroup() as group:
        for _ in range(min(count, slots.scorers(pair))):
            group.create_task(work())


class Scorer:
    """Scores one model's episodes on one dataset."""

    def __init__(
        self, plan: Plan, pair: Pair, grading: Grading, context: RunContext, folder: RunFolder
    ) -> None:
        self._plan, self._pair, self._grading, self._folder = plan, pair, grading, folder
        self._dataset, self._benchmark = pair.dataset, pair.dataset.benchmark
        self._extras, self._path = self._benchmark.extras(), folder.result_path(*pair.names, pair.is_baseline)
        judges = () if pair.role is Role.BASELINE else plan.judges
        self._jury = Jury(pair.dataset, grading, judges, context)
        self._judges = {judge.abbr: digest(judge.helper_identity()) for judge in self._jury.specs}
        self._metrics = self._jury.metrics
        self.leading = lead.name if (lead := leading_metric(self._metrics)) else None
        """The metric that the progress bar shows."""
        self.scored: dict[Key, Packed] = {}
        self._view_failed = False
        self._kept_notes: list[str] = []
        unused = {"abbr", "path", "limit", *self._benchmark.play_only}
        settings = {key: value for key, value in fields_of(self._benchmark).items() if key not in unused}
        graders = [type(self._benchmark), settings, self._benchmark.source_files()]
        code, self._rescore = (_own_code(), sources(graders)), plan.rescore or not is_in_files(graders)
        metrics = [metric.model_dump(mode="json") for metric in self._metrics]
        self._rules = digest([code, describe(settings), self._judges, dict(grading.conditions), metrics])
        """A hash of all that the scores rest on, but the tasks and the episodes."""

    def stored_result(self) -> Result | None:
        """The stored result without its episodes, if it is complete and nothing has changed since."""
        if not self._rescore and self._folder.has_dataset(self._dataset.name):
            with contextlib.suppress(InputError):  # it is missing or damaged, and is made again
                if (head := read_head(self._path)).stamp and head.stamp == self._result_stamp():
                    return head
        return None

    def keep_unchanged(self, ledger: Ledger) -> None:
        """Take over the stored scores of the episodes whose task, key and rules are as they were."""
        if self._rescore or self._plan.shard:
            return
        with contextlib.suppress(InputError):
            head, files = read_head(self._path), ledger.journal.files()
            same = {number for number, then in head.journal.items() if files.get(number) == then}
            tasks = {task.id: task for task in self._dataset.tasks}
            for packed in read_packed(self._path) if same else ():
                key = packed.brief.task, packed.brief.repeat
                is_same = key[0] in tasks and file_of(ledger.episodes.get(key, 0)) in same
                if is_same and packed.brief.stamp == self._stamp(tasks[key[0]]):
                    self.scored[key] = packed
            self._kept_notes = head.notes if self.scored else []

    def leave_unscored(self, key: Key, reason: str) -> None:
        scores = dict.fromkeys((metric.name for metric in self._metrics), Score.unscored(reason))
        self.scored[key] = pack(EpisodeResult(task=key[0], repeat=key[1], scores=scores), {})

    async def score(self, played: Played, ledger: Ledger) -> None:
        key, task, texts = played.key, played.task, played.texts or {}
        try:
            transcript = played.transcript or Transcript.model_validate(ledger.transcript(key, texts))
            graded = await self._jury.grade(task, transcript)
        except CRASHES as error:
            return self.leave_unscored(key, explain(error))
        scores = {metric.name: graded.scores.get(metric.name, NOT_APPLICABLE) for metric in self._metrics}
        is_whole = all(score.scored for score in scores.values())
        result = EpisodeResult(
            task=key[0],
            repeat=key[1],
            scores=scores,
            view=self._view(task, transcript, scores),
            consulted=graded.consulted,
            judged=graded.judged,
            stamp=self._stamp(task) if is_whole else "",
            unreadable=(0, 0) if self._pair.is_baseline else unreadable_in(self._extras, task, transcript),
        )
        self.scored[key] = pack(result, texts)
        return None

    def result(self, ledger: Ledger) -> tuple[Result, list[Packed]]:
        """The pair's result, and its episodes in full. Only a complete result has a stamp."""
        pair, grading = self._pair, self._grading
        packed, self.scored = [self.scored[key] for key, _ in pair.episodes()], {}
        episodes = [each.brief for each in packed]
        role: Any = "scripted" if isinstance(pair.model.provider, BaselineModel) else "model"
        totals, conditions = self._totals(episodes), ledger.conditions
        more = {name: [value] for name, value in {**grading.task_conditions, **grading.conditions}.items()}
        unreadable, replies = (sum(episode.unreadable[side] for episode in episodes) for side in (0, 1))
        if is_doubtful(unreadable, replies):
            advice = "so check the chat template, max_tokens and the agent"
            more["unreadable replies"] = [f"{unreadable} of {replies}, {advice}"]
        if edited := self._edited():
            more["source changed during the run"] = edited
        result = Result(
            model=pair.model.abbr,
            dataset=pair.dataset.name,
            role=self._benchmark.baselines()[pair.model.abbr].role if pair.is_baseline else role,
            judges=self._judges,
            conditions=conditions | more,
            labels=self._extras.labels(totals, conditions),
            notes=sorted({*self._kept_notes, *grading.notes}),
            usage=dict(ledger.usage),
            metrics=totals,
            slices=self._slices(episodes),
            stamp=self._result_stamp() if all(episode.stamp for episode in episodes) else "",
            journal=ledger.journal.files(),
            episodes=tuple(episodes),
        )
        return result, packed

    def _stamp(self, task: Task) -> str:
        dataset = self._dataset
        return short_hash(f"{self._rules} {dataset.hashes[task.id]} {dataset.keys[task.id]} {task.slices}")[
            :12
        ]

    def _result_stamp(self) -> str:
        pair, dataset, manifest = self._pair, self._dataset, self._folder.manifest
        bases = self._plan.bases(pair)
        tasks = "".join(
            f"{task.id} {bases[task.id]} {dataset.keys[task.id]} {task.slices}" for task in dataset.tasks
        )
        journal = self._folder.journal(*pair.names, baseline=pair.is_baseline).files()
        shown = dataset.data_hash, self._benchmark.path, manifest.versions[dataset.name], self._edited()
        held = len(manifest.tasks.get(dataset.name, ())), dict(self._grading.task_conditions)
        return digest([self._rules, short_hash(tasks), pair.repeats, journal, shown, held])

    def _edited(self) -> list[str]:
        owners = f"model {self._pair.model.abbr}", f"dataset {self._dataset.name}"
        return [file for owner in owners for file in self._folder.manifest.edited.get(owner, ())]

    def _totals(self, episodes: Sequence[BriefEpisode]) -> dict[str, float | None]:
        return {metric.name: aggregate(metric, episodes) for metric in self._metrics}

    def _slices(self, episodes: Sequence[BriefEpisode]) -> dict[str, dict[str, dict[str, float | None]]]:
        tasks = {task.id: task for task in self._dataset.tasks}
        groups: dict[str, dict[str, list[BriefEpisode]]] = defaultdict(lambda: defaultdict(list))
        for episode in episodes:
            for name, values in tasks[episode.task].slices.items():
                for value in dict.fromkeys(values):
                    groups[name][value].append(episode)
        return {
            name: {value: self._totals(group[value]) for value in sorted(group)}
            for name, group in groups.items()
        }

    def _view(self, task: Task, transcript: Transcript, scores: Mapping[str, Score]) -> EpisodeView:
        """The episode as the report shows it. An error here is not allowed to cost the episode its scores."""
        try:
            if self._pair.is_baseline and not transcript.replies:  # a fixed answer has nothing to show
                view = EpisodeView(failure=next((s.failure for s in scores.values() if s.failure), None))
            else:
                view = EpisodeView.model_validate(self._benchmark.view(task, transcript, scores))
        except Exception as error:
            text = f"view failed: {explain(error)}"
            if not self._view_failed:
                log.warning("%s: %s. The scores stand", self._dataset.name, text)
            self._view_failed = True
            view = EpisodeView(entries=(Entry(label="Not shown", text=text),))
        more, failure = [], None
        if ending := transcript.ending:
            more += [Entry(label=FAILURE_ENTRY, text=ending.failure, ok=False)] if ending.failure else []
            more += [Entry(label=LOG_ENTRY, text=ending.log)] if ending.log.strip() else []
            failure = ending.failure and "agent failure"
        for name, met in perturbed_scores(self._benchmark, task, transcript).items():
            more.append(Entry(label=name, text=met.reason, ok=not met.value))
        # An episode that did harm is classed by that, under either rules, whatever else it got right.
        if harms := [
            metric.name for metric in self._metrics if metric.harm and scores[metric.name].value > 0
        ]:
            failure = f"harm: {view.harm or harms[0]}"
        if failure:
            published = view.published and view.published.model_copy(update={"failure": failure})
            view = view.model_copy(update={"failure": failure, "published": published})
        return view.model_copy(update={"entries": (*view.entries, *more)}) if more else view


@functools.cache
def _own_code() -> str:
    """Changes whenever medcta is installed again or edited, since its graders may have changed then."""
    files = sorted(Path(medcta.__file__).parent.rglob("*.py"))
    return digest(
        [medcta.__version__, [(found.st_size, found.st_mtime_ns) for found in map(Path.stat, files)]]
    )
