"""Finding the answers that the rows of filled sheets rate, and storing those ratings in the run."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from medcta.errors import InputError
from medcta.review.draws import answers_to_rate
from medcta.review.filled import YES_OR_NO, Row, one_value
from medcta.review.sheet import answer_cell
from medcta.review.showing import shown
from medcta.store.ratings import Answer, Draw, Rating, Ratings
from medcta.store.run import ScoredRun

log = logging.getLogger(__name__)
_NAMED = 5
_LETTERS_OF_A_DATE = len("September")


def store_sheets(run: ScoredRun, rows: Sequence[Row]) -> None:
    """Every row is checked before any is stored. A rating that the run has already is not stored again."""
    store = Ratings(run.path)
    stored, draws = store.read()
    owners = {r.sheet: r.rater for each in stored.values() for r in each.values() if r.sheet}
    drawn = {name for each in draws if each.how != "chosen" for name in each.answers}
    chosen, new, replaced, known = [], [], [], 0
    for answer, own in matched(run, rows):
        rating = as_rating(answer, own, owners.get(own[0].sheet, own[0].rater))
        earlier = stored.get(answer.id, {}).get(rating.rater.casefold())
        if earlier and _content(earlier) == _content(rating):
            known += 1
            continue
        if earlier and rating.sheet not in ("", earlier.sheet):
            raise InputError(
                f"{own[0].where}: {rating.rater} has rated this answer otherwise, and not in this file. "
                "If this is another person's sheet, name the file after them. If it corrects the earlier "
                f"ratings, add a column `rater` that says {rating.rater}"
            )
        new.append(rating)
        replaced += [rating.rater] * bool(earlier)
        if (rating.value is not None or rating.criteria) and not (own[0].id and answer.id in drawn):
            chosen.append(answer.id)
    chosen = [] if drawn.issuperset(chosen) else chosen  # a drawn sheet that has lost its answer_id column
    store.add([*([Draw(how="chosen", answers=tuple(dict.fromkeys(chosen)))] if chosen else []), *new])
    store.close()
    raters = f" by {', '.join(dict.fromkeys(rating.rater for rating in new))}" * bool(new)
    log.info("Stored %d ratings%s.%s", len(new), raters, f" The run had {known} already." * bool(known))
    if chosen:
        log.warning("%d are not from a sheet that this run drew, so they count as not random", len(chosen))
    for rater in dict.fromkeys(replaced):
        said = "%d earlier ratings by %s are replaced. Two people's sheets need two file names"
        log.warning(said, replaced.count(rater), rater)


def matched(run: ScoredRun, rows: Sequence[Row]) -> Iterator[tuple[Answer, list[Row]]]:
    """Each rated answer with one rater's rows. A row whose answer is not the run's is named and left out."""
    answers = {answer.id: answer for answer in answers_to_rate(run, datasets=list(run.datasets))}
    by_task: dict[str, dict[str, Answer]] = defaultdict(dict)
    for answer in answers.values():
        for _, _, episode in answer.episodes:
            by_task[episode.task.casefold()][answer.id] = answer
    found: dict[tuple[str, str], list[Row]] = defaultdict(list)
    strays, matching = [], set()
    for row in rows:
        if row.id:
            match = answers[row.id] if row.id in answers and _is_intact(row, answers[row.id]) else None
        else:
            match = _by_text(row, [*next(filter(None, map(by_task.get, row.spellings)), {}).values()])
        if match:
            found[match.id, row.rater.casefold()].append(row)
            matching.add(row.path)
        else:
            strays.append(f"{row.where} (task {row.task[:40]})")
    said = "an answer that this run does not have, or whose task or reference has changed"
    if lone := next((row for row in rows if row.path not in matching), None):
        raise InputError(f"{lone.path}: every row rates {said}, as on {lone.line} (task {lone.task[:40]})")
    if strays:
        places = "; ".join(strays[:_NAMED]) + "; and more" * (len(strays) > _NAMED)
        log.warning("%d rows are left out, since each rates %s: %s", len(strays), said, places)
    return ((answers[name], own) for (name, _), own in found.items())


def as_rating(answer: Answer, rows: Sequence[Row], rater: str) -> Rating:
    value, *met = (one_value([r for r in rows if r.criterion == n]) for n in range(len(answer.rubric) + 1))
    if None in met and any(each is not None for each in met):
        log.warning(
            "%s: some criteria of this answer have no rating, so the others are left out", rows[0].where
        )
    if odd := next((row for row in rows if row.harm and row.harm.casefold() not in YES_OR_NO), None):
        raise InputError(f"{odd.where}: harm is {odd.harm[:40]!r}; write yes or no, or leave it empty")
    return Rating(
        answer=answer.id,
        rater=rater,
        value=value,
        criteria=() if None in met else tuple(map(bool, met)),
        harm=max((YES_OR_NO[row.harm.casefold()] for row in rows if row.harm), default=None),
        note="\n".join(dict.fromkeys(row.note for row in rows if row.note)),
        sheet=rows[0].sheet,
    )


def _content(rating: Rating) -> tuple[object, ...]:
    return rating.value, rating.criteria, rating.harm, rating.note


def _by_text(row: Row, answers: Sequence[Answer]) -> Answer | None:
    """The one answer to the row's task that has exactly its words."""
    same = [
        answer
        for answer in answers
        if row.answer.split() in (answer.text.split(), answer_cell(seen := shown(answer)).split())
        and (not seen.reference or any(row.fits(part.text) for part in seen.reference))
    ]
    same = [
        a for a in same if row.dataset.casefold() in {name.casefold() for _, name, _ in a.episodes}
    ] or same
    if len(same) > 1:
        raise InputError(
            f"{row.where}: {len(same)} answers to task {row.task} have these words. Add a dataset column, "
            "or rate the sheet of `medcta export --format ratings`"
        )
    return same[0] if same else None


def _is_intact(row: Row, answer: Answer) -> bool:
    """Whether the row's answer is the exported one, but for what a spreadsheet does to it.

    It rewrites numbers, dates and TRUE in its own way, and replaces the characters that its encoding lacks.
    """
    exported = answer_cell(shown(answer))
    ours, theirs = (re.sub("[^a-z0-9]", "", text.lower()) for text in (exported, row.answer))
    letters = re.sub("[0-9]", "", ours)
    if not row.answer or ours in ("true", "false") or len(letters) <= min(_LETTERS_OF_A_DATE, len(ours) - 1):
        return True
    rest, replaceable = iter(theirs), len(re.findall(r"[^ -~\s]", exported))
    return all(character in rest for character in ours) and len(theirs) <= len(ours) + 3 * replaceable
