"""A user's own tasks, which carry their answer, their writes or the name of a Python grader."""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from medcta.benchmarks.medagentbench.charts import fetch_patient, is_synthetic, pages, resources
from medcta.benchmarks.medagentbench.client import FhirClient
from medcta.benchmarks.medagentbench.orders import Fault, show
from medcta.benchmarks.medagentbench.tasks import OWN, Chart, EhrEpisode, EhrTask, SampleStatus
from medcta.benchmarks.medagentbench.trajectory import read_trajectory
from medcta.benchmarks.medagentbench.views import expected_write
from medcta.benchmarks.medagentbench.writes import Written, patient_of
from medcta.errors import InputError, Unscored
from medcta.files import read_text
from medcta.llms.scripted import Script
from medcta.parallel import in_thread
from medcta.settings import excerpt, naming, resolve
from medcta.types import Entry, EpisodeView, Request, Score, TaskView
from medcta.types.views import Breakdown

log = logging.getLogger(__name__)
FAILED = "failed by the grader"


@dataclass(frozen=True)
class Attempt:
    """What a Python grader is given of an episode."""

    answer: list[Any]
    writes: list[Any]
    """The resources that the agent wrote, in order."""
    reads: list[str]
    """The agent's GET requests that were answered, such as "Observation?patient=S1"."""
    chart: dict[str, list[Any]]
    """The resources that each of the task's `searches` found."""


async def fetch_own_chart(client: FhirClient, task: EhrTask) -> Chart:
    """Raises `Unscored` if the server lacks the task's patient."""
    patient = await fetch_patient(client, task.mrn) if task.mrn else {}
    found = {
        name: [resource async for page in pages(client, query) for resource in resources(page)]
        for name, query in task.searches.items()
    }
    return Chart(patient_id=str(patient.get("id", "")), found=found, synthetic=is_synthetic([patient]))


def without_key(task: EhrTask) -> EhrTask:
    """The task as our own rules see it once refsol.py grades it: any answer and any writes pass."""
    return task.model_copy(update={"kind": OWN, "sol": None, "writes": None})


def grader_file(name: str) -> Path:
    """Where a grader's source would be, relative to the task file: graders.py for "graders:latest"."""
    module = name.rpartition(":" if ":" in name else ".")[0]
    return Path(f"{module.removesuffix('.py')}.py").expanduser()


