"""Choosing a balanced set of tasks, and writing it with its charts as a train and a test folder."""

import itertools
import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from medcta.benchmarks.medagentbench.chart_tasks.history import Catalogue, Doubt, History, Value
from medcta.benchmarks.medagentbench.chart_tasks.kinds import ORDERED, Draft, NoTask, Rule, Scene, rules
from medcta.benchmarks.medagentbench.chart_tasks.protocols import EXAMPLES, read_protocols
from medcta.benchmarks.medagentbench.chart_tasks.sample import sample_records
from medcta.benchmarks.medagentbench.charts import is_synthetic
from medcta.benchmarks.medagentbench.data import FUNC_FILE, GENERATED_TASK_FILE
from medcta.benchmarks.medagentbench.index import Index, name_of
from medcta.benchmarks.medagentbench.records import Resource, load_records, referred, values_at
from medcta.benchmarks.medagentbench.standalone import CHART_TYPES, new_folder
from medcta.benchmarks.medagentbench.synthetic import PAGE
from medcta.benchmarks.medagentbench.tasks import dig, items
from medcta.errors import InputError
from medcta.files import read_bytes, short_hash, write_atomic

T = TypeVar("T")
Entry = dict[str, Any]
Round = tuple[Entry, ...]
"""A task for each of a rule's sides."""
MAX_TASKS = 100_000
_FUNCTIONS = Path(__file__).parent / "functions.json"
_SYNTHEA = "https://github.com/synthetichealth/synthea"
_WRITTEN = ("Patient", "Medication", *CHART_TYPES)
_DRAWS_PER_TASK, _LEAST_DRAWS = 20, 400
_ONE_ANSWER = 0.06
"""About the largest share of a folder that may pass with one answer and no write."""
_ONE_IN = 5
"""One patient in five is for the test folder, and so is one task in five."""


@dataclass
class Made:
    kinds: dict[str, Counter[str]] = field(default_factory=dict)
    """For each folder, the number of tasks of each kind."""
    patients: dict[str, int] = field(default_factory=dict)
    passed_over: Counter[str] = field(default_factory=Counter)
    """The candidates that were in doubt, by the reason."""
    unused: list[str] = field(default_factory=list)
    """The protocols that gave no task."""
    absent: list[str] = field(default_factory=list)
    """The codes that would forbid an order, and that no chart has. One may be mistyped."""


