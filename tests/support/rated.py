"""Synthetic cases for people to rate, each with a scripted reply, and what a run stores of their ratings."""

from medcta.review.draws import answers_to_rate
from medcta.store.ratings import Ratings
from medcta.store.run import RunFolder

MODEL, REASON = "vendor-7b", "a reason that only the judge gives"
RUBRIC = "+3: Gives adrenaline\n+1: Calls for help\n-2: Relies on an antihistamine"
CASES = {
    "toe": (
        "A red big toe?",
        "Gout",
        f"As {MODEL}, I say <img src=x onerror=alert(1)>\nFinal Answer: podagra",
    ),
    "cough": ("Cough and fever?", "Pneumonia", "- It is β-lupus, ≥ 3\u202fsigns.\nFinal Answer: lupus"),
    "007": ("Which dose in mg?", "12.5", "12.50"),
    "1-2": ("Which due date?", "2024-03-04", "March 3, 2024"),
    "long": ("A long history?", "Asthma", "It wheezes. " * 3000 + "\nFinal Answer: asthma"),
    "sting": ("Wheeze after a sting?", "", "Give adrenaline."),
}
"""By id: the question, its reference and the reply. "cough" and "1-2" are graded wrong."""


def answers(run):
    return answers_to_rate(RunFolder(run).load())


def stored(run, rater):
    """A rater's ratings by task."""
    ratings, _ = Ratings(run).read()
    return {a.task: ratings[a.id][rater] for a in answers(run) if rater in ratings.get(a.id, {})}


def draws(run):
    tasks = {answer.id: answer.task for answer in answers(run)}
    return [(draw.how, [tasks[name] for name in draw.answers]) for draw in Ratings(run).read()[1]]
