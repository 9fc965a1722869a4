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
from medcta.benchmarks.medagentbench.chart_tasks.kinds import Draft, NoTask, Rule, Scene, rules
from medcta.benchmarks.medagentbench.chart_tasks.protocols import EXAMPLES, read_protocols
from medcta.benchmarks.medagentbench.chart_tasks.sample import sample_records
from medcta.benchmarks.medagentbench.charts import is_synthetic
from medcta.benchmarks.medagentbench.data import FUNC_FILE, GENERATED_TASK_FILE
from medcta.benchmarks.medagentbench.records import Resource, load_records, referred
from medcta.benchmarks.medagentbench.standalone import CHART_TYPES, new_folder
from medcta.benchmarks.medagentbench.tasks import dig, items
from medcta.errors import InputError
from medcta.files import read_bytes, short_hash, write_atomic

T = TypeVar("T")
Entry = dict[str, Any]
MAX_TASKS = 100_000
_FUNCTIONS = Path(__file__).parent / "functions.json"
_SYNTHEA = "https://github.com/synthetichealth/synthea"
_DRAWS_PER_TASK, _LEAST_DRAWS = 20, 400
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


def make_tasks(records: Path | None, folder: Path, count: int, seed: int, protocols: Path | None) -> Made:
    """With no `records`, the charts are synthetic. With no `protocols`, our examples are used."""
    if not 2 <= count <= MAX_TASKS:
        raise InputError(f"--tasks: should be from 2 to {MAX_TASKS:,}")
    every_rule, made = list(rules(read_protocols(protocols or EXAMPLES))), Made()
    with new_folder(folder) as draft:
        resources = load_records([records]) if records else sample_records()
        histories = _histories(resources, made.passed_over)
        if len(histories) < 2:
            raise InputError(
                f"{records}: a train and a test folder need two patients with dated, coded Observations, "
                f"and it has {len(histories)}"
            )
        maker = _Maker(Catalogue(histories), seed, made.passed_over)
        train, test = _split(histories)
        tasks = {"test": maker.tasks(every_rule, test, max(count // _ONE_IN, 1))}
        tasks["train"] = maker.tasks(every_rule, train, count - len(tasks["test"]))
        drugs = {f"Medication/{r['id']}": r for r in resources if r["resourceType"] == "Medication"}
        for name, patients in (("train", train), ("test", test)):
            if not tasks[name]:
                doubts = "".join(f"; {reason} ({n:,} times)" for reason, n in made.passed_over.most_common(3))
                raise InputError(f"{records}: no task could be made for the {name} folder{doubts}")
            made.kinds[name] = Counter(kind for kind, _ in tasks[name])
            entries = [{"id": f"{kind}_{name}{n}"} | entry for n, (kind, entry) in enumerate(tasks[name], 1)]
            asked = {entry["eval_MRN"] for entry in entries}
            made.patients[name] = len(asked)
            _write(draft / name, entries, [each for each in patients if each.id in asked], drugs)
    made.unused = [rule.protocol for rule in every_rule if rule.protocol and rule not in maker.fruitful]
    return made


def _histories(resources: Sequence[Resource], passed_over: Counter[str]) -> list[History]:
    patients = sorted((r for r in resources if r["resourceType"] == "Patient"), key=lambda r: r["id"])
    charts = defaultdict(list)
    for record in sorted(resources, key=lambda r: (r["resourceType"], r["id"])):
        if record["resourceType"] in CHART_TYPES:
            charts[referred(dig(record.get("subject") or record.get("patient"), "reference"))].append(record)
    # A task names its patient by id. Linked records may be one person, who could then be in both folders.
    taken = {
        str(dig(i, "value")) for p in patients for i in items(p, "identifier") if dig(i, "value") != p["id"]
    }
    linked = {referred(dig(link, "other", "reference")) for p in patients for link in items(p, "link")}
    histories = []
    for patient in patients:
        reference = f"Patient/{patient['id']}"
        if patient.get("link") or reference in linked or patient["id"] in taken:
            passed_over["a patient is linked to another, or has another's identifier as an id"] += 1
        elif (history := History(patient, charts[reference])).results:
            histories.append(history)
    return histories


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

    def tasks(
        self, every_rule: Sequence[Rule], patients: Sequence[History], count: int
    ) -> list[tuple[str, Entry]]:
        """Each with its kind. The kinds take turns, so any first few tasks hold all of them."""
        kinds = defaultdict(list)
        for rule in every_rule:
            kinds[rule.kind].append(rule)
        streams = []
        for kind, its_rules in kinds.items():
            draws = max(_DRAWS_PER_TASK * count // len(kinds) // len(its_rules), _LEAST_DRAWS)
            rounds = _in_turns(self._rounds(rule, patients, draws) for rule in its_rules)
            streams.append(zip(itertools.repeat(kind), itertools.chain.from_iterable(rounds)))
        return list(itertools.islice(_in_turns(streams), count))

    def _rounds(self, rule: Rule, patients: Sequence[History], draws: int) -> list[tuple[Entry, ...]]:
        """As many rounds, with a task for each of the rule's sides, as the draws fill."""
        rng = random.Random(f"{self.seed} {rule.kind} {rule.protocol} {rule.code}")
        likely = [patient for patient in patients if rule.code in patient.results] or patients
        sides: dict[str, dict[str, list[Entry]]] = {side: defaultdict(list) for side in rule.sides}
        seen = set()
        for _ in range(draws):
            scene = Scene(rng.choice(likely if rng.random() < 0.9 else patients), self.catalogue, rng)
            try:
                draft = rule.draw(scene)
            except Doubt as doubt:
                self.passed_over[str(doubt)] += 1
            except NoTask:
                continue
            else:
                # The same request with the same answer is one task, at whatever instant it is asked.
                if (facts := (scene.history.id, draft.request, *(draft.answer or ()))) not in seen:
                    seen.add(facts)
                    sides[draft.side][draft.variety].append(_entry(draft, scene, "hold" in sides))
        streams = {side: _in_turns(varieties.values()) for side, varieties in sides.items()}
        if rounds := list(zip(*(streams[side] for side in rule.sides), strict=False)):
            self.fruitful.add(rule)
        return rounds


def _in_turns(streams: Iterable[Iterable[T]]) -> Iterator[T]:
    return (item for row in itertools.zip_longest(*streams) for item in row if item is not None)


def _entry(draft: Draft, scene: Scene, may_order: bool) -> Entry:
    patient, answer = scene.history.patient, draft.answer or ()
    entry = {
        "now": scene.now.isoformat(),
        "eval_MRN": patient["id"],
        "context": draft.context.strip(),
        "instruction": f"For patient {patient['id']}, {draft.request}",
        "sol": [float(f"{each.number:.8g}") if isinstance(each, Value) else each for each in answer],
        "tolerance": next((float(f"{each.tolerance:.3g}") for each in answer if isinstance(each, Value)), 0),
        "writes": [draft.write] * bool(draft.write),
        "must_read": list(dict.fromkeys(scene.must_read)),
        "basis": draft.basis,
        "synthetic": is_synthetic([patient])
        or _SYNTHEA in (dig(i, "system") for i in items(patient, "identifier")),
    }
    return {name: value for name, value in entry.items() if value or (name == "writes" and may_order)}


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
