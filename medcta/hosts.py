"""The guard that records each host which a command reaches, and blocks those that `allow_hosts` lacks.

Our own clients declare where a request goes, which also names the host behind a proxy. An audit hook sees
every other connection that Python code makes. Both act only on the work that a guarded command started.
"""

import contextlib
import functools
import os
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from medcta import watchdog
from medcta.addresses import Host, ip_of, is_loopback, is_proxy, plain_name, stops
from medcta.errors import InputError, Stopped
from medcta.parallel import using

NO_DOWNLOAD = "a run with allow_hosts downloads nothing from Hugging Face"
_STAY_LOCAL = ("uname", "file", "ldconfig")  # Python's own library runs these to describe the machine


class Guard:
    """One command's list and record. Until `keep_in` is called, the record waits in memory."""

    def __init__(self) -> None:
        self.allowed: list[Host] | None = None
        self.is_open = False
        self.own: set[Host] = set()
        """The servers that the command has started in other processes."""
        self.names: dict[Host, str] = {}
        """The name that was last looked up for each IP address and port."""
        self.declared: dict[tuple[str, str], dict[Host, str]] = {}
        self._noted: dict[tuple[str, str, str], dict[str, str]] = {}
        self._write: Callable[[dict[str, str]], object] = lambda _: None

    @property
    def listed(self) -> list[str] | None:
        return None if self.allowed is None else [*map(str, self.allowed)]

    def allows(self, host: Host) -> bool:
        return self.allowed is None or host in self.allowed or Host(host.name) in self.allowed

    def owns(self, host: Host) -> bool:
        if not is_loopback(f"//{host}"):
            return False
        with _lock:
            for bound in _bound:
                with contextlib.suppress(OSError):  # it is closed
                    if bound.getsockname()[:2] in (host, ("0.0.0.0", host.port)):
                        return True
        return host in self.own

    def keep_in(self, write: Callable[[dict[str, str]], object]) -> None:
        with _lock:
            self._write = write
            for record in self._noted.values():
                write(record)

    def note(self, kind: str, host: Host | str, use: str) -> None:
        with _lock:
            if (key := (kind, str(host), use)) not in self._noted:
                self._write(record := {"kind": kind, "host": str(host), "use": use})
                self._noted[key] = record

    def admit(self, hosts: dict[Host, str]) -> None:
        """Record that these hosts are about to be sent something, or block the request."""
        hosts = {host: use for host, use in hosts.items() if not self.owns(host)}
        for host in (host for host in hosts if not self.allows(host)):
            self.block(host, hosts[host], "is not in allow_hosts, so it was sent nothing")
        for host, use in hosts.items():
            self.note("sent", host, use)

    def block(self, host: Host, use: str, why: str) -> None:
        self.note("blocked", host, use)
        if work := _work.get():
            work.blocked = f"{host} {why}"
        raise Stopped(f"{host} {why}")


_guard: ContextVar[Guard | None] = ContextVar("guard", default=None)
_work: ContextVar["Reaching | None"] = ContextVar("work", default=None)
_lock = threading.RLock()
_bound = weakref.WeakSet[socket.socket]()
"""The sockets of the servers that commands have started in this process."""


def current_guard() -> Guard:
    """Outside a guarded command, it is one that allows all and keeps nothing."""
    return guard if (guard := _guard.get()) and guard.is_open else Guard()


@contextlib.contextmanager
def guarding() -> Iterator[Guard]:
    """Guard the block, and the tasks and threads that it starts."""
    _install()
    with using(_guard, guard := Guard()):
        guard.is_open = True
        try:
            yield guard
        finally:
            guard.is_open = False


@dataclass
class Reaching:
    """A block whose connections are for one `use`, such as "judge gpt". It may declare their `address`.

    If one is blocked, the block raises `Stopped`, even where the code inside has caught or wrapped the error.
    """

    use: str
    address: str = ""
    direct: bool = False
    """Whether its client ignores the environment's proxies."""
    blocked: str = ""

    def __enter__(self) -> None:
        guard = _guard.get()
        if self.address and guard and guard.is_open and (self.use, self.address) not in guard.declared:
            guard.admit(hosts := stops(self.use, self.address, direct=self.direct))
            guard.declared[self.use, self.address] = hosts
        self._token = _work.set(self)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _work.reset(self._token)
        if self.blocked and (error is None or isinstance(error, Exception)):
            raise Stopped(self.blocked) from error


