"""Runs tasks on threads and merges their results in order.

The threads are Python's, running compiled code without the GIL, and last only as long as the call.
Numba's own thread pools cannot serve concurrent callers or survive a fork.
"""

import contextvars
import dataclasses
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from fastgm.engine import settings
from fastgm.engine.progress import progress_bar

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_stop: contextvars.ContextVar[np.ndarray] = contextvars.ContextVar("fastgm_stop")
_NEVER = np.zeros(1, np.uint8)


def stop_flag() -> np.ndarray:
    """Becomes non-zero when nobody wants the current task's result any more."""
    return _stop.get(_NEVER)


def run_tasks(
    function: Callable[[Task], Outcome],
    tasks: Iterable[Task],
    merge: Callable[[Task, Outcome], bool | None],
    *,
    label: str,
    total: float,
    amount: Callable[[Task], float] = lambda _: 1,
    task_bytes: int = 0,
) -> None:
    """Call `merge(task, function(task))` for each task, in order, until `merge` returns True.

    Only `function` leaves the calling thread, and any pass that it starts runs on one thread.
    Tasks are drawn just ahead of need. Progress is `amount(task)` out of `total`. `task_bytes` is
    what a running task holds; fewer run at once if the memory budget requires it.
    """
    current = settings.current()
    remaining = iter(tasks)
    first_two = list(itertools.islice(remaining, 2))
    remaining = itertools.chain(first_two, remaining)
    threads = 1
    if len(first_two) > 1 and current.thread_count > 1:
        threads = max(min(current.thread_count, current.memory_budget // 2 // max(task_bytes, 1)), 1)
    if len(first_two) == 1 and task_bytes < 2**20:
        merge(first_two[0], function(first_two[0]))
        return
    with progress_bar(label, total) as advance, _workers(function, threads) as submit:
        running: deque[tuple[Task, Future[Outcome]]] = deque()
        while True:
            running.extend(
                (task, submit(task)) for task in itertools.islice(remaining, 2 * threads - len(running))
            )
            if not running:
                return
            task, future = running.popleft()
            if merge(task, future.result()):
                return
            advance(amount(task))


@contextmanager
def _workers(function: Callable[[Any], Any], threads: int) -> Iterator[Callable[[Any], Future[Any]]]:
    if stop_flag() is not _NEVER:
        yield lambda task: _run_here(function, task)
        return
    stop = np.zeros(1, np.uint8)
    alone = dataclasses.replace(settings.current(), threads=1, progress=False, client=None)

    def enter() -> None:
        _stop.set(stop)
        settings.adopt(alone)

    # Even one worker gets a thread of its own: the caller must stay free to notice Ctrl-C.
    pool = ThreadPoolExecutor(threads, "fastgm", enter)
    try:
        yield lambda task: pool.submit(function, task)
    finally:
        stop[0] = 1
        pool.shutdown(cancel_futures=True)


def _run_here(function: Callable[[Any], Any], task: Any) -> Future[Any]:
    """For a pass inside a task."""
    if stop_flag()[0]:
        raise InterruptedError
    future: Future[Any] = Future()
    future.set_result(function(task))
    return future