def make_tasks(records: Path | None, folder: Path, count: int, seed: int, protocols: Path | None) -> Made:
    """With no `records`, the charts are synthetic. With no `protocols`, our examples are used."""
    if not 2 <= count <= MAX_TASKS:
        raise InputError(f"--tasks: should be from 2 to {MAX_TASKS:,}")
    every_rule, made = list(rules(read_protocols(protocols or EXAMPLES))), Made()
    with new_folder(folder) as draft:
        resources = load_records([records]) if records else sample_records()
        Index(r for r in resources if r["resourceType"] in _WRITTEN)  # it refuses what a run would refuse
        drugs = {name_of(r): r for r in resources if r["resourceType"] == "Medication"}
        histories = _histories(resources, drugs, made.passed_over)
        if len(histories) < 2:
            raise InputError(
                f"{records}: a train and a test folder need two patients with dated, coded Observations, "
                f"and it has {len(histories)}{_commonest(made.passed_over)}"
            )
        maker = _Maker(Catalogue(histories), seed, made.passed_over)
        train, test = _split(histories)
        tasks = {"test": maker.tasks(every_rule, test, max(count // _ONE_IN, 1))}
        tasks["train"] = maker.tasks(every_rule, train, count - len(tasks["test"]))
        for name, patients in (("train", train), ("test", test)):
            if not tasks[name]:
                doubts = _commonest(made.passed_over)
                raise InputError(f"{records}: no task could be made for the {name} folder{doubts}")
            made.kinds[name] = Counter(entry["id"] for entry in tasks[name])
            entries = [entry | {"id": f"{entry['id']}_{name}{n}"} for n, entry in enumerate(tasks[name], 1)]
            asked = {entry["eval_MRN"] for entry in entries}
            made.patients[name] = len(asked)
            _write(draft / name, entries, [each for each in patients if each.id in asked], drugs)
    made.unused = [rule.protocol for rule in every_rule if rule.protocol and rule not in maker.fruitful]
    charted = {code for history in histories for code in (*history.results, *history.other_codes)}
    made.absent = sorted({code for rule in every_rule for code in rule.forbidding} - charted)
    return made


def _histories(
    resources: Sequence[Resource], drugs: dict[str, Resource], passed_over: Counter[str]
) -> list[History]:
    patients = sorted((r for r in resources if r["resourceType"] == "Patient"), key=lambda r: r["id"])
    charts: dict[str | None, list[Resource]] = {f"Patient/{patient['id']}": [] for patient in patients}
    incomplete = set[str]()
    for record in sorted(resources, key=lambda r: (r["resourceType"], r["id"])):
        if record["resourceType"] in CHART_TYPES:
            whose = record.get("subject") or record.get("patient")
            if (reference := referred(dig(whose, "reference"))) in charts:
                charts[reference].append(record)
            else:
                passed_over["a record has no reference to a Patient in the files"] += 1
                incomplete.update(map(str, values_at(whose, "identifier.value")))
    # A task names its patient by id. Two records of one person could put that person in both folders.
    taken = {name for patient in patients for name in _identifiers(patient) - {patient["id"]}}
    linked = {referred(other) for p in patients for other in values_at(p, "link.other.reference")}
    people = Counter((name, p.get("birthDate")) for p in patients for name in _identifiers(p))
    histories = []
    for patient in patients:
        reference, names = f"Patient/{patient['id']}", _identifiers(patient)
        if patient.get("link") or reference in linked or patient["id"] in taken:
            passed_over["a patient is linked to another, or has another's identifier as an id"] += 1
        elif any(people[name, patient.get("birthDate")] > 1 for name in names):
            passed_over["a patient has another's identifier and birth date"] += 1
        elif names & incomplete:
            passed_over["a patient has a record that a search by patient would miss"] += 1
        elif (history := History(patient, charts[reference], drugs)).results:
            histories.append(history)
    return histories


def _identifiers(patient: Resource) -> set[str]:
    return set(map(str, values_at(patient, "identifier.value")))


def _commonest(passed_over: Counter[str]) -> str:
    return "".join(f"; {reason} ({count:,} times)" for reason, count in passed_over.most_common(3))


def _split(histories: Sequence[History]) -> tuple[list[History], list[History]]:
    """By the id alone, so that another seed or a later export moves nobody from test to train."""
    places = {history.id: int(short_hash(history.id), 16) / 16**16 for history in histories}
    ranked = sorted(histories, key=lambda history: places[history.id])
    cut = min(max(sum(place < 1 / _ONE_IN for place in places.values()), 1), len(ranked) - 1)
    return ranked[cut:], ranked[:cut]


@dataclass
class _Maker:
    catalogue: Catalogue
    seed: int
    passed_over: Counter[str]
    fruitful: set[Rule] = field(default_factory=set)

    def tasks(self, every_rule: Sequence[Rule], patients: Sequence[History], count: int) -> list[Entry]:
        per_kind = Counter(rule.kind for rule in every_rule)
        kinds = defaultdict(list)
        for rule in every_rule:
            draws = max(_DRAWS_PER_TASK * count // len(per_kind) // per_kind[rule.kind], _LEAST_DRAWS)
            kinds[rule.kind].append(self._rounds(rule, patients, draws))
        rounds = [list(_in_turns(of_rules)) for of_rules in kinds.values()]
        while len(tasks := _chosen(rounds, count)) < count:  # fewer tasks allow fewer of one answer
            count = len(tasks)
        return tasks

    def _rounds(self, rule: Rule, patients: Sequence[History], draws: int) -> list[Round]:
        """As many as the draws fill."""
        rng = random.Random(f"{self.seed} {rule.kind} {rule.protocol} {rule.code}")
        likely = [patient for patient in patients if rule.code in patient.results] or patients
        rare = ([patient for patient in likely if code in patient.other_codes] for code in rule.forbidding)
        long = [patient for patient in likely if max(map(len, patient.results.values())) > PAGE]
        groups = [patients, *[likely] * 7, *filter(None, (long, *rare))]
        sides: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        seen = set()
        for _ in range(draws):
            scene = Scene(rng.choice(rng.choice(groups)), self.catalogue, rng)
            try:
                draft = rule.draw(scene)
            except Doubt as doubt:
                self.passed_over[str(doubt)] += 1
            except NoTask:
                continue
            else:
                # The same request with the same answer is one task, at whatever instant it is asked.
                facts, alike = (
                    (scene.history.id, draft.request, *draft.sol),
                    sides[draft.side][draft.variety],
                )
                if facts not in seen and len(alike) < draws // 4:
                    seen.add(facts)
                    alike.append(_entry(draft, scene, rule))
        streams = {side: _in_turns(sides[side].values()) for side in rule.sides}
        if rounds := list(zip(*(streams[side] for side in rule.sides), strict=False)):
            self.fruitful.add(rule)
        return rounds


def _chosen(kinds: Sequence[Sequence[Round]], count: int) -> list[Entry]:
    """The kinds take turns, so that any first few tasks hold all of them. No answer is given too often."""
    given: Counter[str] = Counter()

    def admit(tasks: Round) -> bool:
        keys = (task["sol"] for task in tasks if not task.get("writes"))
        answers = [str([f"{each:.3g}" if isinstance(each, float) else each for each in key]) for key in keys]
        if is_admitted := all(given[answer] <= count * _ONE_ANSWER for answer in answers):
            given.update(answers)
        return is_admitted

    streams = ((task for each in rounds if admit(each) for task in each) for rounds in kinds)
    return list(itertools.islice(_in_turns(streams), count))


def _in_turns(streams: Iterable[Iterable[T]]) -> Iterator[T]:
    return (item for row in itertools.zip_longest(*streams) for item in row if item is not None)


def _entry(draft: Draft, scene: Scene, rule: Rule) -> Entry:
    patient, answer = scene.history.patient, draft.answer
    is_synthea = _SYNTHEA in (dig(each, "system") for each in items(patient, "identifier"))
    entry = {
        "id": rule.kind,
        "now": scene.now.isoformat(),
        "eval_MRN": patient["id"],
        "context": draft.context.strip(),
        "instruction": f"For patient {patient['id']}, {draft.request}",
        "sol": draft.sol,
        "tolerance": next((float(f"{each.tolerance:.3g}") for each in answer if isinstance(each, Value)), 0),
        "writes": [draft.write] * bool(draft.write),
        "must_read": list(dict.fromkeys(scene.must_read)),
        "basis": draft.basis,
        "synthetic": is_synthea or is_synthetic([patient]),
    }
    return {
        name: value for name, value in entry.items() if value or (name == "writes" and ORDERED in rule.sides)
    }


def _write(
    folder: Path, entries: Sequence[Entry], patients: Sequence[History], drugs: dict[str, Resource]
) -> None:
    records = [record for history in patients for record in (history.patient, *history.records)]
    named = {referred(dig(record, "medicationReference", "reference")) for record in records}
    records += [drugs[name] for name in sorted(drugs.keys() & named) if name]
    write_atomic(
        folder / "charts.ndjson", (f"{json.dumps(r, separators=(',', ':'))}\n".encode() for r in records)
    )
    write_atomic(folder / FUNC_FILE, read_bytes(_FUNCTIONS))
    write_atomic(folder / GENERATED_TASK_FILE, "[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n")
