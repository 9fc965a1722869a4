"""The CSV sheet for raters who are elsewhere, with a folder of the images that they need."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from medcta.files import digest, write_atomic
from medcta.report.images import located
from medcta.report.tables import as_csv
from medcta.review.showing import Part, Shown, as_png, shown
from medcta.store.ratings import Answer

log = logging.getLogger(__name__)

_COLUMNS = (
    *("dataset", "task", "images", "question", "details", "reference", "answer", "criterion"),
    *("rating", "harm", "note", "answer_id"),
)
_IF_USED = ("details", "criterion")
_MAX_CELL = 32_000
"""Excel spills the rest of a longer cell into new rows."""


def sheet_text(run: Path, answers: Sequence[Answer], copies: Mapping[str, str] | None = None) -> str:
    """An image without a copy is named by its path in the run."""
    rows: list[dict[str, str]] = []
    for answer in answers:
        images = ((copies or {}).get(image) or located(run, image) for image in answer.view.images)
        rows += _rows(answer, "\n".join(images))
    header = [name for name in _COLUMNS if name not in _IF_USED or any(row.get(name) for row in rows)]
    return as_csv([header, *([_cut(row.get(name, "")) for name in header] for row in rows)])


def write_sheet(run: Path, answers: Sequence[Answer], out: Path) -> None:
    images, copies = list(dict.fromkeys(image for answer in answers for image in answer.view.images)), {}
    for image in images:
        if png := as_png(run, image):  # an image's own name can give the diagnosis away, or name a patient
            copies[image] = f"{out.stem}_images/{digest(image)[:10]}.png"
            write_atomic(out.parent / copies[image], png)
    if absent := [image for image in images if image not in copies]:
        log.warning("%d of %d images cannot be read, such as %s", len(absent), len(images), absent[0])
    write_atomic(out, "\ufeff" + sheet_text(run, answers, copies))  # Excel needs the mark to read UTF-8
    log.info(
        "Give each rater a copy%s. They write yes or no under rating and harm, from the top. Then:\n"
        "  medcta run %s --mode eval --ratings FILE",
        *(f", with the folder {out.stem}_images" * bool(copies), run),
    )


def answer_cell(seen: Shown) -> str:
    return _cut("\n".join(filter(None, [seen.answer, _labelled(seen.orders)])))


def _rows(answer: Answer, images: str) -> Iterator[dict[str, str]]:
    """A row for each thing to rate: the answer as a whole, and each criterion. The first holds the case."""
    seen = shown(answer)
    case = {
        "images": images,
        "question": seen.question,
        "details": _labelled(seen.details),
        "reference": seen.reference[0].text if len(seen.reference) == 1 else _labelled(seen.reference),
        "answer": answer_cell(seen),
    }
    for number, criterion in [*[(0, "")] * seen.needs_value, *enumerate(seen.criteria, 1)]:
        name = f"id-{answer.id}" + f"-{number}" * bool(number)  # a spreadsheet takes it for no number
        yield case | {
            "dataset": answer.dataset,
            "task": answer.task,
            "criterion": criterion,
            "answer_id": name,
        }
        case = {}


def _labelled(parts: Sequence[Part]) -> str:
    return "\n".join(f"{part.label}: {part.text}" for part in parts if part.text)


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_CELL else text[: _MAX_CELL - 40] + " [cut here: too long for a sheet]"
