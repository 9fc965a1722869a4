"""Child programs that never outlive us."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator
from typing import Any

# The watchdog's input ends when we close it or die. It then ends the process group $1, and
# allows it $2 twentieths of a second between SIGTERM and SIGKILL.
_WATCHDOG = """
read -r _
kill -s TERM -- "-$1" || exit
left=$2
while [ "$left" -gt 0 ] && kill -s 0 -- "-$1"; do sleep 0.05; left=$((left - 1)); done
kill -s KILL -- "-$1"
"""


@contextlib.asynccontextmanager
async def child(*command: str, grace: float = 5, **options: Any) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run a program for the length of the block. `options` go to `asyncio.create_subprocess_exec`.

    The program and everything in its process group get SIGTERM when the block ends, or when this process
    dies, even by SIGKILL. What is still there after `grace` seconds gets SIGKILL.
    """
    process = await asyncio.create_subprocess_exec(*command, start_new_session=True, **options)
    theirs, ours = os.pipe()
    try:
        watchdog = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _WATCHDOG, "watchdog", str(process.pid), str(int(grace * 20))),
            stdin=theirs,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
    except BaseException:
        os.close(ours)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        raise
    finally:
        os.close(theirs)
    try:
        yield process
    finally:
        os.close(ours)
        await watchdog.wait()
        with contextlib.suppress(TimeoutError):  # a child that left the group may hold the pipes open
            await asyncio.wait_for(process.wait(), 1)
