"""A run's spec: the settings, prompts and code behind its replies, as `run.json` stores them.

Continuing a run is one comparison (`claim`), and one merge (`remember`).
"""

import contextlib
import logging
import pprint
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from medcta.agents.choice import build_agent
from medcta.benchmarks import Benchmark
from medcta.catalogue import dataset_flags
from medcta.errors import InputError
from medcta.files import digest
from medcta.hosts import current_guard
from medcta.llms.scripted import Recorded
from medcta.llms.spec import ModelSpec
from medcta.prompts import Prompts
from medcta.runners.dataset import Dataset
from medcta.runners.plan import Plan
from medcta.settings import Plugin, listed
from medcta.settings.commands import incomplete, to_store
from medcta.settings.describing import class_of, fields_of, has_default
from medcta.settings.saving import as_entry, with_imports
from medcta.settings.secrets import SECRET_NAME
from medcta.settings.sources import import_folders, sources
from medcta.store.manifest import Manifest
from medcta.store.migrations.format_2 import hash_images
from medcta.store.run import RunFolder

log = logging.getLogger(__name__)


def claim(plan: Plan, run: RunFolder) -> None:
    """Refuses to continue a run whose settings changed. Settings that its format lacked are filled in.

    A plan that plays nothing is checked only in what scoring uses.
    """
    for model in plan.models if plan.infer else ():
        _claim_model(model, run)
    for dataset in plan.datasets:
        playing = [pair for pair in plan.named if plan.infer and pair.dataset is dataset]
        _claim_dataset(dataset, run, plays=bool(playing))
        for pair in (pair for pair in playing if pair.model.is_live):
            inputs = ((task.id, dataset.benchmark.inputs(task, pair.agent)) for task in dataset.loaded)
            hash_images(run.manifest, dataset.name, inputs)
    for model in {pair.model.abbr: pair.model for pair in plan.pairs}.values() if not plan.infer else ():
        _check_agent(f"model {model.abbr}", model.agent, run, plays=False)


def claim_conditions(dataset: Dataset, run: RunFolder, conditions: Mapping[str, str]) -> None:
    """Record each condition in the run, and refuse one that has changed.

    They are recorded one by one, because which conditions exist depends on which models play.
    """
    claimed = run.manifest.identities
    for name, value in conditions.items():
        claim, role = f"set-up of dataset {dataset.name}: {name}", dataset.benchmark.helpers.get(name)
        ledgers = (run.predictions(model, dataset.name) for model in run.manifest.names("model"))
        if role and claimed.get(claim, value) != value and not any(role in x.answered for x in ledgers):
            del claimed[claim]
        run.claim(claim, value)


def _claim_model(model: ModelSpec, run: RunFolder) -> None:
    name = f"model {model.abbr}"
    _adopt_prompts(name, model, run.manifest.entry("models", model.abbr), run.manifest.identities.get(name))
    _bind(name, model, model.identity(), run)
    _check_agent(name, model.agent, run, plays=True)
    _note_edits(name, model.provider, run)


def _claim_dataset(dataset: Dataset, run: RunFolder, *, plays: bool) -> None:
    name, benchmark, manifest = f"dataset {dataset.name}", dataset.benchmark, run.manifest
    dataset.held_ids(manifest)
    stored = manifest.identities.get(name)
    settings = stored["settings"] if stored else {}
    _adopt_prompts(name, benchmark, manifest.entry("datasets", dataset.name), settings)
    unchecked = () if plays or not stored else benchmark.play_only
    for key in unchecked:  # labels such as "8 rounds" must describe the episodes, and not this command
        if isinstance(settings.get(key), int | float) and isinstance(getattr(benchmark, key), int | float):
            vars(benchmark)[key] = settings[key]
    identity = {"data": dataset.data_hash, "settings": benchmark.identity()}
    if stored and stored["data"] != dataset.data_hash and dataset.name not in manifest.unhashed:
        stored["data"] = dataset.data_hash  # each episode says which task it is of, so the data may change
        manifest.versions.pop(dataset.name, None)
    if unchecked:
        identity["settings"] = {k: v for k, v in identity["settings"].items() if k not in unchecked}
        identity["settings"] |= {k: v for k, v in settings.items() if k in unchecked}
    _bind(name, {"settings": benchmark}, identity, run)
    manifest.versions.setdefault(dataset.name, digest(manifest.identities[name])[:6])
    fields = fields_of(benchmark)
    _check_agent(name, fields.pop("agent", None), run, plays=plays)
    _note_edits(name, [type(benchmark), fields, benchmark.source_files()], run)


