"""report.html: the data that its scripts draw, and the page around them.

The scripts put text into the page only as text nodes. The page's policy lets no other script run, except
the packs of transcripts that these load.
"""

import base64
import functools
import hashlib
import html
import itertools
import json
import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from medcta.files import digest
from medcta.report import average, cells, labels, pairing, sections, subgroups, usage
from medcta.report.images import located, thumbnails
from medcta.report.packs import FOLDER, Packs, PackTexts, packed
from medcta.report.scores import RULES, Row, ScoreTable
from medcta.report.tables import Table
from medcta.report.transcripts import Conversation, Transcripts
from medcta.store.journal import dump_json, load_json
from medcta.store.result_files import episode_lines, may_quote, unquoted
from medcta.store.results import BriefEpisode, DatasetInfo, TaskInfo
from medcta.store.run import RunFolder
from medcta.store.texts import Texts
from medcta.store.usage import Usage
from medcta.types import Message
from medcta.types.views import Breakdown

_ASSETS = Path(__file__).parent / "assets"
_PREVIEW = 160
_SCRIPTS = (
    *("parts", "data", "selection", "stats", "findings", "leaderboard", "metrics"),
    *("breakdowns", "compare", "episode", "tasks", "main"),
)
_FAILURES = {
    "wrong answer": "The answer is not the expected one.",
    "no answer": "The model gave no answer.",
    "rubric points lost": "The answer misses a point of the rubric, or has a fault that the rubric names.",
    "refusal": "The model or its provider refused to reply.",
    "context overflow": "The conversation grew too long for the model.",
    "agent failure": "The agent's program failed, or ran out of time.",
} | dict.fromkeys(("cut off", "reply cut off"), "The reply reached its limit of length before it ended.")
"""What the classes of failure that benchmarks share mean. Each declares its own in its `About`."""


def write_page(
    table: ScoreTable,
    folder: RunFolder,
    summary: str,
    sliced: Mapping[str, subgroups.ByModel],
    acceptance: Sequence[Table],
) -> tuple[Path, Path | None]:
    """Returns the page, and the folder of transcripts beside it if it is too large for one file.

    `summary` is what a viewer that runs no scripts shows.
    """
    packs = Packs(folder)
    data = _run(table, folder, packs)
    data["acceptance"] = list(map(vars, acceptance))
    for dataset in data["datasets"]:
        dataset["tests"] = [
            [model, each.slice, each.metric.name, sections.test_text(each)]
            for model, found in sliced[dataset["name"]].items()
            for each in found
        ]
    script, style = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS), _asset("report.css")
    before, after = (
        string.Template(part).substitute(
            title=html.escape(data["name"]),
            script=script,
            script_hash=_hash(script),
            style=style,
            style_hash=_hash(style),
            summary=html.escape(summary),
        )
        for part in _asset("report.html").split("$data")
    )
    opening = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")[:-1] + ',"packs":'
    parts = itertools.chain(
        [(before + opening).encode(errors="replace")], packs.inline(), [b"}", after.encode()]
    )
    page = folder.write("report.html", parts)
    packs.remove_stale()
    return page, packs.beside


def _run(table: ScoreTable, folder: RunFolder, packs: Packs) -> dict[str, Any]:
    run, transcripts, infos = table.runs[0], Transcripts(folder), table.datasets.values()
    images: dict[str, str] = {}
    datasets = [
        _tasks(info, packs, images) | _dataset(table, info, folder, transcripts, packs) for info in infos
    ]
    files = {name: located(folder.path, path) for name, path in images.items()}
    pictures = thumbnails(files.values())
    return {
        "name": run.path.resolve().name,
        "version": run.manifest.package_version,
        "models": table.models,
        "settings": [
            *(line for info in infos for line in _settings(table, info)),
            *labels.served_models(table),
        ],
        "failures": _FAILURES,
        "warnings": labels.warnings(table),
        "usage": list(map(vars, usage.usage_tables(run))),
        "split": cells.SPLIT,
        "small": subgroups.SMALL,
        "no_value": subgroups.NO_VALUE,
        "folder": FOLDER,
        "datasets": datasets,
        "averages": [
            {"covers": c.info.name, "note": c.metric.description, "floor": c.floor, "ceiling": c.ceiling}
            | {"cells": {model: vars(cell) for model, cell in c.cells.items()}}
            for c in average.declared(table)
        ],
        "images": {name: pictures[file] for name, file in files.items()},
    }


