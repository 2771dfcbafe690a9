"""Runs tasks on threads, or on a cluster, and merges their results in order."""

import contextvars
import dataclasses
import functools
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import numpy as np

from fastgm.data.work import hold
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.pool import POLL_SECONDS, Call, Pool
from fastgm.engine.tasks.progress import progress_bar

# One to run, and one so that a thread need not wait for the merge.
TASKS_PER_THREAD = 2
# The merging thread wakes this often for a queue of tasks. Each time, it takes the GIL from their threads.
WAKINGS_PER_QUEUE = 8
# A pass of this few tasks goes ahead of longer ones. A job with many such passes would wait at each.
MOST_URGENT_TASKS = 32
# Short tasks are strung together only while this many threads still get some.
FEW_THREADS = 16
# With less than this, a job would lose more by packing blocks again than it gains by running beside others.
LEAST_JOB_MEMORY = 128 * settings.MEGABYTE
# Below this, jobs are mostly Python, and on threads they would only hand the GIL back and forth.
LEAST_JOB_WORK = 1e8

_NEVER = np.zeros(1, np.uint8)
_stop: contextvars.ContextVar[np.ndarray] = contextvars.ContextVar("fastgm_stop")
_pool: contextvars.ContextVar[Pool] = contextvars.ContextVar("fastgm_pool")
# The stop flags of the `together` calls that this code runs under.
_job_stops: contextvars.ContextVar[tuple[np.ndarray, ...]] = contextvars.ContextVar("fastgm_jobs", default=())


class Abandoned(BaseException):
    """Ends a job or task whose result nobody wants any more."""


def stop_flag() -> np.ndarray:
    """Becomes non-zero when nobody wants the current task's result any more."""
    return _stop.get(_NEVER)


def run_tasks[Task, Outcome](
    function: Callable[[Task], Outcome],
    tasks: Iterable[Task],
    merge: Callable[[Task, Outcome], bool | None],
    *,
    label: str,
    total: float,
    amount: Callable[[Task], float] = lambda _: 1,
    task_bytes: int = 0,
    uses_blas: bool = True,
) -> None:
    """Call `merge(task, function(task))` for each task, in order, until `merge` returns True.

    Only `function` leaves the calling thread, and any pass that it starts runs on one thread.
    It goes to the cluster, if there is one, unless it is a lambda or closure.
    Tasks are drawn just ahead of need. Progress is `amount(task)` out of `total`. `task_bytes` is
    what a running task holds; fewer run at once if the memory budget requires it.
    BLAS has one thread a call meanwhile, unless `uses_blas` is false, which leaves it alone.
    """
    with serial_blas() if uses_blas else nullcontext():
        remaining = iter(tasks)
        first_two = list(itertools.islice(remaining, 2))
        if len(first_two) == 1 and task_bytes < 2**20:
            merge(first_two[0], function(first_two[0]))
            return
        current, several = settings.current(), len(first_two) > 1
        remaining = itertools.chain(iter(first_two), remaining)
        is_short = not first_two or total <= MOST_URGENT_TASKS * amount(first_two[0])
        del first_two
        alone = functools.partial(_run_alone, function, current.for_task(), uses_blas)
        if stop_flag() is not _NEVER:
            outcomes = _on_this_thread(function, remaining)
        elif several and current.client is not None and _cluster().can_travel(function):
            remote = functools.partial(alone, np.zeros(1, np.uint8))
            outcomes = _cluster().on_cluster(current.client, remote, remaining, amount, total)
        else:
            outcomes = _on_threads(alone, remaining, task_bytes, is_short)
        with progress_bar(label, total) as advance, closing(outcomes):
            for task, outcome in outcomes:
                if merge(task, outcome):
                    return
                advance(amount(task))
                del task, outcome


def mapped[Task, Outcome](
    function: Callable[[Task], Outcome], tasks: Sequence[Task], *, most_in_a_row: int = 1, **options: Any
) -> list[Outcome]:
    """`run_tasks`, with its options, and with the outcomes as a list.

    most_in_a_row: for tasks so short that handing them out one by one would hold up many threads.
    """
    current, found = settings.current(), list[Outcome]()
    share = len(tasks) // min(current.thread_count, FEW_THREADS)
    size = 1 if current.client else max(min(most_in_a_row, share), 1)
    runs = [tasks[start : start + size] for start in range(0, len(tasks), size)]
    each = functools.partial(_each, function)
    run_tasks(each, runs, lambda _, outcomes: found.extend(outcomes), total=len(tasks), amount=len, **options)
    return found


def in_blocks[Outcome](
    function: Callable[[slice], Outcome], count: int, size: int, **options: Any
) -> list[Outcome]:
    """`mapped` over the slices of `size` that cover `count` items."""
    spans = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    return mapped(function, spans, **options)