def _bind(name: str, settings: Any, identity: Any, run: RunFolder) -> None:
    identities = run.manifest.identities
    identity = to_store(identity, identities.get(name))
    if name in identities:
        _complete(settings, identities[name], identity, name in run.manifest.from_format_1)
    run.claim(name, identity)


def _complete(settings: Any, stored: Any, current: Any, format_1: bool) -> None:
    """Add to a stored identity the fields and prompts that are new since, where they have their defaults."""
    if not isinstance(stored, dict) or not isinstance(current, dict):
        return
    values = dict(_children(settings))
    for key, value in current.items():
        if key in stored:
            _complete(values.get(key), stored[key], value, format_1)
        elif _is_default(settings, key) or (format_1 and SECRET_NAME.search(key)):
            stored[key] = value


def _is_default(settings: Any, key: str) -> bool:
    if isinstance(settings, Prompts):
        return key not in settings.given
    if not isinstance(settings, BaseModel) or key not in type(settings).model_fields:
        return False
    if isinstance(value := getattr(settings, key), Prompts):
        return not value.given
    return key not in settings.model_fields_set or has_default(settings, key)


def _adopt_prompts(name: str, settings: Any, *stored: Any) -> None:
    """A prompt that the config does not give is the one that the run stored, even if ours is reworded."""
    if kept := {prompt for entry in stored for prompt in _adopt(settings, entry)}:
        log.info("%s goes on with the prompts that the run stored: %s", name, ", ".join(sorted(kept)))


def _adopt(settings: Any, stored: Any) -> Iterator[str]:
    if not isinstance(stored, dict):
        return
    if isinstance(settings, Prompts):
        for key in settings.keys() & stored.keys() - settings.given:
            if settings[key] != stored[key]:
                settings[key] = stored[key]
                yield key
        return
    # A model's entry is flat, so its `type` is that of its provider.
    if isinstance(settings, BaseModel) and not isinstance(settings, ModelSpec):
        kind = class_of(settings).__name__
        if str(stored.get("type", kind)).rpartition(".")[2] != kind and isinstance(stored["type"], str):
            return
    for key, child in _children(settings):
        yield from _adopt(child, stored.get(key))


def _children(settings: Any) -> Collection[tuple[str, Any]]:
    if isinstance(settings, BaseModel | Plugin):
        return fields_of(settings).items()
    return settings.items() if isinstance(settings, Mapping) else ()


def _check_agent(name: str, agent: Any, run: RunFolder, *, plays: bool) -> None:
    kind, _, abbr = name.partition(" ")
    if not plays and f"agent of {name}" in run.manifest.sources and not sources(agent):
        with contextlib.suppress(Exception):  # scoring goes on even where the agent's module is gone
            agent = build_agent(with_imports((run.manifest.entry(f"{kind}s", abbr) or {})["agent"]))
    if plays and name in run.manifest.agents_to_upgrade:
        run.manifest.agents_to_upgrade = [each for each in run.manifest.agents_to_upgrade if each != name]
        return _note_edits(name, agent, run, f"agent of {name}")
    if not (changed := _changed(f"agent of {name}", agent, run, record=plays)):
        return None
    own = (pair for pair in run.manifest.pairs if pair[kind == "dataset"] == abbr)
    ledgers = (run.predictions(*pair) for pair in own)
    if not any(ledger.episodes or ledger.usage for ledger in ledgers):  # it is mended after failing to start
        run.manifest.sources[f"agent of {name}"] = sources(agent)
        return None
    problem = f"the agent of {name} has changed since it played in {run.path}: see {', '.join(changed)}"
    if plays:
        raise InputError(
            f"{problem}.\nThe stored episodes are those of the old source. Start a new run, give the "
            "model or dataset another abbr, or score the old episodes with --mode eval."
        )
    log.warning("%s. These are the scores of its old source", problem)
    return None


