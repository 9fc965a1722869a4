"""HTTP to and from services: proxies, limits, faults of the connection, and listening on a port."""

import contextlib
import functools
import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from medcta.addresses import proxy_for
from medcta.errors import InputError, Outage, Unreachable, Unscored
from medcta.files import too_deep
from medcta.llms.faults import read_failure
from medcta.settings import scrub

if TYPE_CHECKING:
    import ssl

    import aiohttp.web

MAX_REPLY_BYTES = 16 * 2**20
MAX_MODEL_REPLY_BYTES = 256 * 2**20  # a stream spends about 250 bytes on each token
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading JSON of the wrong shape can raise."""


@dataclass(frozen=True)
class Answer:
    status: int
    text: str
    headers: Mapping[str, str]

    def json(self) -> Any:
        """The value of a successful reply. Any other raises some kind of `Unscored`."""
        if self.status != 200:
            self.fail()
        try:
            if not too_deep(value := json.loads(self.text)):
                return value
        except (ValueError, RecursionError):
            pass
        raise Outage(f"the reply is not JSON: {self.text[:100]!r}")

    def fail(self) -> NoReturn:
        read_failure(self.status, self.text, self.headers)
        # It read the words as a model's overflow or refusal, which mean nothing here.
        raise (Outage if self.status >= 500 else Unscored)(f"HTTP {self.status}")


Post = Callable[[str, dict[str, Any]], Awaitable[Answer]]
"""Takes a route, such as "/v1/messages", and a request's body."""
by_batch: ContextVar[Post | None] = ContextVar("by_batch", default=None)
"""While it is set, a provider hands its request to this in place of sending it."""


def open_session() -> "aiohttp.ClientSession":
    """Callers set the time limits and the concurrency. `exchange` chooses the proxy."""
    import aiohttp

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(sock_connect=5)
    )


async def exchange(
    session: "aiohttp.ClientSession", method: str, url: str, limit: int = MAX_REPLY_BYTES, **options: Any
) -> Answer:
    import aiohttp

    options |= {"proxy": proxy_for(url), "ssl": _certificates() if url.startswith("https") else True}
    try:
        # A redirect would carry a key or an image to a host that the user did not name.
        async with session.request(method, url, allow_redirects=False, **options) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > limit:
                    raise Unscored(f"{url} sent more than the limit of {limit // 2**20} MB")
            return Answer(response.status, body.decode(errors="replace"), response.headers)
    except aiohttp.ClientError as error:
        raise connection_fault(error) from error


def route(address: str) -> str:
    """An address for messages, with the proxy on the way to it, since an error may be the proxy's."""
    proxy = proxy_for(address) if address.startswith("http") else None
    return f"{address} (through the proxy {proxy.rpartition('@')[2]})" if proxy else address


def connection_fault(error: BaseException) -> Outage:
    """The SDKs wrap every transport error alike, so look at aiohttp's own underneath."""
    import aiohttp

    cause = error
    while not isinstance(cause, aiohttp.ClientError) and cause.__cause__:
        cause = cause.__cause__
    message = re.sub(r"//[^/@\s]*@", "//", scrub(str(cause))) or type(cause).__name__  # a proxy's password
    absent = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
    return Unreachable(message) if isinstance(cause, absent) else Outage(f"the connection failed: {message}")


@contextlib.asynccontextmanager
async def listening(app: "aiohttp.web.Application", host: str, port: int) -> AsyncIterator[str]:
    """Serves an application on the caller's event loop, and yields its URL. Port 0 takes a free one."""
    from aiohttp import web

    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except (OSError, OverflowError) as error:
            code = getattr(error, "errno", None) or 0
            cause = os.strerror(code) if code > 0 else getattr(error, "strerror", error)
            raise InputError(f"cannot listen on {host}, port {port}: {cause}") from error
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def is_stream(text: str) -> bool:
    return text.lstrip().startswith(("data:", "event:", ":", "id:", "retry:"))


def events(text: str) -> Iterator[Any]:
    """The JSON of each server-sent event, and of an error that a server writes bare between them."""
    for event in text.replace("\r\n", "\n").split("\n\n"):
        data = "\n".join(line[5:] for line in event.split("\n") if line.startswith("data:")).strip()
        if data and data != "[DONE]":
            yield json.loads(data)
        elif event.lstrip().startswith('{"error"'):
            yield json.loads(event)


@functools.cache
def _certificates() -> "ssl.SSLContext":
    """The system's, and certifi's for a Python that has none, unless the environment names its own."""
    import ssl

    import certifi

    context = ssl.create_default_context()
    if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        context.load_verify_locations(certifi.where())
    return context
