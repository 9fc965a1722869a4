"""Keeps a paid run going when its output cannot be written: a closed terminal or pipe, or a full disk."""

import contextlib
import io
import os
import sys
from typing import Any


class _Forgiving(io.FileIO):
    """Drops what cannot be written, and remembers why."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.error = error
            return len(data)


def forgive_write_errors() -> None:
    for number, name in ((1, "stdout"), (2, "stderr")):
        stream = getattr(sys, name)
        if stream is None:  # it was closed before we started, and a file that we open could get its number
            os.dup2(os.open(os.devnull, os.O_WRONLY), number)
        elif stream is not getattr(sys, f"__{name}__"):
            continue  # the program that calls us has its own
        raw = io.BufferedWriter(_Forgiving(number, "w", closefd=False))
        # Batch jobs often have an ASCII locale.
        text = io.TextIOWrapper(
            raw, getattr(stream, "encoding", None), "backslashreplace", line_buffering=True
        )
        setattr(sys, name, text)


def lost_output() -> str | None:
    """Why stdout could not be written. A pipe that its reader closed, as `head` does, is not reported."""
    with contextlib.suppress(ValueError):
        sys.stdout.flush()
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    error = raw.error if isinstance(raw, _Forgiving) else None
    return None if error is None or isinstance(error, BrokenPipeError) else error.strerror
