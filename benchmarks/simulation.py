"""Records a job as threads of timed steps, and replays them on any number of simulated cores.

The job really runs, with the threads and memory that it would have on that machine, but one task at
a time. The replay knows the pool's rules, waits for shared work, and the GIL. It knows nothing of
memory bandwidth, shared caches or lower clocks.
"""

import bisect
import collections
import contextlib
import gc
import heapq
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from unittest import mock

import fastgm as gm
from fastgm.engine.pairs import passes
from fastgm.engine.pairs.block_cache import BlockCache
from fastgm.engine.tasks import runner, settings
from fastgm.engine.tasks.pool import Call, Pool

SAMPLES_PER_SECOND = 1000


@dataclass(eq=False)
class Actor:
    """The caller, a job of `together`, or a task. Each step is seconds of work, a verb and its object."""

    is_task: bool = False
    size: int = 0
    is_urgent: bool = False
    place: str = ""
    steps: list[tuple[float, str, object, str]] = field(default_factory=list)

    @property
    def seconds(self):
        return sum(step[0] for step in self.steps)


@dataclass
class Recording:
    actors: list[Actor]
    cores: int
    memory: int
    # Seconds with the GIL held, in tasks (True) and outside them (False).
    gil: dict[bool, float] = field(default_factory=lambda: {True: 0.0, False: 0.0})

    @property
    def seconds(self):
        return sum(actor.seconds for actor in self.actors)


