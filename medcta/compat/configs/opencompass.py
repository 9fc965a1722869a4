"""Turning a config written for OpenCompass or AgentBench into ours. Models are in opencompass_models.py."""

import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from medcta.compat.configs.agentbench import agentbench_class, translate_agent, translate_task
from medcta.compat.configs.opencompass_models import Entry, Unused, class_name, translate_model
from medcta.settings import listed, naming, refuse_unknown

log = logging.getLogger(__name__)

PACKAGES = ("opencompass", "lagent", "agentlego")
"""What a config imports from these is only read as a name, so they need not be installed."""

_UNUSED_TOP = ("eval", "summarizer", "lark_bot_url")
TOP_LEVEL_KEYS = ("infer", *_UNUSED_TOP)
_UNUSED_READER = ("input_columns", "output_column", "train_split", "test_split", "train_range")
_UNUSED_INFER = ("prompt_template", "ice_template", "retriever")
_UNUSED_EVAL = ("pred_role", "pred_postprocessor", "dataset_postprocessor", "num_gpus")
_SLURM_KEYS = ("max_task_size", "max_num_workers", "partition", "quotatype", "qos", "retry")
_MISSING_IMPORT = re.compile(
    r"^with read_base\(\):.*\n(?P<before>(?:(?:[ \t].*)?\n)*?)"
    r"[ \t]+from \.datasets\.gta_bench import (?:\*|gta_bench_datasets(?: as (?P<name>\w+))?).*\n?"
    r"(?P<after>(?:(?:[ \t].*)?\n)*)",
    re.M,
)
_STAND_IN = [
    dict(abbr="gta_bench", type="GTABenchDataset", path="data/medcta_dataset", mode_from_models=True)
]


def translate(
    variables: Mapping[str, Any], dataset_keys: Mapping[str, Any], replaced: Collection[str] = ()
) -> dict[str, Any]:
    """The same config in our keys. What is in our keys already passes through.

    `dataset_keys` are those that flags set, and `replaced` has "models" or "judge" if flags replace them.
    """
    config, unused = dict(variables), Unused()
    models = listed(config.get("models"))
    for key in ("models", "judge"):
        entries = []
        for index, entry in enumerate([] if key in replaced else listed(config.get(key))):
            with naming(f"{key}[{index}]", ValueError):
                if agentbench_class(entry):
                    entries.append(translate_agent(entry, unused))
                else:
                    entries.append(translate_model(entry, dataset_keys.get("agent"), unused))
        config[key] = entries
    if "datasets" in config:
        entries = []
        for index, entry in enumerate(listed(config["datasets"])):
            with naming(f"datasets[{index}]", ValueError):
                entries.append(_with_tools(_dataset(entry, models, unused), models, dataset_keys))
        config["datasets"] = entries
    if isinstance(infer := config.pop("infer", None), Mapping):
        with naming("infer", ValueError):
            slurm = _slurm(infer, unused)
        given = config.get("slurm") or {}
        config["slurm"] = {**slurm, **given} if isinstance(given, Mapping) else given
    unused.take(config, _UNUSED_TOP)
    if unused:
        log.warning("these keys of the original have no effect here: %s", ", ".join(unused))
    return config


def with_stand_in(source: str, path: Path) -> str:
    """The config's source, with a stand-in if it imports the dataset file that MedCTA's repository lacks."""
    if not (block := _MISSING_IMPORT.search(source)) or (path.parent / "datasets" / "gta_bench.py").is_file():
        return source
    others = block["before"] + block["after"]
    opening = "with read_base():" if re.search(r"(?m)^\s+from ", others) else ""
    assignment = f"{block['name'] or 'gta_bench_datasets'} = {_STAND_IN!r}"
    return f"{source[: block.start()]}{assignment}\n{opening}\n{others}{source[block.end() :]}"


def _stand_in_mode(models: list[Any]) -> str:
    """MedCTA's README pairs a model's `tool_server` with end-to-end mode, and `tool_meta` with step mode."""
    served = any(isinstance(model, Mapping) and model.get("tool_server") for model in models)
    mode = "every" if served else "every_with_gt"
    log.warning(
        "datasets/gta_bench.py is missing, as in MedCTA's repository. In its place stands the dataset "
        "gta_bench, read from --data or data/medcta_dataset, in mode %r since %s model names a tool_server",
        mode,
        "a" if served else "no",
    )
    return mode


