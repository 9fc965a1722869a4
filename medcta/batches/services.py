"""OpenAI's and Anthropic's batch APIs, through their SDKs."""

import contextlib
import json
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from medcta.addresses import is_loopback
from medcta.errors import Outage, Stopped
from medcta.llms import Anthropic, OpenAI
from medcta.llms.faults import read_failure, status_inside
from medcta.llms.transport import UNREADABLE
from medcta.settings import excerpt
from medcta.store.journal import dump_json

_CLOCK_ERROR = 300
"""Seconds by which this machine's clock may be ahead of the service's."""
_LIBRARIES = ("openai", "anthropic", "httpx", "httpx2", "aiohttp")
Body = dict[str, Any]


@dataclass
class Batch:
    name: str
    """Ours. It is stored before anything is sent, so that a batch can be found whose id never arrived."""
    keys: list[str]
    """Each request's name in the run."""
    owner: str
    """A hash of the model's settings."""
    begun: float
    estimate: float = 0
    id: str | None = None
    is_guess: bool = False
    """Whether the id is only that of a batch that looks like this one."""
    others: list[str] = field(default_factory=list)
    """The ids that looked like this one's, and were not."""
    was_missed: bool = False
    """Whether an earlier command was told that the service does not have it."""
    is_collected: bool = False
    """Whether only its deletion is left to do."""

    @property
    def prefix(self) -> str:
        """Begins each `custom_id`, so that no other batch's reply can be taken for this one's."""
        return self.name[-16:]


class QueueFull(Exception):
    """The account may not have so many tokens waiting. Nothing was billed."""


class Absent(Exception):
    """The service answered 404."""


class Service(Protocol):
    async def create(self, batch: Batch, route: str, bodies: Mapping[str, Body]) -> str: ...

    async def find(self, batch: Batch, known: Collection[str | None]) -> str | None:
        """The id of a batch that may or may not have been created. It is none of the `known` ones."""

    async def ending(self, batch: Batch) -> str | None:
        """How it ended, such as "expired", or None while it runs. If it was refused, this raises."""

    def results(self, batch: Batch) -> AsyncIterator[tuple[str, int, Any]]:
        """The `custom_id`, HTTP status and body of each request that was carried out."""

    async def delete(self, batch: Batch) -> None:
        """Remove the requests and the replies from the service."""

    async def close(self) -> None: ...


def service_of(provider: OpenAI | Anthropic) -> Service:
    return _OpenAI(provider) if isinstance(provider, OpenAI) else _Anthropic(provider)


@contextlib.contextmanager
def our_errors() -> Iterator[None]:
    """Turns either SDK's error into an `Outage`, or else into `Absent` or `Stopped`."""
    try:
        yield
    except UNREADABLE as error:
        raise Outage(f"its answer could not be read: {error}") from error
    except Exception as error:
        if (response := getattr(error, "response", None)) is None:
            if type(error).__module__.partition(".")[0] in _LIBRARIES:
                raise Outage(f"the connection failed: {error}") from error
            raise
        if response.status_code in (408, 429) or response.status_code >= 500:
            read_failure(response.status_code, response.text, response.headers)
        said = f"HTTP {response.status_code}: {excerpt(response.text[:4000], 200)}"
        raise (Absent if response.status_code in (404, 405) else Stopped)(said) from error


