"""The server behind one rater's page. It listens on loopback, and answers only under a secret path."""

import dataclasses
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field, StrictBool, ValidationError

from medcta.errors import StoreError
from medcta.parallel import in_thread
from medcta.review.showing import as_png, shown
from medcta.store.ratings import ACCEPTED, Answer, Rating, Ratings

_ASSETS = {"": "text/html", "review.js": "text/javascript", "review.css": "text/css"}
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
"""With any port, so that the page works through an SSH tunnel."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _Marked(BaseModel):
    """A rating as the page has it."""

    marks: list[StrictBool]
    """Whether the answer is right, if that is asked, and whether each criterion is met. A skip has none."""
    harm: StrictBool
    note: str = Field(max_length=5000)


class Review:
    """One rater's answers. Of the run's ratings, the page gets only that rater's own."""

    def __init__(self, run: Path, rater: str, answers: Sequence[Answer]) -> None:
        self.secret, self._run, self._rater = secrets.token_urlsafe(24), run, rater
        self._answers, self._store = {answer.id: answer for answer in answers}, Ratings(run)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/{secret}/queue", self._queue)
        app.router.add_get("/{secret}/answers/{id}", self._show)
        app.router.add_post("/{secret}/answers/{id}", self._rate)
        app.router.add_get(r"/{secret}/answers/{id}/{number:\d{1,4}}", self._image)
        app.router.add_get("/{secret}/{name:|review.js|review.css}", self._asset)
        return app

    def rated(self) -> dict[str, Rating]:
        """The rater's own ratings of these answers, as they are on the disk."""
        found = ((name, each.get(self._rater.casefold())) for name, each in self._store.read()[0].items())
        return {name: rating for name, rating in found if rating and name in self._answers}

    def close(self) -> None:
        self._store.close()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Another site can reach loopback through the rater's browser, by a form or by a name of its own."""
        host, secret = request.headers.get("Host", ""), request.raw_path.partition("/")[2].partition("/")[0]
        is_ours = _LOOPBACK.fullmatch(host) and request.headers.get("Origin") in (None, f"http://{host}")
        try:
            if not (is_ours and secret.isascii() and secrets.compare_digest(secret, self.secret)):
                raise web.HTTPForbidden(
                    text="Open the link that medcta review printed. Each start has a new one."
                )
            if request.path == f"/{secret}":
                raise web.HTTPFound(f"/{secret}/")
            response = await handler(request)
        except web.HTTPException as refusal:
            refusal.headers.update(_HEADERS)
            raise
        response.headers.update(_HEADERS)
        return response

    async def _asset(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        body = (Path(__file__).parent / "assets" / (name or "review.html")).read_bytes()
        return web.Response(body=body, content_type=_ASSETS[name], charset="utf-8")

    async def _queue(self, _: web.Request) -> web.Response:
        own = {name: self._as_marked(rating) for name, rating in self.rated().items()}
        queue = [{"id": name, "stored": own.get(name)} for name in self._answers]
        return web.json_response({"rater": self._rater, "queue": queue})

    async def _show(self, request: web.Request) -> web.Response:
        return web.json_response(dataclasses.asdict(shown(self._answer(request))))

    async def _image(self, request: web.Request) -> web.Response:
        images, number = self._answer(request).view.images, int(request.match_info["number"])
        if number >= len(images) or not (png := await in_thread(lambda: as_png(self._run, images[number]))):
            raise web.HTTPNotFound()
        return web.Response(body=png, content_type="image/png")

    async def _rate(self, request: web.Request) -> web.Response:
        answer = self._answer(request)
        try:
            given = _Marked.model_validate_json(await request.read())
        except ValidationError:
            raise web.HTTPBadRequest(text="This is not a rating, or its note is too long.") from None
        if len(given.marks) not in (0, answer.needs_value + len(answer.rubric)):
            raise web.HTTPBadRequest(text="A rating needs a mark for each thing that is asked.")
        rating = Rating(
            answer=answer.id,
            rater=self._rater,
            value=float(given.marks[0]) if given.marks and answer.needs_value else None,
            criteria=tuple(given.marks[answer.needs_value :]),
            harm=given.harm if given.marks or given.harm else None,
            note=given.note,
        )
        try:
            self._store.add([rating])
        except StoreError as error:
            raise web.HTTPInsufficientStorage(text=f"medcta {error}.") from error
        return web.json_response(self._as_marked(rating))

    def _answer(self, request: web.Request) -> Answer:
        if (answer := self._answers.get(request.match_info["id"])) is None:
            raise web.HTTPNotFound(text="This answer is not among yours.")
        return answer

    def _as_marked(self, rating: Rating) -> dict[str, Any]:
        whole = [] if rating.value is None or not self._answers[rating.answer].needs_value else [rating.value]
        marks = [grade >= ACCEPTED for grade in (*whole, *rating.criteria)]
        return {"marks": marks, "harm": bool(rating.harm), "note": rating.note}
