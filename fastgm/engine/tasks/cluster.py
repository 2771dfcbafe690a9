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

from fastgm.data.fingerprints import sampled_fingerprint
from fastgm.data.rows import SectionRows
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.identity import code_identity
from fastgm.errors import InputError

# Long enough to hide the scheduler's few milliseconds; short enough that a cancelled run soon ends.
BATCH_SECONDS = 0.5
MOST_BATCH_TASKS = 64
# One to run and one on its way.
BATCHES_PER_THREAD = 2
# Anything larger is stored on a worker, not in the scheduler's graph.
MOST_GRAPH_BYTES = 2**18
ATTEMPTS = 4
# How often to ask which workers there are.
SURVEY_SECONDS = 1.0


@dataclass
class Parcel:
    """A pickle, less its parts: sections of rows, Dask arrays, and a section's own large arrays."""

    content: bytes
    parts: list[Any]

    @classmethod
    def of(cls, value: Any) -> Parcel:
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
    # The future of the function that it calls.
    installed: Any = None
    size: int = 0
    attempts: int = 0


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
    # Each worker, with the name of each input whose files it has been asked to compare with ours.
    compared: set[tuple[str, str]] = field(default_factory=set)
    installed: Any = None
    installed_on: str = ""
    surveyed_at: float = 0.0

    def survey(self) -> None:
        """Workers come and go."""
        while not (threads := self.client.nthreads()):
            # An adaptive cluster starts workers only when there is a task for them.
            self.client.submit(int, pure=False).result()
        self.threads, self.surveyed_at = threads, time.monotonic()

    def start(self, batch: Batch) -> None:
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                return self._send(batch)
            except CancelledError, OSError, KeyError:
                # The chosen worker has gone, which the scheduler may take a moment to notice.
                if not attempts_left:
                    raise
                time.sleep(SURVEY_SECONDS)

    def finish(self, batch: Batch) -> tuple[list[Any], Exception | None, float]:
        patience = SURVEY_SECONDS
        while True:
            try:
                return pickle.loads(batch.future.result(patience))
            except CancelledError, TimeoutError:
                if batch.future.status == "error":
                    raise
            if batch.future.cancelled():
                # Dask repeats a dead worker's tasks, but cannot bring back the data that we stored there.
                self.sections.clear()
            elif batch.future.done():
                # Large outcomes are on their way.
                patience *= 2
            self.survey()
            for other in self.running:
                if self._is_lost(other.future, other.worker) or self._waits_for_lost_function(other):
                    self._resend(other)

    def close(self) -> None:
        """At once: a traceback could keep the futures alive for long."""
        stored = [future for parcel in self.sections.values() for future in parcel.futures]
        for future in (*(batch.future for batch in self.running), self.installed, *stored):
            if future is not None:
                future.release()

    def _is_lost(self, future: Future, worker: str) -> bool:
        """If a task's worker dies while there is no other, Dask waits for that address to come back."""
        return bool(future.cancelled() or (not future.done() and worker not in self.threads))

    def _waits_for_lost_function(self, batch: Batch) -> bool:
        is_stale = batch.installed is not self.installed or self._is_lost(self.installed, self.installed_on)
        return is_stale and not batch.future.done() and batch.installed.status != "finished"

    def _resend(self, batch: Batch) -> None:
        batch.attempts += 1
        if batch.attempts > ATTEMPTS:
            raise ChildProcessError(
                f"Dask workers were lost {batch.attempts} times over the same tasks; if they ran out of "
                "memory, give them more or lower `memory`"
            )
        self.start(batch)

    def _send(self, batch: Batch) -> None:
        if time.monotonic() > self.surveyed_at + SURVEY_SECONDS:
            self.survey()
        # Left to itself, the scheduler would send everything to the first worker that has the function.
        busy = Counter(other.worker for other in self.running if not other.future.done())
        batch.worker = min(self.threads, key=lambda worker: busy[worker] / self.threads[worker])
        place = {"workers": [batch.worker], "allow_other_workers": True, "pure": False}
        if self.installed is None or self._is_lost(self.installed, self.installed_on):
            function, _ = self._wrapped(self.function, batch.worker, [])
            self.installed = self.client.submit(fastgm_function, function, code_identity(), **place)
            self.installed_on = batch.worker
        samples: list[tuple[SectionRows, str]] = []
        tasks, batch.size = self._wrapped(batch.tasks, batch.worker, samples)
        batch.installed, arguments = self.installed, (tasks, code_identity(), pickle.dumps(samples))
        batch.future = self.client.submit(fastgm_tasks, self.installed, *arguments, **place)

    def _wrapped(self, value: Any, worker: str, samples: list[Any]) -> tuple[list[Any], int]:
        """What `_unwrapped` takes, once Dask has replaced each future with its result; and its size.

        `samples` gets the first section of each input that the worker reads for itself, with a fingerprint.
        """
        contents: list[bytes] = []
        parcel = Parcel.of(value)
        parts = self._arguments(parcel, worker, contents)
        for part in parcel.parts:
            if isinstance(part, SectionRows) and (worker, part.name) not in self.compared:
                self.compared.add((worker, part.name))
                if not self.sections[part].parts:
                    samples.append((part, sampled_fingerprint(part, entries=0)))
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
    except pickle.PicklingError, AttributeError, TypeError:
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


def fastgm_function(function: list[Any], identity: str) -> Callable[[Any], Any]:
    _require_same_code(identity)
    return _unwrapped(function)


def fastgm_tasks(function: Callable[[Any], Any], tasks: list[Any], identity: str, samples: bytes) -> bytes:
    """The outcomes up to any error, the error, and the seconds taken."""
    outcomes, error, start = [], None, time.perf_counter()
    try:
        _require_same_code(identity)
        for rows, fingerprint in pickle.loads(samples):
            if sampled_fingerprint(rows, entries=0) != fingerprint:
                raise InputError(f"{rows.name} holds other values on a Dask worker than on the client")
        for task in _unwrapped(tasks):
            outcomes.append(function(task))
    except InputError as caught:
        # Dask would log it, with the task's data, as a failure of the worker.
        error = caught.with_traceback(None)
    return pickle.dumps((outcomes, error, time.perf_counter() - start), pickle.HIGHEST_PROTOCOL)


def _require_same_code(identity: str) -> None:
    if identity != code_identity():
        raise InputError(f"a Dask worker has fastgm {code_identity()} but the client has {identity}")


def _unwrapped(wrapped: list[Any]) -> Any:
    bundle, arguments = wrapped
    return _loaded(pickle.loads(bundle), *arguments)


def _loaded(contents: list[bytes], place: int, *parts: Any) -> Any:
    loaded = [_loaded(contents, *part) if isinstance(part, list) else part for part in parts]
    return _Unpickler(contents[place], loaded).load()
