"""Runs tasks on threads, or on a cluster, and merges their results in order.

The threads are Python's, running compiled code without the GIL, and last only as long as the call.
Numba's own thread pools cannot serve concurrent callers or survive a fork.
"""

import contextvars
import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

import numpy as np

from fastgm.engine.tasks import settings
from fastgm.engine.tasks.progress import progress_bar

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

# One to run, and one so that a thread need not wait for the merge.
TASKS_PER_THREAD = 2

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
    It goes to the cluster, if there is one, unless it is a lambda or closure.
    Tasks are drawn just ahead of need. Progress is `amount(task)` out of `total`. `task_bytes` is
    what a running task holds; fewer run at once if the memory budget requires it.
    """
    remaining = iter(tasks)
    first_two = list(itertools.islice(remaining, 2))
    if len(first_two) == 1 and task_bytes < 2**20:
        merge(first_two[0], function(first_two[0]))
        return
    current, several = settings.current(), len(first_two) > 1
    remaining = itertools.chain(iter(first_two), remaining)
    del first_two
    if stop_flag() is not _NEVER:
        outcomes = _on_this_thread(function, remaining)
    elif several and current.client is not None and _cluster().can_travel(function):
        remote = functools.partial(_run_alone, current.for_task(), np.zeros(1, np.uint8), function)
        outcomes = _cluster().on_cluster(current.client, remote, remaining, amount, total)
    else:
        threads = (
            min(current.thread_count, current.memory_budget // 2 // max(task_bytes, 1)) if several else 1
        )
        outcomes = _on_threads(function, remaining, max(threads, 1))
    with progress_bar(label, total) as advance, closing(outcomes):
        for task, outcome in outcomes:
            if merge(task, outcome):
                return
            advance(amount(task))
            del task, outcome


def _cluster() -> Any:
    """Dask is optional, and slow to import."""
    from fastgm.engine.tasks import cluster

    return cluster


def _run_alone(alone: settings.Settings, stop: np.ndarray, function: Callable[[Any], Any], task: Any) -> Any:
    def run() -> Any:
        _stop.set(stop)
        settings.adopt(alone)
        return function(task)

    # A Dask worker's thread is not ours to leave settings on.
    return contextvars.Context().run(run)


def _on_threads(
    function: Callable[[Any], Any], tasks: Iterator[Any], threads: int
) -> Generator[tuple[Any, Any]]:
    stop = np.zeros(1, np.uint8)
    run = functools.partial(_run_alone, settings.current().for_task(), stop, function)
    running: deque[tuple[Any, Future[Any]]] = deque()
    started: list[threading.Thread] = []
    # Even one worker gets a thread of its own: the caller must stay free to notice Ctrl-C.
    pool = ThreadPoolExecutor(threads, "fastgm", lambda: started.append(threading.current_thread()))
    try:
        while True:
            drawn = itertools.islice(tasks, TASKS_PER_THREAD * threads - len(running))
            running.extend((task, pool.submit(run, task)) for task in drawn)
            if not running:
                return
            yield running[0][0], running.popleft()[1].result()
    finally:
        stop[0] = 1
        pool.shutdown(cancel_futures=True)
        # The pool loses track of a thread if Ctrl-C comes while it is starting.
        for thread in started:
            thread.join()


def _on_this_thread(function: Callable[[Any], Any], tasks: Iterator[Any]) -> Generator[tuple[Any, Any]]:
    """For a pass inside a task."""
    for task in tasks:
        if stop_flag()[0]:
            raise InterruptedError
        yield task, function(task)
