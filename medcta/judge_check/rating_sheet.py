"""A sheet of a run's answers for people to rate, with the images that they need."""

import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from medcta.errors import InputError, Unscored
from medcta.files import digest, read_bytes, read_text, write_atomic
from medcta.prompts import render
from medcta.report.images import located
from medcta.report.tables import as_csv
from medcta.store.run import RunFolder, ScoredRun
from medcta.tools.images import MAX_IMAGE_BYTES, decode

log = logging.getLogger(__name__)


@dataclass(frozen=True, order=True)
class _Answer:
    """Neither its model nor the judge's grade is here, so that people rate it blind."""

    dataset: str
    task: str
    question: str
    reference: str
    text: str
    images: tuple[str, ...]


def rating_rows(run: ScoredRun, sample: int | None = None) -> Iterator[tuple[str, ...]]:
    """The header, and then the rows. Images are named by the paths of the run's copies."""
    return _rows(_answers(run, sample), {})


def write_sheet(run: ScoredRun, out: Path, sample: int | None = None) -> None:
    """Write the CSV file and, beside it, a folder of the images with a page that shows each row's."""
    answers, folder = _answers(run, sample), out.with_name(f"{out.stem}_images")
    paths = list(dict.fromkeys(path for answer in answers for path in answer.images))
    # An image's own name can give the diagnosis away, or name a patient.
    names = {path: f"{digest(path)[:10]}.png" for path in paths}
    copies = {path: f"{folder.name}/{name}" for path, name in names.items() if _copy(path, folder / name)}
    if absent := [path for path in paths if path not in copies]:
        log.warning("%d of %d images cannot be read, such as %s", len(absent), len(paths), absent[0])
    if copies:
        page = read_text(Path(__file__).parent / "assets" / "rating_sheet.html.jinja")
        shown = {path: names[path] for path in copies}
        write_atomic(folder / "index.html", render(page, sheet=out.name, answers=answers, images=shown))
        log.info(
            "%s shows each answer with its images. Send that folder with the sheet", folder / "index.html"
        )
    # Excel needs the byte order mark to read UTF-8.
    write_atomic(out, "\ufeff" + as_csv(_rows(answers, copies)))


def _answers(run: ScoredRun, sample: int | None) -> list[_Answer]:
    """Each distinct answer once. A larger sample of the same run holds every answer of a smaller one."""
    found: dict[tuple[str, str, str], _Answer] = {}
    for result in run.results:
        views = {task.id: task.view for task in run.datasets[result.dataset].tasks}
        for episode in RunFolder(run.path).episodes(result):
            if episode.view and (text := (episode.view.answer or "").strip()):
                view = views[episode.task]
                reference = view.reference[-1].text if view.reference else ""
                images = tuple(located(run.path, path) for path in view.images)
                answer = _Answer(result.dataset, episode.task, view.question, reference, text, images)
                found.setdefault((episode.task, reference, text), answer)
    if not found:
        raise InputError(f"{run.path} has no answers of the kind that a judge grades")
    if sample and sample > len(found):
        log.warning("--sample %d: the run has only %d distinct answers", sample, len(found))
    return sorted(found[key] for key in sorted(found, key=digest)[:sample])


def _rows(answers: Sequence[_Answer], copies: Mapping[str, str]) -> Iterator[tuple[str, ...]]:
    yield "dataset", "task", "images", "question", "reference", "answer", "rating"
    for answer in answers:
        images = "\n".join(copies.get(path, path) for path in answer.images)
        yield answer.dataset, answer.task, images, answer.question, answer.reference, answer.text, ""


def _copy(source: str, target: Path) -> bool:
    """Save an image as a PNG file, without its metadata. Returns whether it could be read."""
    try:
        picture = decode(read_bytes(Path(source), MAX_IMAGE_BYTES))
    except (InputError, Unscored, OSError):
        return False
    picture.info = {}
    picture.save(buffer := io.BytesIO(), "png")
    write_atomic(target, buffer.getvalue())
    return True
