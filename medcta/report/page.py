"""report.html: the data that its scripts draw, and the page around them.

The scripts put text into the page only as text nodes, and the page's policy lets nothing else run or load.
"""

import base64
import hashlib
import html
import json
import string
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from medcta.report import cells, sections, stats, usage
from medcta.report.board import Board, Sheet, coverage
from medcta.report.thumbnails import thumbnails
from medcta.store.results import EpisodeResult, Result
from medcta.store.usage import Usage

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = ("parts.js", "scores.js", "breakdowns.js", "tasks.js", "main.js")


def render_page(board: Board, summary: str) -> str:
    """`summary` is what a viewer that runs no scripts shows."""
    script = "\n".join(_asset(name) for name in _SCRIPTS)
    style = _asset("report.css")
    return string.Template(_asset("report.html")).substitute(
        title=html.escape(board.run.path.resolve().name),
        script=script,
        script_hash=_hash(script),
        style=style,
        style_hash=_hash(style),
        summary=html.escape(summary),
        data=json.dumps(_run(board), separators=(",", ":")).replace("<", "\\u003c"),
    )


def _run(board: Board) -> dict[str, Any]:
    spent = usage.spenders(board)
    views = (task.view for sheet in board.sheets for task in sheet.info.tasks)
    return {
        "name": board.run.path.resolve().name,
        "version": board.run.manifest.package_version,
        "models": [_model(board, model) for model in board.models],
        "labels": sections.labels(board),
        "warnings": usage.troubles(spent),
        "usage": [vars(table) for table in usage.usage_tables(spent)],
        "split": cells.SPLIT,
        "datasets": [_dataset(sheet) for sheet in board.sheets],
        "images": thumbnails(path for view in views for path in view.images),
    }


def _model(board: Board, model: str) -> dict[str, str]:
    spent = usage.combined(r.usage.get("model", Usage()) for r in board.run.results if r.model == model)
    return {"name": model, **usage.figures(spent, ",")}


def _dataset(sheet: Sheet) -> dict[str, Any]:
    info = sheet.info
    return info.model_dump(exclude={"source", "notes", "tasks"}) | {
        "size": len(info.tasks),
        "labels": sheet.remarks(),
        "headline": [metric.name for metric in sheet.headline],
        "floor": sheet.floor,
        "ceiling": sheet.ceiling,
        "results": [_result(sheet, result) for result in (*sheet.results.values(), *sheet.baselines)],
        "packed": _packed(info.model_dump_json(include={"tasks"})),
    }


def _result(sheet: Sheet, result: Result) -> dict[str, Any]:
    added, metrics = result.role in ("floor", "ceiling"), sheet.info.metrics
    found = {
        m.name: cells.measure(result, m) if added else sheet.cell(result.model, m.name)
        for m in metrics
        if not added or m.name in result.metrics
    }
    views = [episode.view for episode in result.episodes if episode.view]
    ranked = [metric.name for metric in sheet.ranked]
    return {
        "model": result.model,
        "role": result.role,
        "coverage": coverage(result),
        "cells": {name: vars(cell) for name, cell in found.items()},
        "causes": {name: causes for name in ranked if (causes := cells.causes(result, name))},
        "repeats": {name: vars(runs) for name in ranked if (runs := cells.repeats(result, name))},
        "jury": {m.name: vars(jury) for m in metrics if m.judged and (jury := cells.jury(result, m.name))},
        "slices": _slices(sheet, result, ranked),
        "failures": list(Counter(view.failure for view in views if view.failure).items()),
        "confusion": [[*pair, n] for pair, n in Counter(p for view in views for p in view.confusion).items()],
        "packed": _packed(result.model_dump_json(include={"episodes"})),
    }


def _slices(sheet: Sheet, result: Result, metrics: list[str]) -> list[list[Any]]:
    """Rows of slice, group, and by metric the score, its interval and the number of tasks."""
    tasks = {task.id: task.slices for task in sheet.info.tasks}
    groups: dict[tuple[str, str], list[EpisodeResult]] = defaultdict(list)
    for episode in result.episodes:
        for name, values in tasks[episode.task].items():
            for value in set(values):
                groups[name, value].append(episode)
    return [
        [
            *group,
            {
                metric: [*(round(x, 2) for x in stats.share(parts.values())), len(parts)]
                for metric in metrics
                if (parts := cells.by_task(groups[group], metric))
            },
        ]
        for group in sorted(groups)
    ]


def _packed(text: str) -> str:
    """Transcripts are most of the page. The browser unpacks those of one model when they are opened."""
    return base64.b64encode(zlib.compress(text.encode(), 1)).decode()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