class Graders:
    """The functions that a task file names. A module is looked for beside that file, and then imported."""

    def __init__(self, tasks: Iterable[EhrTask], task_file: Path) -> None:
        self._folder = task_file.parent
        self._modules: dict[Path, ModuleType] = {}
        self._functions: dict[str, Callable[..., Any]] = {}
        self.files: set[Path] = set()
        for task in tasks:
            if task.grader and task.grader not in self._functions:
                with naming(f"{task_file}: task {task.id}: grader"):
                    self._functions[task.grader] = self._find(task.grader)

    async def fault(self, task: EhrTask, episode: EhrEpisode) -> Fault | None:
        """Why the task's grader fails the episode. It is asked only of one that ended with a JSON list."""
        trajectory = read_trajectory(episode, tolerant=True)
        if not task.grader or trajectory.status is not SampleStatus.COMPLETED:
            return None
        if not isinstance(answer := trajectory.last.value, list):
            return Fault("answer format", f"the answer {show(trajectory.last.body)} is not a JSON list")
        reads = [
            c.url.removeprefix(episode.base) for c, o in trajectory.steps if c.verb == "GET" and o and o.ok
        ]
        attempt = Attempt(answer, [write.value for write in trajectory.writes], reads, episode.chart.found)
        entry = json.loads(json.dumps(task.as_entry()))  # a copy, which the grader may change
        try:
            verdict = await in_thread(lambda: self._functions[task.grader](entry, attempt))
        except (Exception, SystemExit) as error:
            log.debug("%s raised on %s", task.grader, task.id, exc_info=error)
            raise Unscored(f"{task.grader} raised {excerpt(repr(error), 300)}") from error
        passed, reason = verdict if isinstance(verdict, tuple) and len(verdict) == 2 else (verdict, "")
        if passed not in (True, False):
            given = excerpt(repr(verdict), 100)
            raise Unscored(f"{task.grader} returned {given}; return True, False or (False, 'the reason')")
        return None if passed else Fault(FAILED, str(reason) or f"{task.grader} failed it")

    def _find(self, name: str) -> Callable[..., Any]:
        module, _, attribute = name.rpartition(":" if ":" in name else ".")
        if not module:
            raise ValueError(f"write it as FILE.py:FUNCTION or MODULE:FUNCTION, such as graders.py:{name}")
        path = self._folder / grader_file(name)
        if module.endswith(".py") or path.is_file():
            function = getattr(self._load(path), attribute, None)
            self.files.add(path)
        else:
            function = resolve(name)
            source = getattr(sys.modules.get(getattr(function, "__module__", "")), "__file__", None)
            self.files.update([Path(source)] if source else [])
        if not callable(function):
            raise ValueError(f"{module} has no function {attribute}")
        return function  # type: ignore[no-any-return]

    def _load(self, path: Path) -> ModuleType:
        if path not in self._modules:
            source = read_text(path, 2**24)
            module = self._modules[path] = ModuleType(f"_medcta_grader_{id(self)}_{len(self._modules)}")
            module.__file__, sys.modules[module.__name__] = str(path), module
            try:
                exec(compile(source, path, "exec"), vars(module))
            except Exception as error:
                raise InputError(f"{path}: cannot be loaded: {type(error).__name__}: {error}") from error
        return self._modules[path]


def key_reader(task: EhrTask) -> Script:
    """The reference agent of an own task. It makes the reads that the key lists, and copies the rest."""

    def say(request: Request) -> str:
        done = sum(message.role == "assistant" for message in request.messages)
        base = re.findall(r"https?://\S+", request.messages[0].content)[0]
        if done < len(task.must_read):
            return f"GET {base}{task.must_read[done]}" + "&_count=1000" * ("?" in task.must_read[done])
        if (done := done - len(task.must_read)) >= len(task.writes or ()):
            return f"FINISH({json.dumps(task.sol or [])})"
        partial: Mapping[str, Any] = (task.writes or [])[done]
        key, subject = Written(partial), {"subject": {"reference": f"Patient/{patient_of(task)}"}}
        resource = {**subject, **partial} if key.needs_patient and not key.patient else partial
        return f"POST {base}{partial['resourceType']}\n{json.dumps(resource)}"

    return Script(say)


def view_own_task(task: EhrTask) -> TaskView:
    facts = {
        "Context": task.full_context.strip(),
        "Patient": task.mrn,
        "Answer": "" if task.sol is None else json.dumps(task.sol, ensure_ascii=False),
        "Tolerance": f"{task.tolerance:g}" if task.tolerance else "",
        "Writes": "\n".join(expected_write(task, write) for write in task.writes or ()),
        "Must read": "\n".join(task.must_read),
        "Basis": task.basis,
        "Grader": task.grader,
    }
    entries = (Entry(label=label, text=text) for label, text in facts.items() if text)
    return TaskView(question=task.instruction.strip(), reference=tuple(entries), cluster=patient_of(task))


def graded_by_code(view: EpisodeView, scores: Mapping[str, Score], grader: str) -> EpisodeView:
    """The view of an episode whose key is the user's code. Its last entry is the key, with the verdict."""
    *entries, verdict = view.entries
    failure = None if scores["SuccessRate_corrected"].value else view.failure or FAILED
    published = None if scores["SuccessRate"].value else failure or (view.published or view).failure
    entries.append(verdict.model_copy(update={"text": f"Graded by {grader}"}))
    update = {"entries": tuple(entries), "failure": failure, "published": Breakdown(failure=published)}
    return view.model_copy(update=update)
