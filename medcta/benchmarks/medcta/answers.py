"""Whether an answer meets a task's key, and whether a call's arguments mean what the reference's do."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from medcta.answers.markup import one_spelling, without_markup
from medcta.benchmarks.medcta.tasks import AnswerKey, MedCTATask
from medcta.errors import ToolError, Unscored
from medcta.files import storable
from medcta.hosts import from_hub
from medcta.settings import require
from medcta.tools.arithmetic import evaluate
from medcta.tools.calls import Call
from medcta.tools.image_tools import overlap, parse_box
from medcta.types import Score

MODEL = "sentence-transformers/all-mpnet-base-v2"
MAX_TOKENS = 384
"""The limit in the model's sentence_bert_config.json, which is below its tokeniser's own."""
_MAX_CHARACTERS = 100 * MAX_TOKENS  # spares the tokeniser a runaway reply


def matches_published(answer: str, key: AnswerKey) -> bool:
    """`\\b` needs a word character beside it, so an alias that ends in a full stop can hardly match."""
    return _meets(key, lambda alias: bool(re.search(rf"\b{re.escape(alias)}\b", answer, re.IGNORECASE)))


def matches_corrected(answer: str, key: AnswerKey) -> bool:
    """An alias counts if it is found in the answer as written, or in the answer without its markup."""
    texts = {normalise(answer), normalise(without_markup(answer))}

    def found(alias: str) -> bool:
        alias = normalise(alias)
        pattern = rf"(?<!\w){re.escape(alias.rstrip(' .,;:!?') or alias)}(?!\w)"
        return any(re.search(pattern, text) for text in texts)

    return _meets(key, found)


def grade(answer: str | None, task: MedCTATask, *, corrected: bool) -> Score:
    if task.key is None:
        return Score(total=0)
    if answer is None:
        return Score(value=0, reason="no answer")
    if isinstance(task.key, list):
        return Score(value=best_similarity(answer, task.key))
    met = (matches_corrected if corrected else matches_published)(answer, task.key)
    return Score(value=met, reason="" if met else "the answer does not meet the answer key")


def normalise(text: str) -> str:
    return " ".join(one_spelling(text).casefold().split())


def _meets(key: AnswerKey, found: Callable[[str], bool]) -> bool:
    wanted = all(any(map(found, group)) for group in key.whitelist)
    return wanted and not any(found(alias) for group in key.blacklist or () for alias in group)


def check_similarity() -> None:
    require("local", "torch", "transformers", purpose="a gt_answer that is a list of reference texts")


def best_similarity(answer: str, references: Sequence[str]) -> float:
    """GTA's score for an open question: the best cosine similarity to a reference text, from 0 to 1.

    Raises `Unscored` where the model cannot be loaded.
    """
    best = max((float(_embed(answer) @ _embed(reference)) for reference in references), default=0.0)
    return min(max(best, 0.0), 1.0)


@functools.lru_cache(maxsize=4096)
def _embed(text: str) -> Any:
    """The mean of the token vectors, at length 1, as the model's own modules.json has it."""
    import torch

    if isinstance(loaded := _load(MODEL), str):
        raise Unscored(loaded)
    tokeniser, model = loaded
    text = storable(text.strip()[:_MAX_CHARACTERS])
    tokens = tokeniser(text, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
    with torch.inference_mode():
        return torch.nn.functional.normalize(model(**tokens).last_hidden_state[0].mean(0), dim=0)


@functools.cache
def _load(name: str) -> tuple[Any, Any] | str:
    """The model, or why there is none: a failed download is not worth trying again for every task."""
    from transformers import AutoModel, AutoTokenizer

    try:
        with from_hub(f"download of {name}") as offline:
            tokenizer = AutoTokenizer.from_pretrained(name, local_files_only=offline)
            return tokenizer, AutoModel.from_pretrained(name, local_files_only=offline).eval()
    except (OSError, ValueError) as error:
        return f"cannot load {name}, which scores list answers: {str(error).splitlines()[0]}"


THRESHOLD = 0.5
"""Of IoU for boxes, and of token F1 for free text."""


def image_names(task: MedCTATask) -> dict[str, str]:
    """Each spelling that means one of the task's files, with that file."""
    names = {spelling: file for file in task.files for spelling in (file, f"./{file}")}
    for call in task.calls:
        for parameter in task.specs[call.name].inputs:
            path = stated(call).get(parameter.name)
            if parameter.type == "image" and isinstance(path, str):  # a stray path, left from annotation
                names.setdefault(path, task.files[0] if len(task.files) == 1 else path)
    return names


def stated(call: Call) -> dict[str, Any]:
    """The arguments that a reference call really gives."""
    return (
        {k: v for k, v in call.arguments.items() if v not in ("", None)}
        if isinstance(call.arguments, dict)
        else {}
    )


def same_call(call: Call, reference: Call, task: MedCTATask) -> bool:
    if call.name != reference.name or not isinstance(call.arguments, dict):
        return False
    kinds = {parameter.name: parameter.type for parameter in task.specs[reference.name].inputs}
    return all(
        name in call.arguments and _same_value(name, kinds.get(name), call.arguments[name], wanted, task)
        for name, wanted in stated(reference).items()
        if name != "k"
    )


def token_f1(text: str, wanted: str) -> float:
    ours, theirs = (Counter(re.findall(r"\w+", normalise(side))) for side in (text, wanted))
    return 2 * (ours & theirs).total() / ((ours.total() + theirs.total()) or 1)


def _same_value(name: str, kind: str | None, value: Any, wanted: Any, task: MedCTATask) -> bool:
    if value == wanted:
        return True
    if kind == "image":
        names = image_names(task)
        return isinstance(value, str) and value in names and names[value] == names.get(str(wanted))
    if name == "bbox":
        box, wanted_box = parse_box(value), parse_box(wanted)
        if wanted_box:
            return box is not None and overlap(box, wanted_box) >= THRESHOLD
        if box:  # the reference describes its region in prose, which no box can be compared with
            return True
    elif (wanted_number := _number(wanted, name == "expression")) is not None:
        number = _number(value, name == "expression")
        return number is not None and math.isclose(number, wanted_number, rel_tol=1e-9)
    return token_f1(str(value), str(wanted)) >= THRESHOLD


def _number(value: Any, is_expression: bool) -> float | None:
    try:
        return float(str(evaluate(str(value)) if is_expression else value))
    except (ToolError, ValueError):
        return None
