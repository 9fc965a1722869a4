"""Agents that keep one growing conversation, and act by native calls or by a paper's text protocol."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from medcta.agents.contract import EMPTY_REPLY, Turn
from medcta.agents.functions import for_history, result_text
from medcta.agents.loop import Act, turns_used
from medcta.agents.moves import calls_of
from medcta.agents.prompted import with_closing
from medcta.environments import Environment
from medcta.types import LLM, Message, Observation, Reply, Request

_CLOSING = "This is your last reply, and you cannot use any more tools. Give your final answer now."


class TextProtocol(ABC):
    """A paper's way of acting in plain text, such as MedAgentBench's GET, POST and FINISH.

    A subclass defines `read`, which turns a reply into an `Act`. It may also override `opening` and `tell`.
    """

    def __init__(self, max_turn: int) -> None:
        self.max_turn = max_turn
        self._messages: list[Message] = []

    @abstractmethod
    def read(self, turn: Turn, last: bool) -> Act: ...

    def opening(self, environment: Environment) -> Sequence[Message]:
        return environment.opening

    def tell(self, turn: Turn, used: int) -> Sequence[str]:
        """The text that the model gets for each observation of a turn. `used` counts its replies so far."""
        return [result_text(seen) for seen in turn.observations]

    def request(self, messages: Sequence[Message], environment: Environment, last: bool) -> Request:
        return Request(tuple(messages))

    def exchange(self, reply: Reply, told: Sequence[str]) -> Sequence[Message]:
        """A reply and its results, as the next request repeats them."""
        if not reply.calls or len(told) != len(reply.calls):
            said = reply.model_copy(update={"calls": (), "native": None}) if reply.calls else reply
            return [said.as_message(), Message("user", "\n\n".join(told) or "(nothing)")]
        results = (
            Message("tool", text, call_id=call.id) for call, text in zip(reply.calls, told, strict=True)
        )
        return [for_history(reply), *results]

    async def ask(self, llm: LLM, environment: Environment, history: Sequence[Turn], last: bool) -> Turn:
        if history:
            self._messages += self.exchange(
                history[-1].reply or Reply(), self.tell(history[-1], turns_used(history))
            )
        else:
            self._messages = list(self.opening(environment))
        request = self.request(self._messages, environment, last)
        return Turn(reply=await llm.chat(request), protocol="functions" if request.functions else "plain")


class NativeCalls(TextProtocol):
    """Acts by native function calls. A reply with no call is passed to the environment's `say`."""

    def request(self, messages: Sequence[Message], environment: Environment, last: bool) -> Request:
        if last and environment.tools:
            return Request(with_closing(messages, _CLOSING), tuple(environment.tools), may_call=False)
        return Request(tuple(messages), tuple(environment.tools))

    def read(self, turn: Turn, last: bool) -> Act:
        if calls := calls_of(turn.reply or Reply()):
            return Act(() if last else calls)
        if turn.text.strip():
            return Act(speech=turn.text.strip())
        return Act([Observation(text=EMPTY_REPLY, error=True)])