class _OpenAI:
    def __init__(self, provider: OpenAI) -> None:
        import openai

        # The SDK's own reading of the environment would not keep to our rules on who gets a key.
        unset: dict[str, Any] = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
        self._gone = openai.NotFoundError
        self._client = openai.AsyncOpenAI(
            base_url=provider.address,
            api_key=provider.api_key or "EMPTY",
            default_headers=unset | provider.sent_headers,
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(
                trust_env=not is_loopback(provider.address), follow_redirects=False
            ),
        )

    async def create(self, batch: Batch, route: str, bodies: Mapping[str, Body]) -> str:
        rows = ({"custom_id": key, "method": "POST", "url": route, "body": b} for key, b in bodies.items())
        content = b"".join(dump_json(row) + b"\n" for row in rows)
        file = await self._client.files.create(file=(f"{batch.name}.jsonl", content), purpose="batch")
        created = await self._client.batches.create(
            input_file_id=file.id,
            endpoint=cast(Any, route),
            completion_window="24h",
            metadata={"medcta": batch.name},
        )
        return created.id

    async def find(self, batch: Batch, known: Collection[str | None]) -> str | None:
        async for other in self._client.batches.list(limit=100):  # the newest comes first
            if (other.metadata or {}).get("medcta") == batch.name:
                return other.id
            if other.created_at < batch.begun - _CLOCK_ERROR:
                break
        await self.delete(batch)  # its file may have arrived
        return None

    async def ending(self, batch: Batch) -> str | None:
        found = await self._client.batches.retrieve(str(batch.id))
        if found.status == "failed":
            errors = (found.errors and found.errors.data) or []
            said = excerpt("; ".join(f"{error.code}: {error.message}" for error in errors[:3]), 300)
            raise (QueueFull if any(e.code == "token_limit_exceeded" for e in errors) else Stopped)(said)
        return found.status if found.status in ("completed", "expired", "cancelled") else None

    async def results(self, batch: Batch) -> AsyncIterator[tuple[str, int, Any]]:
        found = await self._client.batches.retrieve(str(batch.id))
        for file in filter(None, (found.output_file_id, found.error_file_id)):
            for line in filter(bytes.strip, (await self._client.files.content(file)).content.split(b"\n")):
                row = json.loads(line)
                if response := row.get("response"):
                    yield row["custom_id"], response["status_code"], response["body"]
                elif row["error"].get("code") not in ("batch_expired", "batch_cancelled"):
                    yield row["custom_id"], status_inside(row["error"]), {"error": row["error"]}

    async def delete(self, batch: Batch) -> None:
        if batch.id:
            found = await self._client.batches.retrieve(batch.id)
            files = [found.input_file_id, found.output_file_id, found.error_file_id]
        else:
            listed = self._client.files.list(purpose="batch")
            files = [file.id async for file in listed if file.filename == f"{batch.name}.jsonl"]
        for file in filter(None, files):
            with contextlib.suppress(self._gone):
                await self._client.files.delete(file)

    async def close(self) -> None:
        await self._client.close()


class _Anthropic:
    def __init__(self, provider: Anthropic) -> None:
        import anthropic

        self._batches, self._gone = provider.connect().messages.batches, anthropic.NotFoundError

    async def create(self, batch: Batch, route: str, bodies: Mapping[str, Body]) -> str:
        requests: Any = [{"custom_id": key, "params": body} for key, body in bodies.items()]
        # By `extra_body` they go as they are. The SDK's typed field would take seconds to copy them.
        return (await self._batches.create(requests=[], extra_body={"requests": requests})).id

    async def find(self, batch: Batch, known: Collection[str | None]) -> str | None:
        """A batch has no name here, so this goes by its time and size. Its results show if it is another."""
        alike = []
        async for other in self._batches.list(limit=100):
            if (later := other.created_at.timestamp() - batch.begun) < -_CLOCK_ERROR:
                break
            if other.id not in known and sum(other.request_counts.model_dump().values()) == len(batch.keys):
                alike.append((abs(later), other.id))
        batch.is_guess = bool(alike)
        return min(alike)[1] if alike else None

    async def ending(self, batch: Batch) -> str | None:
        found = await self._batches.retrieve(str(batch.id))
        how = (
            "cancelled"
            if found.request_counts.canceled
            else "expired"
            if found.request_counts.expired
            else ""
        )
        return how or "completed" if found.processing_status == "ended" else None

    async def results(self, batch: Batch) -> AsyncIterator[tuple[str, int, Any]]:
        async for row in await self._batches.results(str(batch.id)):
            result: Any = row.result.to_dict(mode="json", warnings=False)
            if result["type"] == "succeeded":
                yield row.custom_id, 200, result["message"]
            elif result["type"] == "errored":
                yield row.custom_id, status_inside(result["error"].get("error")), result["error"]

    async def delete(self, batch: Batch) -> None:
        with contextlib.suppress(self._gone):
            if batch.id:
                await self._batches.delete(batch.id)

    async def close(self) -> None:
        """The provider closes its own client."""
