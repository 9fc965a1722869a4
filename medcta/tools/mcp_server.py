"""Answering MCP's streamable HTTP from an aiohttp handler, for clients of any protocol version."""

from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any

from aiohttp import web

from medcta import __version__
from medcta.types import Function, Observation

CallTool = Callable[[str, dict[str, Any]], Awaitable[Observation]]


async def answer_mcp(
    request: web.Request, functions: Sequence[Function], call: CallTool, version: str = __version__
) -> web.Response:
    """Answer one request. No session is kept, so each request gets a server of its own.

    `call` may raise `aiohttp.web.HTTPException`, which the client sees as an error of the protocol.
    """
    from mcp import MCPError, types
    from mcp.server.lowlevel import Server
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    if request.method != "POST":  # a GET would open a stream on which nothing is ever sent
        raise web.HTTPMethodNotAllowed(request.method, ["POST"])

    async def list_tools(_: Any, __: Any) -> types.ListToolsResult:
        tools = [
            types.Tool(name=f.name, description=f.description, input_schema={"type": "object"} | f.parameters)
            for f in functions
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: Any, asked: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            seen = await call(asked.name, asked.arguments or {})
        except web.HTTPException as error:
            raise MCPError(types.INTERNAL_ERROR, error.text or error.reason) from error
        return types.CallToolResult(content=[types.TextContent(text=seen.text)], is_error=seen.error)

    server = Server("medcta", version=version, on_list_tools=list_tools, on_call_tool=call_tool)
    manager = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=request.client_max_size
    )
    body = await request.read()
    async with manager.run():
        return await _through_asgi(manager.handle_request, request, body)


async def _through_asgi(
    app: Callable[..., Awaitable[None]], request: web.Request, body: bytes
) -> web.Response:
    incoming = [{"type": "http.disconnect"}, {"type": "http.request", "body": body}]
    response, parts = web.Response(), []

    async def receive() -> Any:
        return incoming.pop() if len(incoming) > 1 else incoming[0]

    async def send(message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            response.set_status(message["status"])
            response.headers.extend([(name.decode(), value.decode()) for name, value in message["headers"]])
        parts.append(message.get("body", b""))

    headers = [(name.lower(), value) for name, value in request.raw_headers]
    scope = {"type": "http", "method": "POST", "path": "/mcp", "query_string": b"", "headers": headers}
    await app(scope, receive, send)
    response.body = b"".join(parts)
    return response
