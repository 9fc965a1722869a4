"""A user's program as an agent: one process for each episode."""

import asyncio
import codecs
import contextlib
import itertools
import json
import logging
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
from medcta.agents.outside.episode import MAX_ANSWER, OutsideEpisode
from medcta.errors import InputError, Unscored
from medcta.files import anchored
from medcta.hosts import Reaching
from medcta.llms.spec import Concurrency
from medcta.tools.faults import last_error
from medcta.tools.shell import (
    SCRIPT_SUFFIXES,
    Command,
    Names,
    Secrets,
    inherited_variables,
    short_name,
    withheld_variables,
)
from medcta.watchdog import watched

log = logging.getLogger(__name__)

_CANNOT_RUN = (126, 127)  # the shell's statuses for a command that is not executable, or not found
_CANNOT_LOAD = re.compile(
    r"^(ModuleNotFound|Import)Error: |: No module named |: can't open file "
    r"|Cannot find (module|package) '|^\S*sh: (line )?\d+: (cd: |.*not found$)"
)
_NOT_WRITTEN_RIGHT = re.compile(r"^(Syntax|Indentation)Error: .*\s*\Z|\Ausage: ", re.MULTILINE)
_OWN_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP", "SIGPIPE", "SIGALRM")
_KILLED = {128 + number: number.name for number in signal.Signals if number.name not in _OWN_SIGNALS}
_TOKEN = re.compile(r"""(?P<word>(?:[^\s;&|<>()'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+)|[;&|<>()\n]+""")


def _usual_concurrency() -> int:
    """A program mostly waits for the model, but a framework takes seconds of CPU and much memory to start."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(4 * cores, 16)


class Program(OutsideAgent):
    """It reads the task on standard input, and prints its answer. Its standard error is the log."""

    command: Command
    """A line for /bin/sh."""
    source_folder: str = "."
    """Where the files that the command names are. The run saves this in full, to resume from anywhere."""
    folder: str | None = None
    """Where it runs, and finds those files. By default, each episode has an empty folder of its own."""
    keep_env: Names = Field(default_factory=list)
    """Variables to pass on, beside the few harmless ones."""
    concurrency: Concurrency = Field(default_factory=_usual_concurrency)

    may_change: ClassVar[frozenset[str]] = OutsideAgent.may_change | {"source_folder", "folder", "keep_env"}
    advice: ClassVar[str] = (
        ". A program starts in an empty folder with few variables, unless you set its folder or keep_env"
    )

    def model_post_init(self, _: Any) -> None:
        self.source_folder = str(anchored(self.folder or self.source_folder))
        self.folder = self.folder and self.source_folder

    def secrets(self) -> Secrets:
        return Secrets(self.keep_env, self.command, self.source_folder)

    def source_files(self) -> list[Path]:
        """The scripts that the command names. Their text is part of the run's identity."""
        words = self._words()
        modules = [name.replace(".", "/") for flag, name in itertools.pairwise(words) if flag == "-m"]
        words += [f"{module}{ending}" for module in modules for ending in (".py", "/__main__.py")]
        scripts = [word for word in words if word.lower().endswith(SCRIPT_SUFFIXES)]
        programs = [word for word in words[:1] if "/" in word[1:] and not word.startswith("/")]
        paths = (Path(self.source_folder, word) for word in dict.fromkeys(programs + scripts))
        return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113  a word may be too long for Path

    def check(self) -> None:
        """Only a plain command can be checked here. The first episode finds the faults of any other."""
        if not (folder := Path(self.source_folder)).is_dir():
            raise InputError(f"the agent cannot start: its folder {folder} does not exist")
        for name in self._withheld(" ".join(re.findall(r"\$\{?(\w+)", self.command))):
            log.warning("the agent's command uses $%s, which is empty unless keep_env lists it", name)
        if re.search(r"[$`(){};&|<>~*\n]|^\s*(PATH=|exec |exit\b)", self.command):
            return
        program, *rest = self._words() or [""]
        if not shutil.which(folder / program if "/" in program else program):
            raise InputError(f"the agent cannot start: {program!r} was not found, or is not executable")
        script = next((word for word in rest if not re.fullmatch(r"-[^cme]", word)), "")
        interpreted = re.fullmatch(r"python[\d.]*|node|(ba)?sh", Path(program).name)
        if interpreted and script.endswith(SCRIPT_SUFFIXES) and not (folder / script).exists():
            raise InputError(f"the agent cannot start: there is no file {script!r} in {folder}")

    async def work(self, episode: OutsideEpisode) -> str:
        with tempfile.TemporaryDirectory(prefix="medcta-", ignore_cleanup_errors=True) as scratch:
            variables = self._variables(episode)
            variables["MEDCTA_MESSAGES"] = str(messages := Path(scratch, "messages.json"))
            messages.write_text(json.dumps(episode.messages))
            if episode.images:
                variables["MEDCTA_IMAGES"] = os.pathsep.join(_save_images(episode, Path(scratch)))
            (empty := Path(scratch, "work")).mkdir()
            command = self.command if self.folder else _with_full_paths(self.command, self.source_folder)
            status, output = await _run(command, self.folder or str(empty), variables, episode)
        if status == 0 and output.strip():
            return output
        last = last_error(episode.log)
        cannot_load = status in _CANNOT_RUN or _CANNOT_LOAD.search(last)  # a pipe can hide it behind status 0
        withheld = self._withheld(last)
        advice = f". To pass it on: --set dataset.agent.keep_env={withheld[0]}" if withheld else self.advice
        cannot_start = withheld or cannot_load or _NOT_WRITTEN_RIGHT.search(episode.log)
        if cannot_start and not episode.has_acted and status != os.EX_TEMPFAIL:
            raise InputError(
                f"the agent cannot start: `{short_name(self.command)}` ended with: {last}{advice}"
            )
        if status in _KILLED:  # as at a Slurm job's time limit, or when memory runs out
            memory = "; if memory ran out, lower its concurrency" * (status == 128 + signal.SIGKILL)
            raise Unscored(f"the agent's program was stopped by {_KILLED[status]}{memory}")
        if status == os.EX_TEMPFAIL or cannot_load or last.startswith("medcta.errors."):
            raise Unscored(f"the agent's set-up failed, with exit status {status}{last and ': '}{last}")
        error = episode.crash(f"crashed with exit status {status}" if status else "gave no answer", last)
        if withheld or (isinstance(error, Unscored) and "no such file" in last.lower()):
            raise Unscored(f"{error}{advice}")
        raise error

    def _withheld(self, text: str) -> list[str]:
        return withheld_variables(text, [*self.keep_env, "OPENAI_API_KEY", "OPENAI_BASE_URL"])

    def _words(self) -> list[str]:
        return [word for word in shlex.split(self.command) if not re.match(r"\w+=", word)]

    def _variables(self, episode: OutsideEpisode) -> dict[str, str]:
        inherited = inherited_variables(self.keep_env)
        if "-m" in (words := self._words()) or "-c" in words:  # Python would look in the working folder
            inherited["PYTHONPATH"] = os.pathsep.join(filter(None, (".", inherited.get("PYTHONPATH"))))
        for name in inherited.keys() & {"PATH", "PYTHONPATH", "NODE_PATH"}:
            places = inherited[name].split(os.pathsep)
            inherited[name] = os.pathsep.join(str(Path(self.source_folder, place)) for place in places)
        direct = ",".join(
            filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"))
        )
        return inherited | {
            "OPENAI_BASE_URL": f"{episode.url}/v1",
            "OPENAI_API_KEY": episode.key,
            "MEDCTA_MODEL": episode.model,
            "MEDCTA_MCP_URL": f"{episode.url}/mcp",
            **{f"MEDCTA_{name.upper()}_URL": url for name, url in episode.service_urls.items()},
            "no_proxy": direct,
            "NO_PROXY": direct,
        }


