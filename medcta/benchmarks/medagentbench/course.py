"""What an episode did, as the graders see it. Nothing parsed is stored, so this is read again to score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from medcta.agents.loop import UNSERVED
from medcta.benchmarks.medagentbench.commands import (
    NOT_JSON,
    Command,
    read_answer,
    read_call,
    read_commands,
    split_post,
)
from medcta.benchmarks.medagentbench.tasks import EhrEpisode, Outcome, Round, SampleStatus

ENDINGS = {"FINISH": SampleStatus.COMPLETED, "invalid": SampleStatus.AGENT_INVALID_ACTION}
Step = tuple[Command, Outcome | None]


@dataclass(frozen=True)
class Course:
    steps: Sequence[Step]
    """Each command that took effect, with its outcome. The one that ended the episode has none."""
    status: SampleStatus

    @property
    def writes(self) -> list[Command]:
        accepted = (c for c, outcome in self.steps if c.verb == "POST" and outcome and outcome.ok)
        return [command for command in accepted if command.value is not NOT_JSON]

    @property
    def last(self) -> Command:
        return self.steps[-1][0] if self.steps else Command("invalid", "")


def read_course(episode: EhrEpisode, *, tolerant: bool) -> Course:
    """The tolerant course is the one that was played. The other is the original's, for the same replies."""
    steps: list[Step] = []
    for action in episode.actions:
        if action.call and (seen := action.observation):
            steps.append((read_call(action.call, episode.base), Outcome(ok=not seen.error, text=seen.text)))
        else:
            steps.append((read_answer(action.speech or "", tolerant=tolerant), None))
    for played in episode.rounds:
        for command, outcome in _read_round(played, episode.base, tolerant):
            if command.verb in ENDINGS and played.reply.finish not in UNSERVED:
                return Course([*steps, (command, None)], ENDINGS[command.verb])
            steps.append((command, outcome))
    return Course(steps, episode.status)


def _read_round(played: Round, base: str, tolerant: bool) -> Iterator[Step]:
    commands, raw = read_commands(played.reply, base, tolerant=tolerant), played.reply.text
    for command, outcome in zip(commands, (*played.outcomes, None), strict=False):
        if tolerant or played.reply.calls:
            yield command, outcome
        elif command.verb == "POST" and outcome:
            # The original accepts a POST without its fences, and its grader then reads the raw reply.
            refused = not outcome.ok and bool(outcome.text)  # by a wrapper, whatever the reply was
            yield split_post(raw), outcome if refused else Outcome(ok=command.value is not NOT_JSON)
        else:
            yield replace(command, text=raw), outcome
