"""Model servers that the run starts itself, from a model's `serve` command."""

import asyncio
import contextlib
import logging
import os
import re
import socket
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO, cast

from medcta.addresses import Host
from medcta.errors import Outage, Stopped
from medcta.files import accessing, anchored, make_folder, owner_only
from medcta.hosts import Reaching, current_guard
from medcta.llms.transport import exchange, open_session
from medcta.settings import excerpt, scrub
from medcta.settings.commands import hidden_arguments
from medcta.settings.secrets import HIDDEN
from medcta.watchdog import watched

log = logging.getLogger(__name__)

MAX_START_SECONDS = 3600
"""A first start may have to download the weights."""
_GRACE = 10
_LONGEST_LINE = 2**20


class Server:
    """One command. It starts when a request first needs it, so a run with nothing to ask starts none."""

    def __init__(self, command: str, name: str, logs: Path | None) -> None:
        self.command, self.name, self._logs = command, name, logs
        self.kept = False
        """Whether a helper model needs it, so that it stays up when its own model has finished."""
        self._starting: asyncio.Task[str] | None = None
        self._process: asyncio.subprocess.Process | None = None
        self._copying: asyncio.Task[None] | None = None
        self._log = Path()

    @property
    def started(self) -> bool:
        return self._starting is not None

    async def url(self) -> str:
        """Its address, once it answers. Raises `Stopped` if it cannot start."""
        self._starting = self._starting or asyncio.create_task(self._start())
        return await asyncio.shield(self._starting)

    def check(self) -> None:
        if self._process and self._process.returncode is not None and self._copying and self._copying.done():
            raise self._failure(f"ended with status {self._process.returncode}")

    async def stop(self) -> None:
        starting, self._starting = self._starting, None
        if starting:
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
            await process.wait()
            await asyncio.gather(*filter(None, [self._copying]), return_exceptions=True)

    async def _start(self) -> str:
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        folder = self._logs or Path(tempfile.mkdtemp(prefix="medcta-"))
        self._log = folder / f"serve-{re.sub(r'[^A-Za-z0-9.-]', '_', self.name)}-{os.getpid()}-{port}.log"
        with accessing(self._log):
            make_folder(folder)
            output = open(self._log, "ab", buffering=0, opener=owner_only)  # noqa: SIM115
        log.info("starting the server of %s on port %d; its log is %s", self.name, port, self._log)
        current_guard().own.add(Host("127.0.0.1", port))
        with Reaching(f"the server of {self.name}"):
            self._process = await asyncio.create_subprocess_exec(
                *watched(self.command.replace("{port}", str(port)), _GRACE),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                cwd=anchored(),
                start_new_session=True,
            )
        self._copying = asyncio.create_task(
            self._copy(cast(asyncio.StreamReader, self._process.stdout), output)
        )
        url, started = f"http://127.0.0.1:{port}/v1", time.monotonic()
        async with open_session() as session:
            while (waited := time.monotonic() - started) < MAX_START_SECONDS:
                self.check()
                with contextlib.suppress(Outage, TimeoutError):
                    async with asyncio.timeout(10):
                        if (await exchange(session, "GET", f"{url}/models")).status < 500:
                            log.info("the server of %s is ready after %.0f s", self.name, waited)
                            return url
                await asyncio.sleep(min(0.05 + waited / 10, 2))
        raise self._failure(f"did not answer on port {port} within {MAX_START_SECONDS} s")

    async def _copy(self, printed: asyncio.StreamReader, output: BinaryIO) -> None:
        """Write the log by whole lines. A server such as vLLM prints its arguments, with any key in them."""
        hidden, rest = hidden_arguments(self.command), b""
        with output:
            while (more := await printed.read(_LONGEST_LINE)) or rest:
                rest += more
                end = max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1
                end = end if more and len(rest) - end < _LONGEST_LINE else len(rest)
                text, rest = scrub(rest[:end].decode(errors="replace")), rest[end:]
                for word in hidden:
                    text = text.replace(word, HIDDEN)
                with contextlib.suppress(OSError):  # a full disk must not stall the server
                    output.write(text.encode())

    def _failure(self, what: str) -> Stopped:
        with self._log.open("rb") as file:
            file.seek(max(self._log.stat().st_size - 4000, 0))
            last = excerpt(file.read().decode(errors="replace"), 4000)[-600:]
        return Stopped(f"its server {what}. The log is {self._log}, and ends: {last or '(empty)'}")


class Device:
    """The servers on one GPU. A server takes most of its memory, so the models under test take turns.

    A judge's server starts after them. A server that an episode needs, such as a vision model's, runs
    beside them.
    """

    def __init__(self) -> None:
        self.servers: dict[str, Server] = {}
        self._wanted: Counter[Server] = Counter()
        self._changed = asyncio.Condition()

    @contextlib.asynccontextmanager
    async def turn(self, server: Server) -> AsyncIterator[None]:
        self._wanted[server] += 1
        try:
            async with self._changed:
                await self._changed.wait_for(lambda: next(iter(self._wanted)) is server)
            yield
        finally:
            self._wanted[server] -= 1
            async with self._changed:
                if self._wanted.get(server) == 0:
                    if not server.kept:
                        await server.stop()
                    if not self._wanted[server]:
                        del self._wanted[server]
                    self._changed.notify_all()

    async def after_players(self, server: Server) -> None:
        """Wait until the device is free for a judge's server, or a model under test is using that one."""
        if server.started:
            return
        await asyncio.sleep(0.05)  # let the models that are about to play take their places
        async with self._changed:
            await self._changed.wait_for(lambda: next(iter(self._wanted), server) is server)


def device_of(command: str) -> str:
    """Commands that choose different GPUs run side by side."""
    chosen = re.search(r"_VISIBLE_DEVICES=(\S*)", command)
    return chosen[1].strip("'\"") if chosen else "any"