def _with_full_paths(command: str, folder: str) -> str:
    """The command, changed so that it finds from anywhere the files and folders of `folder` that it names."""
    before, left_folder = "", False

    def anchor(token: re.Match[str]) -> str:
        nonlocal before, left_folder
        previous, before = before, token[0]
        if left_folder or not token["word"]:
            return token[0]
        left_folder = previous == "cd"  # the paths that follow start from there
        prefix = match[0] if (match := re.match(r"[\w-]+=", token[0])) else ""
        path = "".join(shlex.split(written := token[0].removeprefix(prefix)))
        if not path or path.startswith(("/", "~", "$", "`")):
            return token[0]
        is_path = left_folder or previous.endswith(">") or prefix.endswith("PATH=")
        is_program = previous in ("", "exec", "-m") or previous[-1] in ";&|(\n"
        # A plain word such as `run` may be a subcommand, so a folder needs a slash.
        exists = os.path.exists if "/" in path else os.path.isfile
        if is_path or (("/" in path or prefix or not is_program) and exists(Path(folder, path))):
            return f"{prefix}{shlex.quote(folder)}/{written}"
        return token[0]

    return _TOKEN.sub(anchor, command)


def _save_images(episode: OutsideEpisode, folder: Path) -> list[str]:
    paths = []
    for number, image in enumerate(episode.images, 1):
        path = folder / f"image{number}{mimetypes.guess_extension(image.media_type) or ''}"
        path.write_bytes(image.data)
        paths.append(str(path))
    return paths


class _Output(asyncio.SubprocessProtocol):
    def __init__(self, episode: OutsideEpisode) -> None:
        self.answer = bytearray()
        self.closed = asyncio.Event()
        self._episode = episode
        self._log = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._episode.write_log(self._log.decode(data))
        elif len(self.answer) + len(data) > MAX_ANSWER:
            self._episode.fail(f"the agent printed more than {MAX_ANSWER:,} bytes")
        else:
            self.answer += data

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def _run(
    command: str, folder: str, variables: dict[str, str], episode: OutsideEpisode
) -> tuple[int, str]:
    """The exit status and the output. No process is left when it returns, or when it is cancelled."""
    with tempfile.TemporaryFile() as task:
        task.write(episode.text.encode())
        task.seek(0)
        try:
            with Reaching("the outside agent"):
                process, output = await asyncio.get_running_loop().subprocess_exec(
                    lambda: _Output(episode),
                    *watched(command),
                    stdin=task,
                    cwd=folder,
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
