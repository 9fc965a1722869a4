"""Exceptions, sorted by how the harness responds. A model's own failure is a result, and raises none."""


class InputError(Exception):
    """A bad config, flag or file. The message names the cause; the exit status is 2."""


class StoreError(Exception):
    """The run folder cannot be written. The run stops, and what was stored still opens."""


class Unscored(Exception):
    """The infrastructure failed, so this task has no score until a later run tries it again."""


class Outage(Unscored):
    """A fault that may pass: the request is worth sending again."""


class Unreachable(Outage):
    """No connection could be made."""


class Loading(Outage):
    """The server is there, and says that it is still loading its model."""


class RateLimited(Outage):
    """The endpoint asks for fewer requests, and may say how many seconds to wait."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Stopped(Unscored):
    """No further request can succeed in this run: a bad key, an unknown model, a spent budget."""


class ToolError(Exception):
    """A tool refuses this call. The agent is told why, and can try another."""
