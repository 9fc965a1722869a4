"""A visit under perturbation. Its evidence is all that the patient and the tests could tell."""

from medcta.benchmarks.agentclinic.cases import ClinicCase
from medcta.benchmarks.agentclinic.markers import DIAGNOSIS
from medcta.environments import Particulars


class VisitParticulars(Particulars[ClinicCase]):
    def as_answer(self, words: str) -> str:
        return f"{DIAGNOSIS}: {words}"

    def as_reply(self, words: str) -> str:
        return self.as_answer(words)
