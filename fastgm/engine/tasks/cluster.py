"""Runs tasks on the workers of a `dask.distributed` client.

Tasks go in batches, drawn just ahead of need, so the scheduler's graph is a few batches for each
worker thread at any size of input. The function is a result of its own on the cluster: what it
caches lasts from task to task on each worker, and goes when the pass releases it.
"""

import io
import pickle
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from dask.array import Array
from distributed import Future

from fastgm import __version__
from fastgm.data.rows import SectionRows
from fastgm.engine.tasks import settings
from fastgm.errors import InputError

# Long enough to hide the scheduler's few milliseconds; short enough that a cancelled run soon ends.
BATCH_SECONDS = 0.5
MOST_BATCH_TASKS = 64
# One to run and one on its way.
BATCHES_PER_THREAD = 2
# Anything larger is stored on a worker, not in the scheduler's graph.
MOST_GRAPH_BYTES = 2**18
ATTEMPTS = 4


@dataclass
class Parcel:
    """A pickle, less its parts: sections of rows, Dask arrays, and a section's own large arrays."""

    content: bytes
    parts: list[Any]

    @classmethod
    def of(cls, value: Any) -> "Parcel":
        file = io.BytesIO()
        pickler = _Pickler(file, value)
        pickler.dump(value)
        return cls(file.getvalue(), list(pickler.parts.values()))

    @property
    def is_lost(self) -> bool:
        return any(future.status != "finished" for future in self.futures)

    @property
    def futures(self) -> list[Future]:
        return [part for part in self.parts if isinstance(part, Future)]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, whole: Any) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.whole = whole
        self.parts: dict[int, Any] = {}

    def persistent_id(self, part: Any) -> int | None:
        # A worker uses these arrays where they lie. A task's own are copied, since it writes to them.
        if isinstance(self.whole, SectionRows) and type(part) is np.ndarray:
            if part.nbytes <= MOST_GRAPH_BYTES:
                return None
        elif part is self.whole or not isinstance(part, SectionRows | Array):
            return None
        self.parts[id(part)] = part
        return list(self.parts).index(id(part))

    def reducer_override(self, part: Any) -> Any:
        """Much of a task's state starts as zeros."""
        is_plain = type(part) is np.ndarray and part.flags.carray and part.dtype.kind in "iuf" and part.ndim
        if is_plain and not np.count_nonzero(part.view(np.uint8)):
            return np.zeros, (part.shape, part.dtype)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, parts: list[Any]) -> None:
        super().__init__(io.BytesIO(content))
        self.parts = parts

    def persistent_load(self, place: int) -> Any:
        return self.parts[place]


@dataclass
class Batch:
    tasks: list[Any]
    worker: str = ""
    future: Any = None
    size: int = 0


@dataclass
class Dispatcher:
    """The client's side of one pass."""

    client: Any
    function: Callable[[Any], Any]
    threads: dict[str, int] = field(default_factory=dict)
    running: deque[Batch] = field(default_factory=deque)
    # A section that many tasks share is sent once, and stays on the cluster while they refer to it.
    sections: weakref.WeakKeyDictionary[SectionRows, Parcel] = field(
        default_factory=weakref.WeakKeyDictionary
    )
    installed: Any = None
    surveyed_at: float = 0.0

    def survey(self) -> None:
        """Workers come and go."""
        while not (threads := self.client.nthreads()):
            # An adaptive cluster starts workers only when there is a task for them.
            self.client.submit(int, pure=False).result()
        self.threads, self.surveyed_at = threads, time.monotonic()

    def start(self, batch: Batch) -> None:
        self._despite_losses(lambda: self._send(batch), lambda: None)

    def finish(self, batch: Batch) -> tuple[list[Any], Exception | None, float]:
        return pickle.loads(self._despite_losses(lambda: batch.future.result(), self._resend_lost))

    def close(self) -> None:
        """At once: a traceback could keep the futures alive for long."""
        stored = [future for parcel in self.sections.values() for future in parcel.futures]
        for future in (*(batch.future for batch in self.running), self.installed, *stored):
            if future is not None:
                future.release()

    def _despite_losses(self, action: Callable[[], Any], repair: Callable[[], None]) -> Any:
        """Dask repeats a dead worker's tasks, but cannot bring back the data that we stored there."""
        for _ in range(ATTEMPTS - 1):
            try:
                return action()
            except (CancelledError, OSError):
                self.survey()
                repair()
        return action()

    def _resend_lost(self) -> None:
        for batch in self.running:
            if batch.future.cancelled():
                self.start(batch)

    def _send(self, batch: Batch) -> None:
        if time.monotonic() > self.surveyed_at + 1:
            self.survey()
        # Left to itself, the scheduler would send everything to the first worker that has the function.
        busy = Counter(other.worker for other in self.running if not other.future.done())
        batch.worker = min(self.threads, key=lambda worker: busy[worker] / self.threads[worker])
        place = {"workers": [batch.worker], "allow_other_workers": True, "pure": False}
        if self.installed is None or self.installed.cancelled():
            function, _ = self._wrapped(self.function, batch.worker)
            self.installed = self.client.submit(fastgm_function, function, __version__, **place)
        tasks, batch.size = self._wrapped(batch.tasks, batch.worker)
        batch.future = self.client.submit(fastgm_tasks, self.installed, tasks, **place)

    def _wrapped(self, value: Any, worker: str) -> tuple[list[Any], int]:
        """What `_unwrapped` takes, once Dask has replaced each future with its result; and its size."""
        contents: list[bytes] = []
        parts = self._arguments(Parcel.of(value), worker, contents)
        bundle = pickle.dumps(contents)
        if len(bundle) > MOST_GRAPH_BYTES:
            return [self.client.scatter(bundle, workers=[worker], hash=False), parts], len(bundle)
        return [bundle, parts], len(bundle)

    def _arguments(self, parcel: Parcel, worker: str, contents: list[bytes]) -> list[Any]:
        """The pickle's place in `contents`, and then each part as a future or another such list."""
        arguments: list[Any] = [len(contents)]
        contents.append(parcel.content)
        for place, part in enumerate(parcel.parts):
            if isinstance(part, SectionRows):
                if part not in self.sections or self.sections[part].is_lost:
                    self.sections[part] = Parcel.of(part)
                part = self._arguments(self.sections[part], worker, contents)
            elif isinstance(part, Array):
                # As a dependency: a task that waited for chunks could hold the thread that they need.
                part = self.client.compute(part)
            elif isinstance(part, np.ndarray):
                part = parcel.parts[place] = self.client.scatter(part, workers=[worker], hash=False)
            arguments.append(part)
        return arguments