def check_hosts(foreseen: Iterable[Reaching]) -> str:
    """The hosts as lines for a dry run. Raises `InputError` if the command's list lacks any."""
    guard, uses = current_guard(), dict[Host, dict[str, None]]()
    for each in foreseen:
        for host, use in stops(each.use, each.address, direct=each.direct).items():
            uses.setdefault(host, {})[use] = None
    lines = {host: f"\n  {host}: {', '.join(uses[host])}" for host in uses}
    if refused := [host for host in uses if not guard.allows(host)]:
        flags = " ".join(f"--allow-host {host}" for host in [*(guard.allowed or ()), *refused])
        named = "".join(lines[host] for host in refused)
        raise InputError(
            f"the run would reach hosts that are not in allow_hosts:{named}\n"
            f"Change those settings or, if these hosts may have the data, give the whole list: {flags}"
        )
    return f"Hosts that the settings name:{''.join(lines.values()) or ' none'}"


@contextlib.contextmanager
def from_hub(use: str) -> Iterator[bool]:
    """Wrap a call to Hugging Face's client, and yield its `local_files_only`.

    It downloads in compiled code, which the guard cannot see. So a run with a list uses only its cache.
    """
    guard = current_guard()
    with using(_work, Reaching(use)):  # even offline it tries to reach the hub, and does well without
        yield guard.allowed is not None
    if guard.allowed is None and "hf_xet" in sys.modules:
        guard.note("program", "", f"{use} (hf_xet)")


def _connecting(guard: Guard, work: Reaching, sock: socket.socket, address: Any) -> None:
    if sock.family == socket.AF_UNIX and address:
        guard.note("program", "", f"{work.use} (a program behind a Unix socket)")
    if sock.family not in (socket.AF_INET, socket.AF_INET6) or not address:
        return
    if guard.owns(ip := Host(plain_name(address[0]), address[1])):
        return
    declared = guard.declared.get((work.use, work.address), {})
    if "aiodns" in sys.modules and ip not in guard.names:  # aiohttp then looks names up in compiled code
        for each in declared:
            socket.getaddrinfo(*each)
    host = Host(guard.names.get(ip) or guard.names.get(Host(ip.name)) or ip.name, ip.port)
    if host in declared:
        return
    if not is_proxy(host):
        guard.admit({host: work.use})
    elif guard.allowed is None:
        guard.note("sent", host, f"proxy for {work.use}, to a host that is not known")
    else:
        guard.block(host, f"proxy for {work.use}", "is a proxy, and allow_hosts cannot tell where it leads")


def _looking_up(guard: Guard, work: Reaching, name: str | bytes | None, port: Any = None, *_: Any) -> None:
    """A name server would be sent the name."""
    if guard.allowed is not None and name and not ip_of(plain := plain_name(name)):
        known = {"localhost", plain_name(socket.gethostname()), *(host.name for host in guard.allowed)}
        if plain not in known:
            guard.admit({Host(plain, int(port) if str(port).isdecimal() else None): work.use})


def _binding(_: Guard, __: Reaching, sock: socket.socket, ___: Any) -> None:
    if isinstance(sock, socket.socket):
        with _lock:
            _bound.add(sock)


def _starting(guard: Guard, work: Reaching, program: Any, arguments: Any = (), *_: Any) -> None:
    """Only the program's name is kept, since any other word could be a key."""
    if (name := Path(os.fsdecode(program)).name) not in _STAY_LOCAL:
        guard.note(
            "program", "", work.use if watchdog.__file__ in (arguments or ()) else f"{work.use} ({name})"
        )


_HANDLERS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), _connecting),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), _looking_up),
    **dict.fromkeys(("subprocess.Popen", "os.posix_spawn"), _starting),
    "os.system": lambda guard, work, _: _starting(guard, work, "sh"),
    "os.fork": lambda guard, work: _starting(guard, work, sys.executable),
    "socket.bind": _binding,
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS and (guard := _guard.get()) and guard.is_open:
        _HANDLERS[event](guard, _work.get() or Reaching("the run's own code"), *arguments)


def _carried(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, under the guard that is current now, in whichever thread it is called."""
    guard, work = _guard.get(), _work.get()

    def call(*positional: Any, **named: Any) -> Any:
        with using(_guard, guard), using(_work, work):
            return function(*positional, **named)

    return call


@functools.cache
def _install() -> None:
    """The hook is told neither what a name resolves to, nor who gave a thread its work. So both are added."""
    look_up, start, submit = socket.getaddrinfo, threading.Thread.start, ThreadPoolExecutor.submit

    def noting_names(host: Any, port: Any, *positional: Any, **named: Any) -> Any:
        found = look_up(host, port, *positional, **named)
        if host and (guard := _guard.get()):
            guard.names |= {
                Host(plain_name(str(at[0])), int(at[1]) or None): plain_name(host) for *_, at in found
            }
        return found

    def starting(thread: Any) -> None:
        if _guard.get():
            thread.run = _carried(thread.run)
        start(thread)

    def submitting(pool: ThreadPoolExecutor, function: Any, /, *positional: Any, **named: Any) -> Any:
        return submit(pool, _carried(function), *positional, **named)

    socket.getaddrinfo = noting_names
    threading.Thread.start = starting  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submitting  # type: ignore[method-assign, assignment]
    sys.addaudithook(_audit)
