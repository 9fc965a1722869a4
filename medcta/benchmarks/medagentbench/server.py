"""The embedded FHIR server: read-only, in memory and in this process."""

import contextlib
import hashlib
import json
import socket
from collections.abc import AsyncIterator, Sequence

from medcta.benchmarks.medagentbench.charts import is_synthetic
from medcta.benchmarks.medagentbench.database import answer, load_database
from medcta.benchmarks.medagentbench.records import Resource
from medcta.errors import InputError
from medcta.parallel import in_thread
from medcta.settings import require


def check_installed() -> None:
    require("fhir", "sekmet", purpose="the embedded FHIR server")


def describe_records(records: Sequence[Resource]) -> str:
    hashed = hashlib.sha256(b"[")  # the `digest` of the list, without one string of a gigabyte
    for index, record in enumerate(records):
        hashed.update(f"{', ' if index else ''}{json.dumps(record, sort_keys=True)}".encode())
    hashed.update(b"]")
    kind = "synthetic charts" if is_synthetic(list(records)) else "charts from files"
    return f"{kind} {hashed.hexdigest()[:6]}"


@contextlib.asynccontextmanager
async def serve(
    records: Sequence[Resource], host: str = "127.0.0.1", port: int = 0, about: str | None = None
) -> AsyncIterator[str]:
    """Yields the base URL once every record is loaded. `about` saves calling `describe_records` again."""
    from aiohttp import web

    check_installed()
    store = await in_thread(lambda: load_database(records))
    about = about or describe_records(records)

    async def handle(request: web.Request) -> web.Response:
        base = f"http://{request.host}/fhir"
        path = [part for part in request.match_info["path"].split("/") if part]
        query = list(request.query.items())
        status, body = await in_thread(lambda: answer(store, about, base, request.method, path, query))
        text = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
        return web.Response(status=status, body=text, content_type="application/fhir+json", charset="utf-8")

    app = web.Application()
    app.router.add_route("*", "/fhir{path:(/.*)?}", handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            listener = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on {host} port {port}: {error}") from error
        await web.SockSite(runner, listener).start()
        yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/fhir/"
    finally:
        await runner.cleanup()
