"""The threads that all the passes of one call share.

They are Python's, run compiled code without the GIL, and last only as long as the call. Numba's own
pools cannot serve concurrent callers or survive a fork. Only locks and queues that are written in C
are used, because Ctrl-C can leave a `Condition`, and so a `Future`, locked for good.
"""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

POLL_SECONDS = 0.05


class Call:
    """A function to be called once on another thread, unless `stop[0]` is set first."""

    def __init__(
        self, function: Callable[[], Any], stop: Any, size: int = 0, is_urgent: bool = False
    ) -> None:
        self.function: Any = function
        self.stop = stop
        # Bytes that it holds while it runs.
        self.size, self.is_urgent = size, is_urgent
        self.started = self.finished = False
        self.value: Any = None
        self.error: BaseException | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        self.started = True
        try:
            if not self.stop[0]:
                self.value = self.function()
        except BaseException as error:
            self.error = error
        self.function, self.finished = None, True
        self._unfinished.release()

    def wait(self) -> bool:
        """Whether it has finished, after a short wait at most."""
        return self.finished or self._unfinished.acquire(timeout=POLL_SECONDS)

    def result(self) -> Any:
        value, self.value = self.value, None
        if self.error:
            raise self.error
        return value


class Pool:
    """Runs calls in order, the urgent ones first, and at once as far as `cores` and `memory` bytes allow."""

    def __init__(self, cores: int, memory: int) -> None:
        self.cores, self.memory = cores, memory
        # Jobs run at once, each on a thread of its own. One that is not waiting takes up a core.
        self.jobs = self._busy_jobs = 1
        self.passes = self._running = self._running_bytes = self._workers = 0
        self._lock = threading.Lock()
        self._waiting: deque[Call] = deque()
        self._admitted: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._can_start = True

    def submit(self, call: Call) -> None:
        with self._lock:
            place = len(self._waiting)
            while call.is_urgent and place and not self._waiting[place - 1].is_urgent:
                place -= 1
            self._waiting.insert(place, call)
            self._admit()

    def wait(self, call: Call) -> bool:
        """As `call.wait`. Where the system would start no worker, the caller does the work."""
        if not (self._workers or self._can_start):
            with suppress(queue.Empty):
                self._run(self._admitted.get_nowait())
        return call.wait()

    @contextmanager
    def idle(self, passes: int = 0) -> Iterator[None]:
        """Lends the calling job's core to the workers. `passes` is 1 if the job is feeding them."""
        self._count(busy=-1, passes=passes)
        try:
            yield
        finally:
            self._count(busy=1, passes=-passes)

    def more_jobs(self, wanted: int) -> int:
        """How many jobs may run in the caller's place, so that jobs never outnumber cores.

        All but one of them are to be handed back with `end_job`.
        """
        with self._lock:
            extra = max(min(wanted - 1, self.cores - self.jobs), 0)
            self.jobs += extra
        return extra + 1

    def end_job(self) -> None:
        self._count(jobs=-1)

    def start_job(self, call: Call) -> bool:
        """Runs it on a new thread. False if the system refuses one."""

        def run() -> None:
            self._count(busy=1)
            call.run()
            self._count(busy=-1)

        return self._start(run)

    def close(self) -> None:
        with self._lock:
            self._can_start = False
            self._waiting.clear()
        self._admitted.put(None)
        for thread in self._threads:
            # Ctrl-C during `start` leaves a thread that is listed, but that cannot be joined yet.
            deadline = time.monotonic() + 5
            while thread in threading.enumerate() and not thread.is_alive() and time.monotonic() < deadline:
                time.sleep(0.001)
            with suppress(RuntimeError):
                thread.join()

    def _count(self, *, jobs: int = 0, busy: int = 0, passes: int = 0) -> None:
        with self._lock:
            self.jobs += jobs
            self._busy_jobs += busy
            self.passes += passes
            self._admit()

    def _admit(self) -> None:
        while self._waiting:
            has_core = self._running + self._busy_jobs < self.cores
            if self._running and not (
                has_core and self._running_bytes + self._waiting[0].size <= self.memory
            ):
                return
            call = self._waiting.popleft()
            self._running += 1
            self._running_bytes += call.size
            self._admitted.put(call)
            if self._workers < self._running:
                self._workers += self._start(self._work)

    def _start(self, target: Callable[[], None]) -> bool:
        if self._can_start:
            self._threads.append(thread := threading.Thread(target=target, name="fastgm"))
            try:
                thread.start()
                return True
            except RuntimeError, MemoryError:
                # A limit on processes or address space. Fewer threads give the same result.
                self._can_start = False
        return False

    def _work(self) -> None:
        while call := self._admitted.get():
            self._run(call)
            if self._retires():
                return
        self._admitted.put(None)

    def _run(self, call: Call | None) -> None:
        if call:
            call.run()
            with self._lock:
                self._running -= 1
                self._running_bytes -= call.size
                self._admit()

    def _retires(self) -> bool:
        """Whether a worker is spare while calls wait for memory, and so should end.

        Without the GIL, an object that another thread drops is freed only when its maker next runs, or ends.
        """
        with self._lock:
            has_core = self._running + self._busy_jobs < self.cores
            is_spare = bool(self._waiting) and has_core and self._workers > self._running
            self._workers -= is_spare
        return is_spare