@contextlib.contextmanager
def gil_samples():
    """Yields a list that is then filled with stacks and the seconds for which they held the GIL.

    py-spy needs leave to trace this process.
    """
    found = []
    with tempfile.NamedTemporaryFile("r") as stacks:
        options = ["--gil", "--nonblocking", "--format=raw", f"--rate={SAMPLES_PER_SECOND}"]
        command = ["py-spy", "record", *options, f"--output={stacks.name}", f"--pid={os.getpid()}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as spy:
            spy.stdout.readline()
            try:
                yield found
            finally:
                spy.send_signal(signal.SIGINT)
                spy.communicate()
        for stack, _, count in (line.rpartition(" ") for line in stacks):
            found.append((stack, int(count) / SAMPLES_PER_SECOND))


def _caller():
    """The nearest functions of fastgm above the machinery of passes."""
    frame, names = sys._getframe(), []
    while (frame := frame.f_back) and len(names) < 3:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("fastgm") and not module.startswith(
            ("fastgm.engine.tasks", "fastgm.engine.pairs")
        ):
            names.append(f"{module.rpartition('.')[2]}.{frame.f_code.co_name}")
    return " < ".join(names)


def record(job, cores, *, with_gil=True):
    actors, local, releases, packings = [Actor()], threading.local(), {}, {}
    submit, start_job, run, wait, get, holding = (
        Pool.submit, Pool.start_job, Call.run, runner._wait, BlockCache.get, runner.holding
    )  # fmt: skip

    def note(verb, what=None):
        if actor := getattr(local, "actor", None):
            spent = time.thread_time() - local.since
            actor.steps.append((spent, verb, what, actor.place if actor.is_task else _caller()))
            local.since = time.thread_time()

    def spawn(call, is_task):
        actors.append(actor := Actor(is_task, call.size, call.is_urgent))
        call.actor = actor
        note("start", actor)
        actor.place = local.actor.steps[-1][3]
        return call

    def noting_submit(pool, call):
        # So large that no other task is admitted beside it.
        spawn(call, True).size = 10**30
        submit(pool, call)
        # Starting the threads is part of the job.
        if pool._workers < min(pool._running + len(pool._waiting), pool.cores):
            pool._workers += pool._start(pool._work)

    def noting_run(call):
        local.actor, local.since = call.actor, time.thread_time()
        run(call)
        note("post", call.actor)
        local.actor = None

    def noting_wait(pool, call):
        note("await", call.actor)
        wait(pool, call)
        local.since = time.thread_time()

    def noting_get(cache, key, pack, *size):
        def noting_pack():
            packed = pack()
            packings[id(cache), key] = object()
            note("post", packings[id(cache), key])
            return packed

        packed = get(cache, key, noting_pack, *size)
        note("await", packings.get((id(cache), key)))
        return packed

    @contextlib.contextmanager
    def noting_holding(lock):
        with holding(lock):
            note("await", releases.get(lock))
            try:
                yield
            finally:
                releases[lock] = object()
                note("post", releases[lock])

    class NotingLock:
        """Tasks take it in whatever order they reach it."""

        def __enter__(self):
            note("lock", self)

        def __exit__(self, *_):
            note("unlock", self)

    with contextlib.ExitStack() as stack:
        # The recording's own objects would otherwise set off a collection of everything.
        gc.freeze()
        stack.callback(gc.unfreeze)
        samples = stack.enter_context(gil_samples()) if with_gil else []
        patches = [(Pool, "submit", noting_submit), (Call, "run", noting_run), (runner, "_wait", noting_wait)]
        patches += [(Pool, "start_job", lambda pool, call: start_job(pool, spawn(call, False)))]
        patches += [(BlockCache, "get", noting_get), (passes, "RLock", NotingLock)]
        patches += [(Pool, "_retires", lambda _: False)]
        for name, module in list(sys.modules.items()):
            if name.startswith("fastgm.") and vars(module).get("holding") is holding:
                patches.append((module, "holding", noting_holding))
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        # The simulated machine has 4 GB a core.
        stack.enter_context(mock.patch.object(settings, "machine_memory", lambda: 4 * 10**9 * cores))
        recording = Recording(actors, cores, stack.enter_context(gm.config(threads=cores)).memory_budget // 2)
        local.actor, local.since = actors[0], time.thread_time()
        job()
        note("post", actors[0])
    for frames, seconds in samples:
        if "simulation.py" not in frames.rpartition(";")[2]:
            recording.gil["_work (fastgm" in frames] += seconds
    return recording


def replay(recording):
    """The seconds that the job takes, and the core-seconds left idle, by what was running meanwhile."""
    tasks = sum(actor.is_task for actor in recording.actors)
    outside = sum(actor.seconds for actor in recording.actors if not actor.is_task)
    order, posted, sleepers = itertools.count(), {None}, collections.defaultdict(list)
    steps, working, idle = {actor: iter(actor.steps) for actor in recording.actors}, {}, collections.Counter()
    events, queued, admitted = [], collections.deque(), set()
    now = gil_free_at = 0.0
    holders = collections.defaultdict(list)

    def advance(actor):
        nonlocal gil_free_at
        if (step := next(steps[actor], None)) is None:
            admitted.discard(actor)
            return
        # A task's Python is much the same whatever its length.
        share = (
            recording.gil[True] / tasks / actor.seconds if actor.is_task else recording.gil[False] / outside
        )
        held = step[0] * min(share, 1)
        gil_free_at = max(gil_free_at, now) + held
        working[actor] = step
        heapq.heappush(events, (gil_free_at + step[0] - held, next(order), actor))

    advance(recording.actors[0])
    while events:
        then, (now, _, actor) = now, heapq.heappop(events)
        for other, step in working.items():
            name = f"{'tasks of' if other.is_task else 'serial, before'} {step[3] or 'the end'}"
            idle[name] += (now - then) * max(recording.cores - len(working), 0) / len(working)
        _, verb, what, _ = working.pop(actor)
        if verb == "start":
            bisect.insort(queued, what, key=lambda each: not each.is_urgent) if what.is_task else advance(
                what
            )
        elif verb == "post":
            posted.add(what)
            for sleeper in sleepers.pop(what, []):
                advance(sleeper)
        elif verb == "unlock":
            holders[what].remove(actor)
            if not holders[what] and sleepers[what]:
                holders[what].append(sleepers[what].pop(0))
                advance(holders[what][0])
        is_blocked = verb == "await" and what not in posted
        if verb == "lock" and not (is_blocked := holders[what][:1] not in ([], [actor])):
            holders[what].append(actor)
        sleepers[what].append(actor) if is_blocked else advance(actor)
        while queued:
            busy = len(admitted) + sum(not each.is_task for each in working)
            held = sum(each.size for each in admitted) + queued[0].size
            if admitted and (busy >= recording.cores or held > recording.memory):
                break
            admitted.add(queued[0])
            advance(queued.popleft())
    assert recording.actors[0] in posted, "the replay is deadlocked"
    return max(now, recording.seconds / recording.cores), idle