def together(*jobs: Callable[[], Any], work: float = math.inf) -> list[Any]:
    """Call independent functions at once, and return their results in order.

    Their passes queue on one pool, so the last tasks and serial stretches of one overlap the tasks of
    the others. They share the threads and the memory budget, and take turns where either is short, in
    the order given; so put the longest first. A job may call `together` itself. The first error stops
    the other jobs, and is raised. `work` is a rough count of their multiply-adds, if that may be small.
    """
    current = settings.current()
    wanted = min(len(jobs), current.memory_budget // LEAST_JOB_MEMORY)
    if wanted < 2 or work < LEAST_JOB_WORK or current.client is not None or stop_flag() is not _NEVER:
        return [job() for job in jobs]
    results: list[Any] = [None] * len(jobs)
    pending, stop = deque(enumerate(jobs)), np.zeros(1, np.uint8)

    def take_turns(memory: int) -> None:
        settings.adopt(dataclasses.replace(current, memory=memory))
        hold.set(holding)
        _job_stops.set((*_job_stops.get(), stop))
        try:
            for place, job in _drain(pending):
                _check_wanted()
                results[place] = job()
        except BaseException:
            stop[0] = 1
            raise
        finally:
            hand_back(1)

    def hand_back(most: int) -> None:
        # As each ends, so that a job that is still running can start jobs of its own.
        for _ in itertools.islice(_drain(borrowed), most):
            pool.end_job()

    with one_pool() as pool:
        started, count = [], pool.more_jobs(wanted)
        borrowed = deque(range(count - 1))
        try:
            with pool.idle():
                for _ in range(count if count > 1 else 0):
                    share = current.memory_budget // count
                    call = Call(functools.partial(contextvars.copy_context().run, take_turns, share), stop)
                    started += [call] * pool.start_job(call)
                for call in started:
                    _wait(pool, call)
        finally:
            _abandon(stop, started)
            hand_back(count)
        for call in sorted(started, key=lambda call: isinstance(call.error, Abandoned)):
            call.result()
        # Where no thread was to be had.
        for place, job in pending:
            results[place] = job()
    return results


@contextmanager
def one_pool() -> Iterator[Pool]:
    """The passes inside this block or decorated function share their threads, which end with it."""
    current, outer = settings.current(), _pool.get(None)
    if outer and outer.cores == current.thread_count:
        yield outer
        return
    # The other half of the budget is for blocks that are kept between tasks.
    with closing(Pool(current.thread_count, current.memory_budget // 2)) as pool:
        token = _pool.set(pool)
        try:
            yield pool
        finally:
            _pool.reset(token)


@contextmanager
def holding(lock: threading.Lock | threading.RLock) -> Iterator[None]:
    """`with lock`, for work that jobs share: a job that has to wait lends its core to the one at work."""
    if not lock.acquire(blocking=False):
        pool = _pool.get(None)
        with pool.idle() if pool else nullcontext():
            while not lock.acquire(timeout=POLL_SECONDS):
                _check_wanted()
    try:
        yield
    finally:
        lock.release()


def once[Outcome](job: Callable[[], Outcome]) -> Callable[[], Outcome]:
    """For a result that several jobs need: the first to ask computes it, and the others wait."""
    lock, results = threading.Lock(), list[Outcome]()

    def result() -> Outcome:
        with holding(lock):
            if not results:
                results.append(job())
        return results[0]

    return result


def _cluster() -> Any:
    """Dask is optional, and slow to import."""
    from fastgm.engine.tasks import cluster

    return cluster


def _each[Task, Outcome](function: Callable[[Task], Outcome], tasks: Sequence[Task]) -> list[Outcome]:
    return [function(task) for task in tasks]


def _run_alone(
    function: Callable[[Any], Any], alone: settings.Settings, uses_blas: bool, stop: np.ndarray, task: Any
) -> Any:
    def run() -> Any:
        _stop.set(stop)
        settings.adopt(alone)
        if not uses_blas:
            return function(task)
        # Again, for a Dask worker, and for libraries that have a limit for each thread.
        with serial_blas():
            return function(task)

    # A Dask worker's thread is not ours to leave settings on.
    return contextvars.Context().run(run)


def _on_threads(
    function: Callable[[np.ndarray, Any], Any], tasks: Iterator[Any], task_bytes: int, is_urgent: bool
) -> Generator[tuple[Any, Any]]:
    stop = np.zeros(1, np.uint8)
    queued: deque[tuple[Any, Call]] = deque()
    # Even one worker gets a thread of its own: the caller must stay free to notice Ctrl-C.
    with one_pool() as pool, pool.idle(passes=1):
        try:
            while True:
                for task in itertools.islice(tasks, max(tasks_in_flight(pool, task_bytes) - len(queued), 0)):
                    queued.append(
                        (task, Call(functools.partial(function, stop, task), stop, task_bytes, is_urgent))
                    )
                    pool.submit(queued[-1][1])
                    del task
                if not queued:
                    return
                batch = max(len(queued) // WAKINGS_PER_QUEUE, 1)
                _wait(pool, queued[batch - 1][1])
                for _ in range(batch):
                    _wait(pool, queued[0][1])
                    yield queued[0][0], queued.popleft()[1].result()
        finally:
            _abandon(stop, [call for _, call in queued])


def tasks_in_flight(pool: Pool, task_bytes: int) -> int:
    """How far ahead of its merge a pass may draw. Passes that run together share the allowance.

    Each still has enough to keep every thread busy, since the others may end at any time.
    """
    threads = min(pool.cores, pool.memory // max(task_bytes, 1))
    return max(math.ceil(TASKS_PER_THREAD * threads / max(pool.passes, 1)), threads, TASKS_PER_THREAD)


def _on_this_thread(function: Callable[[Any], Any], tasks: Iterator[Any]) -> Generator[tuple[Any, Any]]:
    """For a pass inside a task."""
    for task in tasks:
        if stop_flag()[0]:
            raise InterruptedError
        yield task, function(task)


def _drain(items: deque[Any]) -> Iterator[Any]:
    """Safe where several threads take from the same items."""
    while True:
        try:
            yield items.popleft()
        except IndexError:
            return


def _check_wanted() -> None:
    for stop in _job_stops.get():
        if stop[0]:
            raise Abandoned


def _wait(pool: Pool, call: Call) -> None:
    _check_wanted()
    while not pool.wait(call):
        _check_wanted()


def _abandon(stop: np.ndarray, calls: list[Call]) -> None:
    """Calls that have not started never will. The others are waited for, as they may write to totals."""
    stop[0] = 1
    for call in calls:
        while call.started and not call.wait():
            pass