def _settings(table: ScoreTable, info: DatasetInfo) -> list[str]:
    said = labels.attributed({model: labels.conditions(row) for model, row in table.on(info.name).items()})
    return labels.sentences({info.name: [*said, f"version {info.version}", f"data {info.data_hash}"]})


def _dataset(
    table: ScoreTable, info: DatasetInfo, folder: RunFolder, transcripts: Transcripts, packs: Packs
) -> dict[str, Any]:
    rows = [row for row in table.rows.values() if row.info is info]
    columns, headline = [table.column(info, metric) for metric in info.metrics], table.headline(info)
    differences = [metric for metric in info.metrics if metric.between]
    return info.model_dump(exclude={"source", "notes", "tasks", "positions"}) | {
        "labels": {rules: labels.of_dataset(table, info, rules, labels.caveats) for rules in RULES},
        "doubts": labels.doubts(table, [info.name]),
        "differences": {m.name: sections.explained(table, info, m) for m in differences},
        "sides": {m.name: pairing.sides(table.runs[0], info, m) for m in differences},
        "headline": [metric.name for metric in headline],
        "primary": min(headline, key=lambda metric: not metric.primary).name,
        "ranked": [metric.name for metric in info.ranked],
        "clean": table.clean(info) and info.twin_of,
        "own": [metric.name for metric in table.own_shares(info)],
        "floor": {column.metric.name: column.floor for column in columns if column.floor},
        "ceiling": {column.metric.name: column.ceiling for column in columns if column.ceiling},
        "marked_twice": any(e.view and e.view.published for row in rows for e in row.result.episodes),
        "results": [_result(table, row, folder, transcripts, packs) for row in rows],
    }


def _result(
    table: ScoreTable, row: Row, folder: RunFolder, transcripts: Transcripts, packs: Packs
) -> dict[str, Any]:
    info, result, metrics = row.info, row.result, row.info.metrics
    shared = [m.name for m in metrics if m.kind == "share" and m not in table.own_shares(info)]
    causes = {m.name: cells.causes(result, m, info.under("corrected", m)) for m in metrics}
    return {
        "model": result.model,
        "role": result.role,
        "coverage": {rules: row.coverage(rules) for rules in RULES},
        "cost": result.usage.get("model", Usage()).cost,
        "estimated": bool(result.usage.get("model", Usage()).estimated),
        "conditions": result.conditions | {"judges": list(result.judges)},
        "cells": {
            m.name: vars(row.cell(m.name))
            for m in metrics
            if not row.added or m.of or m.name in result.metrics
        },
        "reviews": {m.name: sections.review_note(row, m) for m in metrics if m.kind == "reviewed"},
        "drops": {name: vars(row.drop(name)) for name in shared if table.clean(info) and not row.added},
        "causes": {name: found for name, found in causes.items() if found},
        "repeats": {m.name: vars(runs) for m in info.ranked if (runs := cells.repeats(result, m))},
        "jury": {m.name: vars(jury) for m in metrics if m.judged and (jury := cells.jury(result, m))},
        "packed": _outcomes(result.episodes),
        "packs": _episodes(row, folder, transcripts, packs),
    }


