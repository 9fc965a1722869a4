"""Running a command so that neither it nor its children outlive us, even if we get SIGKILL.

`watched` puts this file in front of the command, as a small process of its own. It must import only the
standard library, so that it starts in milliseconds.
"""

import os
import signal
import sys
import time

_SET_CHILD_SUBREAPER = 36  # Linux then hands us the command's orphans, even those that left its group


def watched(command: str, grace: float = 0) -> list[str]:
    """The arguments to start for a shell command. Start them from this process, in a new session.

    The command and its descendants are ended when it exits, when this process ends, and when the
    watchdog gets SIGTERM. They get SIGTERM, and SIGKILL `grace` seconds later. The exit status is the
    command's, or 128 plus the signal that ended it.
    """
    return [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(grace), command]


def _watch(parent: int, grace: float, command: str) -> int:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    endings = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
    awaited = {signal.SIGCHLD, signal.SIGALRM, *endings}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", command],
        os.environ,
        setpgroup=0,
        setsigmask=(),
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, *endings),
    )
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    try:
        while os.getppid() == parent:
            ended, status = os.waitpid(-1, os.WNOHANG)
            if ended == child:
                code = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code
            if not ended and (received := signal.sigwait(awaited)) in endings:
                return 128 + received
        return 128 + signal.SIGHUP
    finally:
        _end_descendants(child, time.monotonic() + grace)


def _end_descendants(group: int, deadline: float) -> None:
    _kill(-group, signal.SIGTERM)
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in (-group, *_children()) if time.monotonic() >= deadline else ():
                    _kill(pid)
                signal.sigwait({signal.SIGCHLD, signal.SIGALRM})
    except ChildProcessError:  # no child is left, but outside Linux the group's orphans were never ours
        _kill(-group)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as file:  # noqa: PTH123
                if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):  # it has just ended
            continue
    return found


def _kill(pid: int, how: int = signal.SIGKILL) -> None:
    try:
        os.kill(pid, how)
    except OSError:
        return


if __name__ == "__main__":
    sys.exit(_watch(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3]))
