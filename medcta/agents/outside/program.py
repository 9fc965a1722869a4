"""A user's program as an agent: one process for each episode."""

import asyncio
import codecs
import contextlib
import itertools
import mimetypes
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from medcta.agents.outside.agent import OutsideAgent
from medcta.agents.outside.session import MAX_ANSWER, Failure, Session
from medcta.errors import InputError, Unscored
from medcta.llms.spec import Concurrency
from medcta.settings import excerpt, scrub
from medcta.tools.shell import Command, Names, inherited_variables
from medcta.watchdog import watched

_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".ts", ".sh", ".rb", ".r", ".jl", ".pl", ".jar")
_CANNOT_RUN = (126, 127)  # the shell's statuses for a command that is not executable, or not found
_CANNOT_LOAD = re.compile(  # Python says so on its last line, and Node above a stack
    r"(^(ModuleNotFound|Import|Syntax|Indentation)Error: |: No module named |: can't open file ).*\s*\Z"
    r"|Cannot find (module|package) '|^\S*sh: (line )?\d+: (cd: |.*not found$)|\Ausage: ",
    re.MULTILINE,
)
_TOLD_TO_STOP = {128 + number: number.name for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)}


def _usual_concurrency() -> int:
    """A program mostly waits for the model, but a framework takes seconds of CPU and much memory to start."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(4 * cores, 16)


class Program(OutsideAgent):
    """It reads the task on standard input, and prints its answer. Its standard error is the log."""

    command: Command
    """A line for /bin/sh."""
    folder: str = "."
    """Where it runs. The run saves this in full, so that it can be resumed from another folder."""
    keep_env: Names = Field(default_factory=list)
    """Variables to pass on although their names look like those of keys."""
    concurrency: Concurrency = Field(default_factory=_usual_concurrency)

    may_change: ClassVar[frozenset[str]] = OutsideAgent.may_change | {"folder", "keep_env"}

    def model_post_init(self, _: Any) -> None:
        self.folder = str(Path(self.folder).expanduser().absolute())

    def source_files(self) -> list[Path]:
        """The scripts that the command names. Their text is part of the run's identity."""
        words = self._words()
        modules = [name.replace(".", "/") for flag, name in itertools.pairwise(words) if flag == "-m"]
        words += [f"{module}{ending}" for module in modules for ending in (".py", "/__main__.py")]
        scripts = [word for word in words if word.lower().endswith(_SCRIPT_SUFFIXES)]
        programs = [word for word in words[:1] if "/" in word[1:] and not word.startswith("/")]
        paths = (Path(self.folder, word) for word in dict.fromkeys(programs + scripts))
        return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113  a word may be too long for Path

    def check(self) -> None:
        """Only a plain command can be checked here. The first episode finds the faults of any other."""
        if not Path(self.folder).is_dir():
            raise InputError(f"the agent cannot start: its folder {self.folder} does not exist")
        if re.search(r"[$`(){};&|<>~*\n]|^\s*(PATH=|exec |exit\b)", self.command):
            return
        program, *rest = self._words() or [""]
        if not shutil.which(Path(self.folder, program) if "/" in program else program):
            raise InputError(f"the agent cannot start: {program!r} was not found, or is not executable")
        script = next((word for word in rest if not re.fullmatch(r"-[^cme]", word)), "")
        interpreted = re.fullmatch(r"python[\d.]*|node|(ba)?sh", Path(program).name)
        if interpreted and script.endswith(_SCRIPT_SUFFIXES) and not Path(self.folder, script).exists():
            raise InputError(f"the agent cannot start: there is no file {script!r} in {self.folder}")

    async def work(self, session: Session) -> str:
        with contextlib.ExitStack() as stack:
            variables = self._variables(session)
            if session.images:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="medcta-")))
                variables["MEDCTA_IMAGES"] = os.pathsep.join(_save_images(session, folder))
            status, output = await _run(self, variables, session)
        last = excerpt(session.log.strip().rpartition("\n")[2], 300)
        answered = status == 0 and output.strip()  # a pipe can hide a failure behind status 0
        if not (answered or session.calls or session.actions):
            if status in _CANNOT_RUN or _CANNOT_LOAD.search(session.log):
                raise InputError(f"the agent cannot start: `{scrub(self.command)}` ended with: {last}")
            if withheld := sorted(set(re.findall(r"\w+", last)) & os.environ.keys() - variables.keys()):
                raise InputError(
                    f"the agent cannot start: it ended with: {last}. A program is given no keys, unless you "
                    f"list them, as in --set dataset.agent.keep_env={withheld[0]}"
                )
        if status == 0:
            return output
        if status in _TOLD_TO_STOP:  # as at a Slurm job's time limit
            raise Unscored(f"the agent's program was stopped by {_TOLD_TO_STOP[status]}")
        if status == 128 + signal.SIGKILL:
            raise Failure(
                "the agent was killed; if memory ran out, lower its concurrency and start a new run"
            )
        raise Failure(f"the agent crashed with exit status {status}{last and ': '}{last}")

    def _words(self) -> list[str]:
        return [word for word in shlex.split(self.command) if not re.match(r"\w+=", word)]

    def _variables(self, session: Session) -> dict[str, str]:
        inherited = inherited_variables(self.keep_env)
        for name in ("OPENAI_API_BASE", "MEDCTA_FHIR_URL", "MEDCTA_IMAGES"):  # not this episode's
            inherited.pop(name, None)
        direct = ",".join(
            filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"))
        )
        return inherited | {
            "OPENAI_BASE_URL": f"{session.url}/v1",
            "OPENAI_API_KEY": session.key,
            "MEDCTA_MODEL": session.model,
            "MEDCTA_MCP_URL": f"{session.url}/mcp",
            **{f"MEDCTA_{name.upper()}_URL": url for name, url in session.service_urls.items()},
            "no_proxy": direct,
            "NO_PROXY": direct,
        }


def _save_images(session: Session, folder: Path) -> list[str]:
    paths = []
    for number, image in enumerate(session.images, 1):
        path = folder / f"image{number}{mimetypes.guess_extension(image.media_type) or ''}"
        path.write_bytes(image.data)
        paths.append(str(path))
    return paths


class _Output(asyncio.SubprocessProtocol):
    def __init__(self, session: Session) -> None:
        self.answer = bytearray()
        self.closed = asyncio.Event()
        self._session = session
        self._log = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._session.write_log(self._log.decode(data))
        elif len(self.answer) + len(data) > MAX_ANSWER:
            self._session.fail(f"the agent printed more than {MAX_ANSWER:,} bytes")
        else:
            self.answer += data

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def _run(program: Program, variables: dict[str, str], session: Session) -> tuple[int, str]:
    """The exit status and the output. No process is left when it returns, or when it is cancelled."""
    with tempfile.TemporaryFile() as task:
        task.write(session.text.encode())
        task.seek(0)
        try:
            process, output = await asyncio.get_running_loop().subprocess_exec(
                lambda: _Output(session),
                *watched(program.command),
                stdin=task,
                cwd=program.folder,
                env=variables,
                start_new_session=True,
            )
        except OSError as error:
            raise Unscored(f"the system could not start the agent's program: {error.strerror}") from error
    try:
        await output.closed.wait()
    finally:
        if process.get_returncode() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.get_pid(), signal.SIGTERM)  # the watchdog then kills the rest
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(output.closed.wait(), 10)
        process.close()
    status = process.get_returncode() or 0
    return status if status >= 0 else 128 - status, output.answer.decode(errors="replace")