def _dataset(entry: Any, models: list[Any], unused: Unused) -> Any:
    if agentbench_class(entry):
        return translate_task(entry, unused)
    if (name := class_name(entry)) is None:
        return entry
    if name != "GTABenchDataset":
        raise ValueError(f"of OpenCompass's datasets only GTABenchDataset can be run, and this is {name}")
    entry = dict(entry)
    if entry.pop("mode_from_models", False):
        entry["mode"] = _stand_in_mode(models)
    reader = _section(entry, "reader_cfg", ["test_range"], _UNUSED_READER, unused)
    infer = _section(entry, "infer_cfg", ["inferencer"], _UNUSED_INFER, unused)
    scoring = _section(entry, "eval_cfg", ["evaluator"], _UNUSED_EVAL, unused)
    modes = {
        "infer_mode": _mode(infer, "inferencer", "AgentInferencer", "infer_mode", unused),
        "the evaluator's mode": _mode(scoring, "evaluator", "GTABenchEvaluator", "mode", unused),
        "mode": entry.get("mode"),
    }
    if not (said := {where: mode for where, mode in modes.items() if mode is not None}):
        raise ValueError("infer_cfg: inferencer: infer_mode is missing; it is 'every_with_gt' or 'every'")
    if len(set(map(str, said.values()))) > 1:
        both = " but ".join(f"{where} is {mode!r}" for where, mode in said.items())
        raise ValueError(f"the modes disagree: {both}; make them the same")
    ours = {"type": "medcta.benchmarks.medcta.MedCTA", "mode": next(iter(said.values()))}
    return {"abbr": "gta_bench", **entry, **reader, **ours}


def _section(entry: Entry, key: str, used: list[str], idle: tuple[str, ...], unused: Unused) -> Entry:
    section = _mapping(entry, key)
    entry.pop(key, None)
    with naming(key, ValueError):
        refuse_unknown(section, [*used, *idle])
    unused.take(section, idle)
    return section


def _mapping(entry: Mapping[str, Any], key: str) -> Entry:
    if not isinstance(section := entry.get(key) or {}, Mapping):
        raise ValueError(f"{key}: should be a dict")
    return dict(section)


def _mode(section: Entry, part: str, cls: str, key: str, unused: Unused) -> Any:
    given = _mapping(section, part)
    if "type" in given and class_name(given) != cls:
        raise ValueError(f"{part}: only the original's {cls} can be run, and this is {given['type']}")
    unused.take(given, ("max_out_len", "max_seq_len", "batch_size", "save_every"))
    with naming(part, ValueError):
        refuse_unknown(given, ["type", key])
    return given.get(key)


def _with_tools(entry: Any, models: list[Any], dataset_keys: Mapping[str, Any]) -> Any:
    """The original gives each model its tools. Here they are the dataset's, so that scores compare."""
    if not isinstance(entry, Mapping) or entry.get("mode") not in ("every", "every_with_gt"):
        return entry

    def given(key: str) -> list[Any]:
        values = [m[key] for m in models if isinstance(m, Mapping) and m.get(key)]
        return list({str(value).rstrip("/"): value for value in values}.values())

    tools = {}
    if entry["mode"] == "every" and (servers := given("tool_server")):
        if len(servers) > 1 and "tool_server" not in {**entry, **dataset_keys}:
            raise ValueError(
                f"the models name {len(servers)} different tool servers, and a dataset has one; "
                "choose it with --tool-server"
            )
        tools["tool_server"] = servers[0]
    # With --data, the config's own data folder need not be there.
    files = [f for f in given("tool_meta") if "path" not in dataset_keys or Path(str(f)).is_file()]
    if len(files) > 1:
        log.warning("the models name %d tool_meta files; all will use %s", len(files), files[0])
    return tools | ({"tool_meta": files[0]} if files else {}) | dict(entry)


def _slurm(infer: Mapping[str, Any], unused: Unused) -> Entry:
    refuse_unknown(infer, ["partitioner", "runner"])
    runner = _mapping(infer, "runner")
    if "Slurm" in (class_name(runner) or ""):
        log.info("%s: jobs go to Slurm only with --slurm", class_name(runner))
    given = _mapping(infer, "partitioner") | runner
    unused.take(given, [key for key in given if key not in (*_SLURM_KEYS, "type")])
    return {key: given[key] for key in _SLURM_KEYS if given.get(key) is not None}
