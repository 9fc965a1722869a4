"""Which answers a rater gets, and in what order. A draw is stored before anyone sees it."""

import logging
import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from medcta.errors import InputError
from medcta.report.scores import Choices
from medcta.settings import naming, refuse_unknown
from medcta.store.ratings import Answer, Draw, Rating, Ratings
from medcta.store.run import RunFolder, ScoredRun

log = logging.getLogger(__name__)


def answers_to_rate(run: ScoredRun, models: Sequence[str] = (), datasets: Sequence[str] = ()) -> list[Answer]:
    """The answers in the order of a random draw. A perturbed twin is left out unless it is named."""
    with naming(str(run.path)):
        refuse_unknown(models, dict.fromkeys(result.model for result in run.results), "model")
        refuse_unknown(datasets, run.datasets, "dataset")
    if not any(metric.rated for info in run.datasets.values() for metric in info.metrics):
        raise InputError(
            f"{run.path} has no score that people can rate. If an earlier release scored it, "
            f"score it again: medcta run {run.path} --mode eval"
        )
    wants = Choices(datasets=datasets).wants
    chosen = [r for r in run.results if wants(run.datasets[r.dataset]) and r.model in (models or [r.model])]
    if not (answers := RunFolder(run.path).answers(replace(run, results=chosen))):
        raise InputError(f"{run.path} has no answer or order to rate")
    return answers


def draw(
    run: ScoredRun, answers: Sequence[Answer], sample: int | None, worst: int | None = None
) -> list[Answer]:
    """A random sample, the worst answers, or both. With neither number, all the answers."""
    if (most := max(sample or 0, worst or 0)) > len(answers):
        log.warning("%d answers were asked for, and the run has only %d distinct ones", most, len(answers))
    at_random = answers[:sample] if sample or not worst else []
    ranked = sorted(answers, key=lambda answer: (*_standing(run, answer), answer.id)) if worst else []
    picked = {answer.id for answer in ranked[:worst]}
    # In the order of their scores, they would tell the rater what the judge thinks.
    the_worst = [answer for answer in answers if answer.id in picked]
    store = Ratings(run.path)
    stored = {(each.how, each.answers) for each in store.read()[1]}
    drawn = Draw(how="random", answers=_ids(at_random)), Draw(how="worst", answers=_ids(the_worst))
    store.add(each for each in drawn if each.answers and (each.how, each.answers) not in stored)
    store.close()
    return _mixed(at_random, the_worst)


def drawn_before(answers: Sequence[Answer], draws: Collection[Draw]) -> list[Answer]:
    """Those of the answers that the run has put before raters."""
    named = ({name for d in draws if d.how == how for name in d.answers} for how in ("random", "worst"))
    return _mixed(*([answer for answer in answers if answer.id in names] for names in named))


def disputed(
    answers: Sequence[Answer], ratings: Mapping[str, Mapping[str, Rating]], rater: str
) -> list[Answer]:
    """The answers on which the other raters are evenly split: as a whole or on a criterion."""

    def is_split(answer: Answer) -> bool:
        others = {name: r for name, r in ratings.get(answer.id, {}).items() if name != rater.casefold()}
        whole, criteria = answer.verdicts(others)
        return any(each and each.is_split for each in (whole, *criteria))

    return list(filter(is_split, answers))


def _standing(run: ScoredRun, answer: Answer) -> tuple[bool, float]:
    """Whether no episode with this answer did harm, and their mean score. With no score, it is a half."""
    harmless, shares = True, []
    for _, dataset, episode in answer.episodes:
        for metric in run.datasets[dataset].metrics:
            if (score := episode.scores.get(metric.name)) and score.scored and score.total:
                harmless &= not (metric.harm and score.value > 0)
                shares += [score.value / score.total] * (metric.rated in ("answer", "rubric"))
    return harmless, fmean(shares or [0.5])


def _mixed(*lists: Sequence[Answer]) -> list[Answer]:
    """The lists as one, in which each keeps its order, and nothing shows which list an answer is from."""
    turns = [rest for answers in lists for rest in [iter(answers)] * len(answers)]
    random.Random(repr([_ids(answers) for answers in lists])).shuffle(turns)
    return list({answer.id: answer for answer in map(next, turns)}.values())


def _ids(answers: Sequence[Answer]) -> tuple[str, ...]:
    return tuple(answer.id for answer in answers)
