"""Measures the embedded FHIR server on made-up charts, as `medcta fhir serve` from outside."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import requests

from medcta.benchmarks.medagentbench.tasks import LOINC, NOW

PATIENTS, CODES, SEARCHES = 100, 10, 500


class Serving(NamedTuple):
    start: float
    """CPU seconds, up to the first answer."""
    search: float
    """CPU milliseconds, for each further search."""
    megabytes: float

    def __str__(self) -> str:
        return f"{self.start:.1f} s of CPU to start, {self.search:.1f} ms to search, {self.megabytes:.0f} MB"


def write_charts(file: Path, results: int) -> None:
    rng = random.Random(0)
    category = {"system": "http://terminology.hl7.org/CodeSystem/observation-category", "code": "laboratory"}
    with file.open("w") as lines:
        for number in range(PATIENTS):
            print(json.dumps({"resourceType": "Patient", "id": f"S{number}"}), file=lines)
        for number in range(results):
            code, moment = f"L{rng.randrange(CODES)}", NOW - timedelta(minutes=rng.randrange(10**6))
            result = {
                "resourceType": "Observation",
                "id": str(number),
                "status": "final",
                "category": [{"coding": [category]}],
                "code": {"coding": [{"system": LOINC, "code": code, "display": code}], "text": code},
                "subject": {"reference": f"Patient/S{rng.randrange(PATIENTS)}"},
                "effectiveDateTime": moment.isoformat(),
                "issued": (moment + timedelta(hours=1)).isoformat(),
                "valueQuantity": {"value": rng.randrange(1000) / 10, "unit": "mg/dL", "code": "mg/dL"},
            }
            print(json.dumps(result), file=lines)


def measure_serving(checkout: Path, file: Path) -> Serving:
    """The first start is stopped after one search, and the second is measured."""
    rng = random.Random(1)
    queries = [f"patient=S{rng.randrange(PATIENTS)}&code=L{rng.randrange(CODES)}" for _ in range(SEARCHES)]
    _serve(checkout, file, queries[:1])
    return _serve(checkout, file, queries)


def _serve(checkout: Path, file: Path, queries: Sequence[str]) -> Serving:
    command = [sys.executable, "-m", "medcta", "fhir", "serve", "--port=0", str(file)]
    process = subprocess.Popen(command, cwd=checkout, stdout=subprocess.PIPE, text=True)
    spent = []
    try:
        assert process.stdout
        base = process.stdout.readline().split()[-1]
        with requests.Session() as session:
            session.trust_env = False
            for query in queries:
                assert len(session.get(f"{base}Observation?{query}", timeout=600).json()["entry"]) == 20
                spent.append(_cpu_seconds(process.pid))
    finally:
        process.kill()
        megabytes = os.wait4(process.pid, 0)[2].ru_maxrss / 2**10
    return Serving(spent[0], 1000 * (spent[-1] - spent[0]) / max(len(spent) - 1, 1), megabytes)


def _cpu_seconds(pid: int) -> float:
    """Of a process that is still running. It needs Linux."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
