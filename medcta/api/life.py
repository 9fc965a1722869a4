"""A run's whole life: find it, plan it, play and score it, and report it. Nothing here prints."""

import asyncio
import contextlib
import functools
import json
import logging
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from medcta.api.options import Options
from medcta.config.flags import Flags
from medcta.config.load import Source, read_source
from medcta.config.overrides import holds_secret
from medcta.config.planning import load_plan
from medcta.config.stored import forget_silent
from medcta.errors import InputError
from medcta.files import read_json
from medcta.hosts import check_hosts, guarding
from medcta.logs import logging_to_file
from medcta.parallel import in_thread
from medcta.report import write_reports
from medcta.report.records import summary_frame, task_frame
from medcta.report.runs import open_run
from medcta.report.tables import as_text
from medcta.review.matching import store_sheets
from medcta.runners.destinations import destinations
from medcta.runners.estimate import baselines_cost, preview
from medcta.runners.plan import Plan
from medcta.runners.playing import check_open_files
from medcta.runners.progress import show_progress
from medcta.runners.runner import run_local, unwatched
from medcta.runners.slurm import check_slurm, preview_jobs, run_slurm
from medcta.runners.slurm_queue import stop_orphans
from medcta.runners.spec import claim, config_text, remember
from medcta.settings.scope import command_scope
from medcta.store.hosts import recording_hosts
from medcta.store.run import RunFolder, ScoredRun, find_run
from medcta.validation import gate
from medcta.validation.planning import check_rules, needs, store_rules

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)
_LAST_SCREEN = "logs/screen.json"


@dataclass(frozen=True)
class Run:
    """What `medcta.run` returns. It can be given wherever a run's folder is asked for."""

    path: Path
    """The run's folder. After a dry run that continues no run, it does not exist."""
    complete: bool
    text: str = field(default="", repr=False)
    """What the command prints: the summary, or a dry run's plan."""
    unscored: Counter[str] = field(default_factory=Counter, repr=False)
    """How many episodes are unscored, by reason."""
    _scored: ScoredRun | None = field(default=None, repr=False, compare=False)
    """The results as they were when the call ended, whatever a later call does to the folder."""

    @functools.cached_property
    def summary(self) -> "pandas.DataFrame":
        return summary_frame(self._results())

    @functools.cached_property
    def scores(self) -> "pandas.DataFrame":
        return task_frame(self._results())

    def _results(self) -> ScoredRun:
        return self._scored or open_run(self.path).load()

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class _Job:
    """A command that has been checked, and can start."""

    plan: Plan
    flags: Flags
    reused: RunFolder | None


async def carry_out(options: Options, on_start: Callable[[Path], None] = lambda _: None) -> Run:
    """`on_start` is told the run's folder before any request is sent. Work that blocks gets a thread."""
    with guarding():
        return await _carry_out(options, on_start)


async def _carry_out(options: Options, on_start: Callable[[Path], None]) -> Run:
    job = await in_thread(lambda: _prepare(options))
    if isinstance(job, Run):
        return job
    plan = job.plan
    run = job.reused or RunFolder.create(plan.work_dir, plan.run_name)
    try:
        with _working_on(run, job, options.command):
            on_start(run.path)
            if options.slurm is None:
                watch = show_progress if options.progress else unwatched
                undone = await run_local(plan, run, watch)
            else:
                load = functools.partial(
                    _plan_in_job, _for_jobs(job, run), run.path, job.plan.infer, options.debug
                )
                undone = await run_slurm(plan, run, load)
            reported = (
                await in_thread(lambda: _report_if_changed(run, options))
                if job.plan.evaluate
                else Run(run.path, True)
            )
    except InputError:
        if not job.reused and not (run.path / "predictions").exists():
            shutil.rmtree(run.path)  # or it would be the newest run, with nothing in it
        raise
    if not undone and not reported.complete:
        log.warning("other models of this run are incomplete. To finish them: medcta run %s", run.path)
    return replace(reported, complete=not undone, unscored=undone)