def _tasks(info: DatasetInfo, packs: Packs, images: dict[str, str]) -> dict[str, Any]:
    """The list of a dataset's tasks, and the packs of their views. `images` collects paths by their names."""
    listed, group_names = [], {}

    def as_row(task: TaskInfo, _: PackTexts) -> bytes:
        view = load_json(task.view_json)
        listed.append(dump_json([task.id, task.slices, view.get("question", "")[:_PREVIEW], task.cluster]))
        group_names.update(view.get("group_names", {}))
        named = {digest(path): path for path in view.get("images", ())}
        images.update(named)
        return dump_json(view | {"images": list(map(digest, view["images"]))}) if named else task.view_json

    return {
        "size": len(info.tasks),
        "slices": subgroups.slice_names(info.tasks),
        "packs": packs.add(info.tasks, as_row),
        "packed": packed(b"[%b]" % b",".join(listed)),
        "group_names": group_names,
    }


def _outcomes(episodes: Sequence[BriefEpisode]) -> str:
    """Each distinct outcome once, and each episode as its task, its repeat and the index of its outcome."""
    outcomes: dict[bytes, int] = {}
    known: dict[tuple[int, int, tuple[str, ...]], int] = {}  # episodes that are alike share their parts
    listed = []
    for episode in episodes:
        if (parts := (id(episode.scores), id(episode.view), episode.judged)) not in known:
            known[parts] = outcomes.setdefault(dump_json(_outcome(episode)), len(outcomes))
        listed.append((episode.task, episode.repeat, known[parts]))
    return packed(b'{"outcomes":[%b],"episodes":%b}' % (b",".join(outcomes), dump_json(listed)))


def _outcome(episode: BriefEpisode) -> dict[str, Any]:
    """An episode's numbers. A score is [value, total], null if unscored, and absent if it does not apply."""
    scores, view = episode.scores.items(), episode.view
    return {
        "scores": {
            name: [s.value, s.total] if s.scored else None for name, s in scores if s.total or not s.scored
        },
        "judged": episode.judged,
        "votes": {name: score.votes for name, score in scores if len(score.votes) > 1},
        "causes": {name: score.causes for name, score in scores if score.causes},
        "corrected": view and view.model_dump(include=set(Breakdown.model_fields)),
        "published": view and (view.published or view).model_dump(include=set(Breakdown.model_fields)),
    }


def _episodes(row: Row, folder: RunFolder, transcripts: Transcripts, packs: Packs) -> list[tuple[int, str]]:
    """Pack each episode as it is stored, with the prompts of its model and helpers.

    Judges' prompts would dwarf all the rest. An episode is parsed only if it quotes long texts.
    """
    names = row.result.model, row.result.dataset
    journal_texts = functools.cache(lambda: Texts.of(folder.journal(*names, baseline=row.added)))

    def as_row(played: tuple[BriefEpisode, bytes], texts: PackTexts) -> bytes:
        episode, line = played
        shown: list[str] = []
        if may_quote(line):
            stored = unquoted(line, journal_texts())
            for entry in stored["view"]["entries"]:
                shown += filter(None, (entry["text"], entry.get("full")))
                entry |= {name: texts.add(text) for name, text in entry.items() if isinstance(text, str)}
            line = dump_json(stored)
        found = transcripts.of(*names, (episode.task, episode.repeat)) if row.result.role == "model" else ()
        prompts = [_conversation(c, texts, shown) for c in found if c.has_requests]
        return b"[%b,%b]" % (line, dump_json(prompts) if prompts else b"[]")

    lines = episode_lines(folder.result_path(*names, row.added))
    return packs.add(zip(row.result.episodes, lines, strict=False), as_row)


def _conversation(conversation: Conversation, texts: PackTexts, shown: Sequence[str]) -> dict[str, Any]:
    """`shown` are the texts that the episode's entries hold already, and that its prompts may quote."""
    thoughts = {index: reply.thinking for index, reply in conversation.replies.items()}
    return {
        "by": conversation.by,
        "tools": texts.add(conversation.tools),
        "messages": [
            [message.role, texts.add(_message_text(message), shown), texts.add(thoughts.get(index, ""))]
            for index, message in enumerate(conversation.messages)
        ],
    }


def _message_text(message: Message) -> str:
    calls = [f"[calls {call.name} with {call.arguments}]" for call in message.calls]
    return "\n".join(filter(None, [*["[image]"] * len(message.images), message.content, *calls]))


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
