"""How our own agents play the doctor: by the paper's markers, or by native calls."""

from collections.abc import Sequence

from medcta.agents import Act, TextProtocol, Turn
from medcta.agents.chat import NativeCalls
from medcta.benchmarks.agentclinic.clinic import ASK, ORDER, Clinic, as_call
from medcta.benchmarks.agentclinic.markers import asks_for_test, gives_diagnosis
from medcta.environments import Environment
from medcta.prompts import render
from medcta.types import Message


class Doctor(TextProtocol):
    """Sends each reply to the patient or the reader by its marker, and counts the replies for the doctor."""

    def __init__(self, clinic: Clinic, tolerant: bool) -> None:
        super().__init__(clinic.max_turn)
        self._clinic, self._tolerant = clinic, tolerant

    def route(self, words: str, last: bool) -> Act:
        if last or gives_diagnosis(words, tolerant=self._tolerant):
            return Act(speech=words)
        return Act([as_call(ORDER if asks_for_test(words, tolerant=self._tolerant) else ASK, words)])

    def tell(self, turn: Turn, used: int) -> Sequence[str]:
        *earlier, latest = super().tell(turn, used)
        progress = render(self._clinic.prompts["progress"], used=used, max_turn=self.max_turn)
        return [*earlier, f"{latest}\n\n{progress}"]


class TextDoctor(Doctor):
    def opening(self, environment: Environment) -> Sequence[Message]:
        return [self._clinic.instructions("doctor"), *(m for m in environment.opening if m.role != "system")]

    def read(self, turn: Turn, last: bool) -> Act:
        return self.route(turn.text.strip(), last)


class CallingDoctor(Doctor, NativeCalls):
    """Models with tools still address the patient in plain words, so those do not end the visit."""

    def read(self, turn: Turn, last: bool) -> Act:
        act = NativeCalls.read(self, turn, last)
        return act if act.speech is None else self.route(act.speech, last)
