"""What the loads of the speed benchmark share: the endpoint, and measuring a whole process from outside."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

MEDCTA = str(Path(sys.executable).with_name("medcta"))


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.wall:.2f} s, {self.cpu:.2f} s of CPU, {self.megabytes:.0f} MB"


@dataclass(frozen=True)
class Bench:
    data: Path
    medrbench: Path | None
    healthbench: Path | None
    release: Path | None
    scratch: Path
    origin: str
    rounds: int

    def run(
        self, config: str, data: Path, in_flight: int, models: int = 1, *more: str, name: str = "scripted"
    ) -> list[str]:
        named = [f"--model=openai/{name}-{number}" for number in range(models)]
        place = ["--base-url", f"{self.origin}/v1", "--data", str(data), "-w", str(self.scratch / "runs")]
        return [MEDCTA, "run", config, *named, *place, "--max-num-workers", str(in_flight), *more]

    @property
    def judge(self) -> list[str]:
        return ["--judge", "openai/judge", "--judge-base-url", f"{self.origin}/v1"]

    def received(self) -> dict[str, Any]:
        """Since the last call: the `count` of requests, the replies' `characters`, and the first `bodies`."""
        return dict(requests.post(f"{self.origin}/received", timeout=60).json())

    def medians(self, *commands: Sequence[str]) -> list[Cost]:
        """The commands take turns, so that a busy spell falls on all alike."""
        rounds = [[measure(command) for command in commands] for _ in range(self.rounds)]
        return [
            Cost(
                *(statistics.median(getattr(c, name) for c in costs) for name in ("wall", "cpu", "megabytes"))
            )
            for costs in zip(*rounds, strict=True)
        ]


def measure(command: Sequence[str]) -> Cost:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{output.read()[-3000:]}")
    return Cost(
        wall,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    )


@contextlib.contextmanager
def endpoint() -> Iterator[str]:
    script = Path(__file__).with_name("speed_endpoint.py")
    with subprocess.Popen([sys.executable, str(script)], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