def _prepare(options: Options) -> _Job | Run:
    """Check all that can be checked. A command that sends nothing ends here."""
    source = read_source(options.flags)
    reused, flags = _find(options, source)
    if options.rules and options.mode == "viz":
        raise InputError("--accept: --mode viz stores nothing. Use --mode eval, or medcta gate")
    if reused and options.mode == "viz":
        with reused.held():
            _store_ratings(reused, options)
            return _report(reused, warn=True)
    if reused and flags.models and options.mode != "eval" and not options.dry_run:
        with reused.held():
            forget_silent(reused, flags.models)
            reused.save_manifest()
    plan = load_plan(flags, source, reused, plays=options.mode != "eval" or bool(flags.episodes_from))
    plan = replace(plan, evaluate=options.mode != "infer", rescore=options.mode == "eval")
    plan = replace(plan, borrows_from=options.borrows_from, rules=[*plan.rules, *options.rules])
    plan.check(reused)
    hosts = check_hosts(destinations(plan))
    check_rules(plan, reused)
    if reused and plan.infer and options.reuse == "latest" and not source.run:
        _check_related(plan, reused)
    if options.slurm is None:
        check_open_files(plan)
    else:
        plan = replace(plan, slurm=plan.slurm.model_copy(update=options.slurm))
        _check_for_jobs(flags)
        if any(spec.batch for spec in (*plan.models, *plan.judges)):
            raise InputError(
                "--slurm: the jobs would only wait for their batches, so leave out one of the two"
            )
        check_slurm(plan, dry_run=options.dry_run)
    if not options.dry_run:
        if plan.judge_baselines and plan.evaluate:
            log.warning("%s", asyncio.run(baselines_cost(plan, reused)))
        return _Job(plan, flags, reused)
    if reused:
        claim(plan, reused)
    text = f"{asyncio.run(preview(plan, reused))}\n\n{hosts}"
    text += f"\n\n{as_text(needs(plan))}".rstrip()
    if options.slurm is not None:
        text += f"\n\n{preview_jobs(plan, reused)}"
    return Run(reused.path if reused else plan.work_dir / "dry_run", False, text)


def _find(options: Options, source: Source) -> tuple[RunFolder | None, Flags]:
    """The run to continue, if any. Another program's run folder is only read, as the source of replies."""
    flags = options.flags
    # Scoring needs replies, so without --reuse it can only mean the newest run.
    needs_run = options.mode == "viz" or (options.mode == "eval" and not flags.episodes_from)
    if source.run or not (options.reuse or needs_run):
        return source.run, flags
    found = find_run(source.work_dir(flags), options.reuse or "latest")
    if (found / "run.json").exists():
        return RunFolder(found), flags
    if any(found.glob("predictions/*/*.jsonl")) and not options.dry_run:  # its damaged run.json was deleted
        return RunFolder.at(found), flags
    if not any(found.glob("predictions/*/*.json")):
        return RunFolder(found), flags
    if options.mode in ("all", "infer"):
        raise InputError(f"{found} is another program's run: it can be scored (--mode eval), not continued")
    beside = found.with_name(f"{found.name}_medcta")  # where scoring again finds the verdicts
    ours = RunFolder.at(beside) if beside.exists() or not options.dry_run else None
    return ours, replace(flags, episodes_from=str(found))


def _check_related(plan: Plan, run: RunFolder) -> None:
    """Configs share a work folder, so the newest run may be another's, and all would be paid for again."""
    held = run.manifest.names("dataset")
    if held and not any(pair.dataset.name in held for pair in plan.named):
        raise InputError(
            f"--reuse: the newest run, {run.path}, is of {', '.join(held)}. Name the run that you mean, "
            "or this one to add to it: --reuse TIMESTAMP"
        )


