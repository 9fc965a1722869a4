"""Measures the embedded FHIR server on made-up charts, as `medcta fhir serve` from outside."""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import requests

from medcta.benchmarks.medagentbench.tasks import LOINC, NOW

PATIENTS, CODES, SEARCHES = 100, 10, 200


class Serving(NamedTuple):
    start: float
    """CPU seconds, up to the first answer."""
    search: float
    """Milliseconds, by the client's clock."""
    megabytes: float

    def __str__(self) -> str:
        return f"a start {self.start:.1f} s of CPU, a search {self.search:.1f} ms, {self.megabytes:.0f} MB"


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
    """The first start times the searches. The second is stopped after one, and gives the cost of a start."""
    rng = random.Random(1)
    queries = [f"patient=S{rng.randrange(PATIENTS)}&code=L{rng.randrange(CODES)}" for _ in range(SEARCHES)]
    first, second = _serve(checkout, file, queries), _serve(checkout, file, queries[:1])
    return second._replace(search=first.search)


def _serve(checkout: Path, file: Path, queries: Sequence[str]) -> Serving:
    command = [sys.executable, "-m", "medcta", "fhir", "serve", "--port=0", str(file)]
    process = subprocess.Popen(command, cwd=checkout, stdout=subprocess.PIPE, text=True)
    waits = []
    try:
        assert process.stdout
        base = process.stdout.readline().split()[-1]
        with requests.Session() as session:
            session.trust_env = False
            for query in queries:
                started = time.perf_counter()
                response = session.get(f"{base}Observation?{query}", timeout=600)
                waits.append(time.perf_counter() - started)
                assert len(response.json()["entry"]) == 20
    finally:
        process.kill()
        usage = os.wait4(process.pid, 0)[2]
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Serving(usage.ru_utime + usage.ru_stime, 1000 * statistics.median(waits), megabytes)
