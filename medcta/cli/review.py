"""`medcta review`."""

import argparse
import contextlib
import socket
from typing import TYPE_CHECKING

from medcta.cli.arguments import Commands, add_result_flags, positive
from medcta.errors import InputError

if TYPE_CHECKING:
    from medcta.review.server import Review
    from medcta.store.ratings import Answer
    from medcta.store.run import ScoredRun

_MAX_NAME = 60


def add_command(commands: Commands) -> None:
    parser = commands.add_parser("review", help="serve a page on which a person rates a run's answers blind")
    parser.set_defaults(handler=_review)
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder, or a work folder for its newest run")
    add("--rater", required=True, metavar="NAME", help="who rates; the same name goes on where they stopped")
    add(
        "--sample",
        type=positive,
        metavar="N",
        help="N answers at random; by default, those drawn before, or all",
    )
    add(
        "--worst",
        type=positive,
        metavar="N",
        help="N answers: those that did harm, and then the lowest scores",
    )
    add("--disputed", action="store_true", help="the answers on which the other raters are evenly split")
    add_result_flags(parser)
    add("--port", type=positive, default=0, metavar="N", help="on 127.0.0.1; by default, a free one")


def _review(arguments: argparse.Namespace) -> int:
    import asyncio

    import medcta
    from medcta.logs import printable
    from medcta.report import summary_text
    from medcta.report.runs import open_run
    from medcta.review.server import Review

    rater = " ".join(arguments.rater.split())
    if not (0 < len(rater) <= _MAX_NAME and rater.isprintable()):
        raise InputError(f"--rater: give a name of 1 to {_MAX_NAME} printable characters")
    if arguments.disputed and (arguments.sample or arguments.worst):
        raise InputError("--disputed draws nothing, so leave out --sample and --worst")
    try:
        listener = socket.create_server(("127.0.0.1", arguments.port))
    except (OSError, OverflowError) as error:
        raise InputError(f"--port {arguments.port}: {error}") from error
    with listener:
        folder = open_run(arguments.run)
        if not (answers := _answers(folder.load(), rater, arguments)):
            print("The other raters are evenly split on no answer, so there is nothing to settle.")
            return 0
        with contextlib.closing(Review(folder.path, rater, answers)) as review:
            print(f"{rater} has {len(answers)} answers to rate, and has done {len(review.rated())}.")
            with contextlib.suppress(KeyboardInterrupt):
                asyncio.run(_serve(review, listener))
            print(f"\n{rater} has done {len(review.rated())} of {len(answers)}. Every rating is stored.\n")
    try:
        print(printable(medcta.run(folder.path, mode="viz").text))
    except InputError as error:
        print(printable(summary_text(open_run(folder.path).load())))
        print(f"The report is not written again: {error}. Later: medcta run {folder.path} --mode viz")
    return 0


def _answers(run: "ScoredRun", rater: str, arguments: argparse.Namespace) -> list["Answer"]:
    from medcta.review import draws
    from medcta.store.ratings import Ratings

    answers = draws.answers_to_rate(run, arguments.model, arguments.dataset)
    ratings, earlier = Ratings(run.path).read()
    if arguments.disputed:
        return draws.disputed(answers, ratings, rater)
    again = [] if arguments.sample or arguments.worst else draws.drawn_before(answers, earlier)
    return again or draws.draw(run, answers, arguments.sample, arguments.worst)


async def _serve(review: "Review", listener: socket.socket) -> None:
    import asyncio

    from aiohttp import web

    runner = web.AppRunner(review.application(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/{review.secret}/"
        print(f"Open this link, and give it to nobody else:\n  {link}\nTo stop, press Ctrl-C.", flush=True)
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
