"""What makes a task unwinnable or gameable, as far as that shows without a server."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from medcta.benchmarks.medagentbench.tasks import CONDITIONAL_KINDS, LABS, NOW, OWN, EhrTask, dig
from medcta.benchmarks.medagentbench.writes import patient_doubt
from medcta.types import Finding, Function

_MINUS_ONE = re.compile(r"(?<!\d)-1\b")


def audit_tasks(
    tasks: Sequence[EhrTask], functions: Sequence[Function], by_refsol: Collection[str] = ()
) -> list[Finding]:
    """`by_refsol` has the ids of the tasks that a refsol file grades alone."""
    findings = [
        Finding(check=check, task=task.id, message=message)
        for task in tasks
        if task.id not in by_refsol
        for check, message in (*_flaws(task), *_own_flaws(task, functions))
    ]
    first: dict[tuple[str, ...], str] = {}
    for task in tasks:
        if (
            twin := first.setdefault((*task.instruction.split(), *task.full_context.split()), task.id)
        ) != task.id:
            findings.append(Finding(check="duplicate", task=task.id, message=f"has the same text as {twin}"))
    overall = _overall(Counter(task.kind for task in tasks), tasks, functions)
    return findings + [Finding(check=check, task=None, message=message) for check, message in overall]


def _flaws(task: EhrTask) -> Iterator[tuple[str, str]]:
    text = f"{task.instruction} {task.context}"
    if flaw := task.flaw() or patient_doubt(task):
        yield "cannot be graded", flaw
    elif task.kind == 1 and task.mrn and task.sol != [task.mrn]:
        yield "answer key", f"sol is {task.sol}, but eval_MRN is {task.mrn}"
    elif task.kind not in (OWN, 1) and task.mrn not in text:
        yield "answer key", f"is graded on patient {task.mrn}, whom its text does not name"
    if task.kind not in (OWN, 1, 7) and not task.times:
        yield "clock", f"is graded as of {NOW.isoformat()}, which its text does not give"


def _own_flaws(task: EhrTask, functions: Sequence[Function]) -> Iterator[tuple[str, str]]:
    if task.kind == OWN and task.has_key and not (task.sol or task.writes or task.grader or task.must_read):
        yield "doing nothing passes", "expects no answer and no write, so an immediate FINISH([]) passes"
    offered = {function.name.rpartition("/")[2] for function in functions if function.name.startswith("POST")}
    for missing in sorted({write["resourceType"] for write in task.writes or ()} - offered):
        yield "no such function", f"expects a {missing}, but no function writes one; add it to func_file"


def _overall(
    kinds: Counter[int], tasks: Sequence[EhrTask], functions: Sequence[Function]
) -> Iterator[tuple[str, str]]:
    for kind in sorted(CONDITIONAL_KINDS & kinds.keys()):
        yield (
            "doing nothing passes",
            f"by the published rules, an immediate FINISH([]) passes any of the {kinds[kind]} tasks of kind "
            f"{kind} whose {LABS[kind]} calls for no order",
        )
    silent = Counter(
        t.kind for t in tasks if t.kind in (4, 6, 7) and not _MINUS_ONE.search(t.instruction + t.context)
    )
    for kind, count in sorted(silent.items()):
        yield "unstated rule", f"{count} tasks of kind {kind} do not say that an absent result is answered -1"
    route = ("properties", "dosageInstruction", "items", "properties", "route", "type")
    if (kinds[5] or kinds[9]) and any(dig(function.parameters, *route) == "object" for function in functions):
        yield (
            "schema against grader",
            "the functions make route an object, and the published rules of kinds 5 and 9 demand a string",
        )
