"""Helper models, which play a part in an episode beside the model under test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from medcta.benchmarks.player import Player, Services
from medcta.errors import InputError
from medcta.files import digest
from medcta.llms.spec import ModelSpec
from medcta.settings import naming
from medcta.types import LLM, Message, Reply, Request

_FAULTS = {
    "stop": "sent an empty reply",
    "length": "was cut off, so raise its max_tokens",
    "context_overflow": "cannot fit the case in its context",
    "refusal": "refused to answer",
}


@dataclass(frozen=True)
class Helper:
    title: str
    """Its name in messages and beside the scores, such as "measurement reader"."""
    role: str
    """The name under which its tokens are reported."""
    spec: ModelSpec
    llm: LLM

    @staticmethod
    def open(title: str, role: str, spec: ModelSpec | None, services: Services) -> "Helper | None":
        """The model given, or else the run's first judge. None if there is neither."""
        spec = spec or next(iter(services.judges), None)
        return Helper(title, role, spec, services.endpoints.client(spec, role)) if spec else None

    @property
    def condition(self) -> dict[str, str]:
        return {self.title: f"{self.spec.abbr} ({digest(self.spec.helper_identity())[:6]})"}

    async def ask(self, player: Player, system: str, user: str) -> str:
        """An empty or unfinished reply leaves the task unscored, since it is not the tested model's fault."""
        request = Request((Message("system", system), Message("user", user)))
        return (await player.consult(self.llm, self.role, request, self._fault)).text.strip()

    def _fault(self, reply: Reply) -> str | None:
        usable = reply.finish == "stop" and reply.text.strip()
        return None if usable else f"{self.title} {self.spec.abbr} {_FAULTS[reply.finish]}"


def check_helpers(
    given: Mapping[str, ModelSpec | None], judges: Sequence[ModelSpec], lacking: str | None
) -> None:
    """Raise `InputError` if a helper has no model (`lacking` says why), or its model has no key, say."""
    if lacking:
        raise InputError(lacking)
    for name, spec in given.items():
        with naming(f"{name} {(chosen := spec or judges[0]).abbr}"):
            chosen.check()