def can_travel(function: Callable[[Any], Any]) -> bool:
    """A closure cannot, and should not: it would take all that it refers to, such as a whole input."""
    try:
        Parcel.of(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def on_cluster(
    client: Any,
    function: Callable[[Any], Any],
    tasks: Iterator[Any],
    amount: Callable[[Any], float],
    total: float,
) -> Generator[tuple[Any, Any]]:
    """Each task with its outcome, in order."""
    dispatcher = Dispatcher(client, function)
    running, most_tasks = dispatcher.running, 1
    try:
        dispatcher.survey()
        while True:
            threads = sum(dispatcher.threads.values())
            wanted = BATCHES_PER_THREAD * threads
            # Batches shrink towards the end, so that the workers finish together.
            while len(running) < wanted and (drawn := _draw(tasks, most_tasks, amount, total / wanted / 2)):
                total -= sum(map(amount, drawn))
                batch = Batch(drawn)
                dispatcher.start(batch)
                running.append(batch)
            if not running:
                return
            outcomes, error, seconds = dispatcher.finish(running[0])
            batch = running.popleft()
            batch.future.release()
            yield from zip(batch.tasks, outcomes, strict=False)
            if error:
                raise error
            # A batch is held here as its tasks, and for a time as their pickle and their outcomes.
            room = replace(settings.current(), threads=threads).memory_budget / (wanted + 3)
            growth = min(BATCH_SECONDS / max(seconds, 1e-3), room / batch.size)
            most_tasks = max(min(int(len(batch.tasks) * growth), MOST_BATCH_TASKS), 1)
    finally:
        dispatcher.close()


def _draw(tasks: Iterator[Any], count: int, amount: Callable[[Any], float], most_amount: float) -> list[Any]:
    drawn = []
    for task in tasks:
        drawn.append(task)
        most_amount -= amount(task)
        if len(drawn) == count or most_amount <= 0:
            break
    return drawn


# These run on the workers, and Dask's dashboard shows their names.


def fastgm_function(function: list[Any], version: str) -> Callable[[Any], Any]:
    if version != __version__:
        raise InputError(f"a Dask worker has fastgm {__version__} but the client has {version}")
    return _unwrapped(function)


def fastgm_tasks(function: Callable[[Any], Any], tasks: list[Any]) -> bytes:
    """The outcomes up to any error, the error, and the seconds taken."""
    outcomes, error, start = [], None, time.perf_counter()
    try:
        for task in _unwrapped(tasks):
            outcomes.append(function(task))
    except InputError as caught:
        # Dask would log it, with the task's data, as a failure of the worker.
        error = caught.with_traceback(None)
    return pickle.dumps((outcomes, error, time.perf_counter() - start), pickle.HIGHEST_PROTOCOL)


def _unwrapped(wrapped: list[Any]) -> Any:
    bundle, arguments = wrapped
    return _loaded(pickle.loads(bundle), *arguments)


def _loaded(contents: list[bytes], place: int, *parts: Any) -> Any:
    loaded = [_loaded(contents, *part) if isinstance(part, list) else part for part in parts]
    return _Unpickler(contents[place], loaded).load()
