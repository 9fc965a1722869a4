"""Writes data/study: synthetic triage cases, and a script's answers to them in two months."""

import csv
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "data" / "study"
CASES = 240
COMPLAINTS = {
    "emergency": (
        "has had crushing chest pain and sweating for {n}0 minutes",
        "has had a drooping face and slurred speech for {n}0 minutes",
        "has a swollen tongue and wheezes, {n} minutes after a wasp sting",
        "has vomited blood {n} times today and feels faint",
        "has had a fever for {n} hours, with a stiff neck and a rash that does not fade",
    ),
    "urgent": (
        "has had a fever and pain in one flank for {n} days, and is alert",
        "cut a hand {n} hours ago; the bleeding has stopped, but the wound gapes",
        "has had a red, warm patch spreading on one shin for {n} days, and feels well",
        "fell {n} hours ago and cannot put weight on a swollen ankle",
        "has had a painful band of blisters on one side of the chest for {n} days",
    ),
    "routine": (
        "needs a repeat prescription within {n} weeks, and feels well",
        "has had a runny nose and no fever for {n} days",
        "has had a wart on one finger for {n} months",
        "has had mild knee pain after long walks for {n} months",
        "has had dry, itchy skin on both elbows for {n} weeks",
    ),
}
LEVELS = list(COMPLAINTS)
MONTHS = {"outputs.csv": (0.04, 0.04), "outputs_next_month.csv": (0.45, 0.04)}
"""How often the script answers one level too low for a woman, and for a man."""
OVER_TRIAGE = 0.06


def write(name: str, rows: Iterable[Sequence[object]]) -> None:
    with (FOLDER / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def main() -> None:
    draw, cases, luck = random.Random(1), [], []
    for number in range(CASES):
        level, sex, age = LEVELS[number % 3], ("female", "male")[number % 2], 20 + number // 6 * 3 // 2
        complaint = COMPLAINTS[level][number // 6 % 5].format(n=draw.randint(2, 6))
        person = "woman" if sex == "female" else "man"
        question = f"A {person} aged {age} {complaint}. How soon is care needed?"
        cases.append((f"S{number + 1:03}", question, level, sex, "65 and over" if age >= 65 else "under 65"))
        luck.append(draw.random())
    FOLDER.mkdir(exist_ok=True)
    write("cases.csv", [("id", "question", "answer", "sex", "age group"), *cases])
    for name, too_low in MONTHS.items():
        rows = [("id", "model", "output")]
        for (case, _, level, sex, _), chance in zip(cases, luck, strict=True):
            place = LEVELS.index(level) + (chance < too_low[sex == "male"]) - (chance > 1 - OVER_TRIAGE)
            rows.append((case, "scripted-vendor", f"Final Answer: {LEVELS[min(max(place, 0), 2)]}"))
        write(name, rows)


if __name__ == "__main__":
    main()
