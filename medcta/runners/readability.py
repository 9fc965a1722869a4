"""Noticing that so many replies cannot be read that a score measures the set-up, and not the model."""

import contextlib
import logging
from dataclasses import dataclass
from typing import Any

from medcta.runners.plan import Pair
from medcta.types import Task

log = logging.getLogger(__name__)

MIN_REPLIES, MIN_SHARE = 6, 0.3
_WATCHED = 100
_CAUSE = (
    "The likely cause is a wrong chat template, unmarked thinking (set opens_thinking), a low max_tokens, "
    "or a model that needs --agent functions. `medcta show RUN --task ID` prints the replies"
)


@dataclass
class Readability:
    """The count of one model's replies on one dataset."""

    pair: Pair
    unreadable: int = 0
    replies: int = 0
    warned: bool = False

    def add(self, task: Task, episode: Any) -> None:
        with contextlib.suppress(Exception):  # scoring reports a fault in the benchmark's reading
            unreadable, replies = self.pair.dataset.benchmark.unreadable(task, episode)
            self.unreadable, self.replies = self.unreadable + unreadable, self.replies + replies

    @property
    def doubtful(self) -> bool:
        return self.replies >= MIN_REPLIES and self.unreadable >= MIN_SHARE * self.replies

    def watch(self, task: Task, episode: Any) -> None:
        """Count the first episodes as they are played, and warn while stopping is still cheap."""
        if self.warned or self.replies > _WATCHED or not self.pair.model.is_live:
            return
        self.add(task, episode)
        if self.doubtful:
            self.warned = True
            log.warning(
                "%s on %s: %d of %d replies are unreadable, so the score may measure the set-up. %s",
                *(*self.pair.names, self.unreadable, self.replies, _CAUSE),
            )

    def label(self) -> dict[str, list[str]]:
        said = f"{self.unreadable} of {self.replies}, so check the chat template, max_tokens and the agent"
        return {"unreadable replies": [said]} if self.doubtful else {}
