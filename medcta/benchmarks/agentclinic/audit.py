"""Cases whose diagnosis can be read off, that have no test results, or that repeat another."""

from collections.abc import Iterator, Sequence

from medcta.benchmarks.agentclinic.cases import ClinicCase, states
from medcta.types import Finding


def audit_cases(cases: Sequence[ClinicCase]) -> Iterator[Finding]:
    first_with: dict[tuple[str, str], str] = {}
    for case in cases:
        parts = {
            "the doctor's objective": case.objective,
            "the patient's part": case.patient,
            "the examination": case.examination,
            "the test results": case.tests,
        }
        problems = {
            f"diagnosis in {where}": f"{case.diagnosis!r} stands there word for word"
            for where, text in parts.items()
            if states(text, case.diagnosis)
        }
        if not case.tests:
            problems["no test results"] = "every test that the doctor requests is reported as normal"
        if (twin := first_with.setdefault((case.objective, case.patient), case.id)) != case.id:
            problems["duplicate"] = f"has the same objective and patient as {twin}"
        yield from (Finding(check=check, task=case.id, message=text) for check, text in problems.items())
