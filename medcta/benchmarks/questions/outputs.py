"""Reading a table of replies that exist already, for `--model-outputs`."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from medcta.benchmarks import Transcript
from medcta.benchmarks.questions.question import Question
from medcta.environments.transcript import Action, Step
from medcta.errors import InputError
from medcta.files import storable
from medcta.settings import naming
from medcta.tables.reading import read_table
from medcta.tables.table import FAULTS, as_shown
from medcta.types import Reply

log = logging.getLogger(__name__)
MAX_MODELS = 100


def read_outputs(path: Path, dataset: str, tasks: Sequence[Question]) -> dict[str, dict[str, Transcript]]:
    """The replies by model and task id. Without a `model` column, the file's name stands for the model.

    A model with no reply to these tasks is listed too, so that its tasks count as unscored.
    """
    table, ids, alike = read_table(path, [["id"], ["output"]]), {t.id for t in tasks}, defaultdict(list)
    for task in tasks:
        alike[_plain(task.id)].append(task.id)
    found: dict[str, dict[str, Transcript]] = {}
    names: dict[str, str] = {}
    unknown = []
    for where, row in table.rows:
        with naming(f"{path}, {where}"):
            cells = table.cells(row)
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
    return found


def _plain(name: str) -> str:
    """An id without what a spreadsheet changes: letter case, and the zeros around a whole number."""
    return re.sub(r"^0*(\d+)(?:[.,]0+)?$", r"\1", name.strip()).casefold()