def _note_edits(name: str, code: Any, run: RunFolder, owner: str | None = None) -> None:
    """A user's benchmark, grader or model class may be mended during a run, but not in silence."""
    if changed := _changed(owner := owner or name, code, run, record=True):
        log.warning(
            "the source of %s has changed since the run began (%s). Stored episodes are kept, "
            "and are scored by the code as it is now",
            owner,
            ", ".join(changed),
        )
        run.manifest.edited[name] = sorted({*run.manifest.edited.get(name, ()), *changed})
        run.manifest.sources[owner] |= sources(code)


def _changed(name: str, code: Any, run: RunFolder, *, record: bool) -> list[str]:
    now, then = sources(code), run.manifest.sources.get(name, {})
    if now and record:
        run.manifest.sources[name] = now | then
    changed = [file for file in now if then.get(file, now[file]) != now[file]]
    by_path = {file.rpartition("/")[2] for file in changed if "/" in file}
    return [file.removeprefix("./") for file in changed if file not in by_path]


def remember(plan: Plan, run: RunFolder) -> None:
    """A run only grows. What a command does not name stays as it was."""
    manifest = run.manifest
    config, playing = manifest.config, plan.named if plan.infer else []
    for model in {pair.model.abbr: pair.model for pair in playing}.values():
        if not isinstance(model.provider, Recorded):
            _put(manifest, "models", _entry(manifest, f"model {model.abbr}", model))
    for dataset in plan.datasets:
        benchmark, stored = dataset.benchmark, manifest.entry("datasets", dataset.name)
        held = dataset.held_ids(manifest) or ()
        manifest.tasks[dataset.name] = [t.id for t in dataset.among({*held, *(t.id for t in dataset.tasks)})]
        if {task.id for task in dataset.eligible} <= {*manifest.tasks[dataset.name]}:
            manifest.whole = list(dict.fromkeys([*manifest.whole, dataset.name]))
        entry = _entry(manifest, f"dataset {dataset.name}", benchmark)
        entry.pop("limit", None)  # the run lists its tasks by itself
        if stored and not any(pair.dataset is dataset for pair in playing):
            entry = {key: value for key, value in entry.items() if key not in benchmark.play_only}
            entry |= {key: value for key, value in stored.items() if key in benchmark.play_only}
        if stored:
            entry = _widened(entry, stored) | _helpers_that_played(plan, run, benchmark, entry, stored)
        _put(manifest, "datasets", entry)
    manifest.borrows_from = list(dict.fromkeys([*manifest.borrows_from, *plan.borrows_from]))
    manifest.pairs = list(dict.fromkeys([*manifest.pairs, *(pair.names for pair in playing)]))
    if plan.judges:
        config["judge"] = [_entry(manifest, f"judge {judge.abbr}", judge) for judge in plan.judges]
    config["repeats"] = max([config.get("repeats", 1), *(pair.repeats for pair in playing)])
    if config.get("budget") not in (None, plan.budget):
        log.warning("the run's budget was %g, and is now %s", config["budget"], plan.budget or "unlimited")
    config |= {"budget": plan.budget, "baselines": plan.baselines, **plan.settings}
    hosts, before = current_guard().listed, config.get("allow_hosts")
    if before not in (None, hosts):
        log.warning("the run's allow_hosts was %s, and is now %s", before, hosts)
    if (before, hosts) != (None, None):
        config["allow_hosts"] = hosts
    if plan.judge_baselines or "judge_baselines" in config:
        config["judge_baselines"] = plan.judge_baselines
    if plan.model_limits or plan.dataset_limits:
        config["episodes_at_once"] = {"agent": dict(plan.model_limits), "task": dict(plan.dataset_limits)}
    code = [plan.models, list(plan.judges), [dataset.benchmark for dataset in plan.datasets]]
    config["python_path"] = list(dict.fromkeys([*config.get("python_path", ()), *import_folders(code)]))


