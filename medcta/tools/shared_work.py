"""Slow work on a file, such as decoding an image: done once for all callers, on a few threads."""

import asyncio
import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Generic, TypeVar

from medcta.files import accessing

T = TypeVar("T")

# Two for the whole process, since decoding one large image takes hundreds of megabytes.
_WORKERS = ThreadPoolExecutor(2, thread_name_prefix="medcta-images")


class OncePerFile(Generic[T]):
    """An async `work(path)` that remembers its results. Any thread or event loop may call it.

    The most recently used results are kept, up to `budget` bytes as `weigh` counts them. A file
    that has changed is read again, and a failure is not remembered.
    """

    def __init__(self, work: Callable[[Path], T], weigh: Callable[[T], int], budget: int) -> None:
        self._work, self._weigh, self._budget = work, weigh, budget
        self._lock = threading.Lock()
        self._kept: OrderedDict[Hashable, T] = OrderedDict()
        self._weight = 0
        self._waiting: dict[Hashable, list[Future[T]]] = {}

    async def __call__(self, path: Path) -> T:
        with accessing(path):
            stat = path.stat()
        key = (path.absolute(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        # Each caller has a future of its own, so that cancelling one leaves the others waiting.
        mine: Future[T] = Future()
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
            if key not in self._waiting:
                _WORKERS.submit(self._run, key, path)
            self._waiting.setdefault(key, []).append(mine)
        return await asyncio.wrap_future(mine)

    def _run(self, key: Hashable, path: Path) -> None:
        with self._lock:
            if all(future.cancelled() for future in self._waiting[key]):  # as after Ctrl-C
                del self._waiting[key]
                return
        try:
            result = self._work(path)
        except Exception as error:
            self._answer(key, Future.set_exception, error)
        else:
            self._keep(key, result)
            self._answer(key, Future.set_result, result)

    def _keep(self, key: Hashable, result: T) -> None:
        with self._lock:
            self._kept[key] = result
            self._weight += self._weigh(result)
            while self._weight > self._budget:
                self._weight -= self._weigh(self._kept.popitem(last=False)[1])

    def _answer(self, key: Hashable, settle: Callable[..., None], outcome: T | Exception) -> None:
        with self._lock:
            waiting = self._waiting.pop(key)
        for future in waiting:
            if future.set_running_or_notify_cancel():
                with contextlib.suppress(RuntimeError):  # that caller's loop has closed
                    settle(future, outcome)
