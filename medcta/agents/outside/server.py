"""The loopback server through which outside agents reach the run's model and their episodes.

All the episodes under way share one server. Each has a secret path on it: /KEY/v1 for the model, /KEY/mcp
for the tools, and /KEY/fhir/ or the like for each of the environment's services.
"""

import asyncio
import contextlib
import json
import socket
import time
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web
from pydantic_core import from_json

from medcta.agents.contract import EpisodeOver
from medcta.agents.outside import completions, responses
from medcta.agents.outside.conversation import Conversation
from medcta.agents.outside.episode import OutsideEpisode
from medcta.hosts import current_guard
from medcta.tools.mcp_server import answer_mcp
from medcta.types import Observation

MAX_REQUEST_BYTES = 64 * 2**20
_APIS: dict[str, Any] = {"v1/chat/completions": completions, "v1/responses": responses}


class _Server:
    def __init__(self) -> None:
        self.episodes: dict[str, Conversation] = {}
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.origin = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        self.started = asyncio.create_task(self._start())

    async def _start(self) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, self.listener, backlog=1024).start()

    async def stop(self) -> None:
        await self.started
        await self._runner.cleanup()

    async def _handle(self, request: web.Request) -> web.Response:
        key, _, path = request.raw_path.removeprefix("/").partition("/")
        if (conversation := self.episodes.get(key)) is None:
            return _error(404, "There is no episode at this URL. It may have ended.")
        came = time.monotonic()
        try:
            response = await _route(request, path, conversation)
            if not request.transport or request.transport.is_closing():
                conversation.episode.hung_up(came)
            return response
        except EpisodeOver as error:
            return _error(410, str(error))
        except web.HTTPRequestEntityTooLarge:
            return _error(413, f"A request may have at most {MAX_REQUEST_BYTES // 2**20} MB.")
        except ConnectionError:
            return _error(400, "The request was cut off.")


_servers: dict[object, _Server] = {}
"""By event loop and run, since a server's work is guarded by the `allow_hosts` of the run that started it."""


@contextlib.asynccontextmanager
async def published(episode: OutsideEpisode) -> AsyncIterator[None]:
    """Give the episode its URL for the length of the block. The server stops when no episode is left."""
    key = asyncio.get_running_loop(), (guard := current_guard()).is_open and guard
    server = _servers[key] = _servers.get(key) or _Server()
    server.episodes[episode.key] = Conversation(episode)
    episode.url = f"{server.origin}/{episode.key}"
    try:
        await asyncio.shield(server.started)
        yield
    finally:
        del server.episodes[episode.key]
        if not server.episodes:
            del _servers[key]
            await server.stop()


async def _route(request: web.Request, path: str, conversation: Conversation) -> web.Response:
    episode, route = conversation.episode, path.partition("?")[0].rstrip("/").replace("//", "/")
    first = route.partition("/")[0]
    if route == "mcp":
        return await _tools(request, episode)
    if service := next((name for name in episode.environment.services if name.lower() == first), None):
        body = (await request.read()).decode(errors="replace")
        status, text = await episode.request(service, request.method, path[len(first) :].lstrip("/"), body)
        return web.Response(status=status, text=text, content_type="application/json")
    if request.headers.get("Authorization") != f"Bearer {episode.key}":
        return _error(401, "Send this episode's key, from OPENAI_API_KEY.", "invalid_api_key")
    if route in _APIS and request.method == "POST":
        return await _model(request, _APIS[route], conversation)
    if route == "v1/models":
        model = {"id": episode.model, "object": "model", "created": 0, "owned_by": "medcta"}
        return web.json_response({"object": "list", "data": [model]})
    return _error(404, "This endpoint serves only POST /chat/completions, POST /responses and GET /models.")


async def _model(request: web.Request, api: Any, conversation: Conversation) -> web.Response:
    episode, sent = conversation.episode, await request.read()
    try:
        body = from_json(episode.hide(sent.decode()), allow_inf_nan=False)
        asked = api.read(body, conversation)
    except KeyError as error:
        return _error(400, f"The request lacks the field {error}.")
    except (ValueError, TypeError, AttributeError) as error:
        return _error(400, f"The request cannot be served: {error}")
    reply = await conversation.reply(asked)
    if reply.finish == "context_overflow":
        return _error(400, "The input exceeds the model's maximum context length.", "context_length_exceeded")
    whole = api.write(body, conversation, reply)
    if body.get("stream"):
        events = "".join(api.stream(body, whole))
        return web.Response(text=episode.reveal(events), content_type="text/event-stream")
    return web.json_response(text=episode.reveal(json.dumps(whole)))


async def _tools(request: web.Request, episode: OutsideEpisode) -> web.Response:
    async def call(name: str, arguments: dict[str, Any]) -> Observation:
        try:
            return await episode.call(name, arguments)
        except EpisodeOver as error:
            raise web.HTTPGone(text=str(error)) from error

    if b'"notifications/cancelled"' in await request.read():
        episode.hung_up()
    return await answer_mcp(request, episode.tools, call)


def _error(status: int, message: str, code: str | None = None) -> web.Response:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return web.json_response({"error": error}, status=status)