def config_text(plan: Plan, manifest: Manifest) -> str:
    """A config that repeats the whole run."""
    config: dict[str, Any] = {key: value for key, value in manifest.config.items() if value or value is False}
    config |= {"allow_hosts": []} if manifest.config.get("allow_hosts") == [] else {}
    models = [entry["abbr"] for entry in config.get("models", ())]
    if (pairs := [pair for pair in manifest.pairs if pair[0] in models]) and len(pairs) < len(models) * len(
        config["datasets"]
    ):
        config["only_pairs"] = pairs
    whole = {d.name for d in plan.datasets if manifest.tasks[d.name] == [task.id for task in d.eligible]}
    if some := {name: ids for name, ids in manifest.tasks.items() if name not in whole}:
        config["only_tasks"] = some
    notes = ["# This config repeats the run that holds it: medcta run THIS_FILE\n"]
    notes += [] if models else ["# Other software made its replies: give them with --model-outputs.\n"]
    notes += [
        f"# Left out as secret, of {name}: {', '.join(map(repr, keys))}\n"
        for name, keys in manifest.withheld.items()
    ]
    if any(incomplete(config)):
        notes.append("# Where a command or URL says [hidden], put back the word that was not stored.\n")
    lines = (
        f"{key} = {pprint.pformat(value, width=110, sort_dicts=False)}\n" for key, value in config.items()
    )
    return "".join([*notes, *lines])


def _widened(entry: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """A flag that narrows one command, such as --only-metrics, takes nothing away from the run."""
    for key in {flag.key for flag in dataset_flags() if not flag.remembered} & entry.keys():
        both = [*listed(stored.get(key)), *listed(entry[key])]
        entry[key] = list(dict.fromkeys(both)) if stored.get(key) and entry[key] else []
    return entry


def _helpers_that_played(
    plan: Plan, run: RunFolder, benchmark: Benchmark[Any], entry: dict[str, Any], stored: dict[str, Any]
) -> dict[str, Any]:
    """A helper is by default the first judge. It stays the same model when another judge takes over."""
    unnamed = [role for role in benchmark.helpers.values() if not entry.get(role)]
    former = next(iter(run.manifest.config.get("judge", ())), None)
    replaced = former and plan.judges and plan.judges[0].abbr != former["abbr"]
    kept = {role: stored.get(role) or (former if replaced else None) for role in unnamed}
    if not any(kept.values()):
        return {}
    ledgers = (run.predictions(*pair) for pair in run.manifest.pairs if pair[1] == benchmark.abbr)
    answered = {role for ledger in ledgers for role in ledger.answered}
    return {role: model for role, model in kept.items() if model and role in answered}


def _entry(manifest: Manifest, name: str, settings: Any) -> dict[str, Any]:
    withheld: list[str] = []
    kind = name.partition(" ")[0]
    stored = manifest.entry(kind if kind == "judge" else f"{kind}s", settings.abbr)
    entry: dict[str, Any] = to_store({**as_entry(settings, withheld), "abbr": settings.abbr}, stored)
    if withheld:
        manifest.withheld[name] = withheld
    elif entry.get("key_env"):
        manifest.withheld.pop(name, None)
    return entry


def _put(manifest: Manifest, key: str, entry: dict[str, Any]) -> None:
    entries = (*manifest.config.get(key, ()), entry)
    manifest.config[key] = list({item["abbr"]: item for item in entries}.values())
