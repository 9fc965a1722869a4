"""Reading a table of replies that exist already, for `--model-outputs`."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from medcta.benchmarks import Transcript
from medcta.benchmarks.questions.question import Question
from medcta.environments.transcript import Action, Step
from medcta.errors import InputError
from medcta.files import storable
from medcta.settings import naming
from medcta.tables.reading import read_table
from medcta.tables.table import FAULTS, NoHeader, as_shown, column_name
from medcta.types import Reply

log = logging.getLogger(__name__)
MAX_MODELS = 100


def read_outputs(
    path: Path, dataset: str, tasks: Sequence[Question], headers: Mapping[Any, str]
) -> dict[str, dict[str, Transcript]]:
    """The replies by model and task id. Without a `model` column, the file's name stands for the model.

    A model with no reply to these tasks is listed too, so that its tasks count as unscored.
    """
    columns = {name: headers.get(name, name) for name in ("id", "output", *headers, "model", "dataset")}
    try:
        table = read_table(path, [[columns[name]] for name in dict.fromkeys(["id", "output", *headers])])
    except NoHeader as error:
        example = "--set dataset.output_columns.id=MRN --set dataset.output_columns.output=Reply"
        raise InputError(f"{error}. Name its own headers, as in {example}") from error
    ids, alike = {task.id for task in tasks}, defaultdict(list)
    for task in tasks:
        alike[_plain(task.id)].append(task.id)
    found: dict[str, dict[str, Transcript]] = {}
    names: dict[str, str] = {}
    unknown = []
    for where, row in table.rows:
        with naming(f"{path}, {where}"):
            saved = table.cells(row)
            cells = {
                ours: saved[name]
                for ours, header in columns.items()
                if (name := column_name(header)) in saved
            }
            given, output = storable(cells["id"]), storable(as_shown(cells["output"]))
            model = cells.get("model", Path(path.name.removesuffix(".gz")).stem)
            if not (given and model):
                raise ValueError(f"the {'model' if given else 'id'} is empty")
            if fault := next((FAULTS[mark] for mark in FAULTS if mark in output), None):
                raise ValueError(f"the output holds {fault}")
            if len(meant := [given] if given in ids else alike.get(_plain(given), ())) > 1:
                raise ValueError(f"the id {given} could mean {' or '.join(meant)}")
            model, reply = names.setdefault(model.casefold(), model), Reply(content=output)
            if len(names) > MAX_MODELS:
                raise ValueError(f"the column model has more than {MAX_MODELS} names, which is the limit")
            replies = found.setdefault(model, {})
            if (cells.get("dataset") or dataset).casefold() != dataset.casefold():
                continue
            if not meant:
                unknown.append(given)
                continue
            transcript = Transcript(steps=(Step(reply=reply, actions=(Action(speech=reply.text),)),))
            if replies.setdefault(meant[0], transcript) != transcript:
                raise ValueError(
                    f"{model} has another output for the id {given} further up. Keep one of them"
                )
    if unknown and not any(found.values()):
        raise InputError(f"{path}: none of its ids, such as {unknown[0]}, is a case's, such as {tasks[0].id}")
    if unknown:
        log.warning(
            "%s: %d rows are left out, since no case has their id, such as %s", path, len(unknown), unknown[0]
        )
    for model, replies in found.items():
        if absent := [task.id for task in tasks if task.id not in replies]:
            log.warning(
                "%s has no row of %s for %d cases, such as %s. They stay unscored, so no rule can pass. "
                "If it gave no answer, add rows with an empty output, which count as wrong",
                *(path, model, len(absent), ", ".join(absent[:5])),
            )
    return found


def _plain(name: str) -> str:
    """An id without what a spreadsheet changes: letter case, and the zeros around a whole number."""
    return re.sub(r"^0*(\d+)(?:[.,]0+)?$", r"\1", name.strip()).casefold()