@contextlib.contextmanager
def _working_on(run: RunFolder, job: _Job, command: str) -> Iterator[None]:
    """Hold the run for one command, and leave a record of it."""
    with run.held():
        earlier_judges = run.manifest.config.get("judge")
        claim(job.plan, run)
        remember(job.plan, run)
        store_rules(job.plan, run)
        run.manifest.commands.append(command)
        stamp = f"{time.strftime('%Y%m%d_%H%M%S')}_{len(run.manifest.commands)}"
        with logging_to_file(run.path / "logs" / f"{stamp}.log"), recording_hosts(run):
            saved = run.write(f"configs/{stamp}.py", config_text(job.plan, run.manifest))
            stop_orphans(run)
            try:
                yield
            except InputError:
                if RunFolder(run.path).manifest.commands != run.manifest.commands:
                    saved.unlink()  # the command was refused, so this config is not the run's
                raise
            if earlier_judges and job.plan.evaluate and _judges_are_silent(job.plan, run):
                run.manifest.config["judge"] = earlier_judges  # so that a mistyped --judge does not stay
                run.save_manifest()


def _judges_are_silent(plan: Plan, run: RunFolder) -> bool:
    named = {f"judge {judge.abbr}" for judge in plan.judges}
    return not any(name.rpartition("-")[0] in named for name in run.cache_names())


def _store_ratings(run: RunFolder, options: Options) -> None:
    if options.ratings and not options.dry_run:
        store_sheets(run.load(warn=False), options.ratings)


def _report(run: RunFolder, *, warn: bool = False) -> Run:
    scored = run.load(warn=warn)
    scores = (s for result in scored.results for episode in result.episodes for s in episode.scores.values())
    text = write_reports(
        scored, run, [*gate.as_tables(gate.verdicts(scored), scored)] if run.manifest.rules else ()
    )
    done = Run(run.path, all(score.scored for score in scores), text, _scored=scored)
    run.write(
        _LAST_SCREEN, json.dumps({"of": run.outputs_stamp(), "complete": done.complete, "text": done.text})
    )
    return done


def _report_if_changed(run: RunFolder, options: Options) -> Run:
    """A command that has changed no result leaves the report alone, and prints what the last one did."""
    _store_ratings(run, options)
    with contextlib.suppress(InputError, KeyError, TypeError):
        if (last := read_json(run.path / _LAST_SCREEN))["of"] == run.outputs_stamp():
            scored = run.load(warn=False) if options.keeps_results else None
            return Run(run.path, last["complete"], last["text"], _scored=scored)
    return _report(run)


def _check_for_jobs(flags: Flags) -> None:
    given = [*flags.overrides, *flags.top_level.items(), ("", flags.config)]
    entries = (entry for entry in (*flags.models, *flags.judges, *flags.dataset_keys.values()))
    if any(holds_secret(key, value) for key, value in [*given, *(("", entry) for entry in entries)]):
        raise InputError(
            "--slurm: a key given with --set or from Python would have to be written down for the jobs. "
            "Put it in a config file, or in the environment and name the variable with key_env"
        )


def _for_jobs(job: _Job, run: RunFolder) -> Flags:
    """A dict may hold objects that cannot be sent to a job, which then reads the run's saved config."""
    if isinstance(job.flags.config, str):
        return job.flags.without_secrets()
    repeats = {key: value for key, value in job.flags.top_level.items() if key == "repeats"}
    return Flags(str(run.path), top_level=repeats, selection=job.flags.selection)


@contextlib.contextmanager
def _plan_in_job(flags: Flags, run: Path, plays: bool, debug: bool, log_file: Path) -> Iterator[Plan]:
    """A job reads the config for itself, so that no key has to be written down for it."""
    logging.getLogger("medcta").setLevel(logging.DEBUG if debug else logging.INFO)
    with command_scope(), logging_to_file(log_file), guarding():
        plan = load_plan(flags, run=(folder := RunFolder(run)), plays=plays)
        with recording_hosts(folder):
            yield plan
