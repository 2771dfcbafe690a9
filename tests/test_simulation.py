"""The replay behind the figures for 64 cores."""

import pytest

from benchmarks.simulation import Actor, Recording, record, replay
from fastgm.engine.tasks.runner import run_tasks, together


def a_pass(cores, *, memory=10**9, gil=0.0):
    """One serial second, and then eight tasks of a second and 100 bytes each."""
    tasks = [Actor(is_task=True, size=100) for _ in range(8)]
    for task in tasks:
        task.steps.append((1.0, "post", task, ""))
    caller = Actor()
    caller.steps += [(float(task is tasks[0]), "start", task, "") for task in tasks]
    caller.steps += [*((0.0, "await", task, "") for task in tasks), (0.0, "post", caller, "")]
    return Recording([caller, *tasks], cores, memory, {True: gil, False: 0.0})


@pytest.mark.parametrize(
    ("recording", "seconds"),
    [(a_pass(1), 9), (a_pass(3), 4), (a_pass(64), 2), (a_pass(64, memory=200), 5), (a_pass(64, gil=8.0), 9)],
)
def test_cores_memory_and_the_gil_each_limit_a_pass(recording, seconds):
    assert replay(recording)[0] == pytest.approx(seconds)


@pytest.mark.parametrize(("locks", "seconds"), [(1, 9), (2, 5), (8, 2)])
def test_tasks_that_share_a_lock_take_turns(locks, seconds):
    recording = a_pass(64)
    for number, task in enumerate(recording.actors[1:]):
        lock = f"lock {number % locks}"
        task.steps[:] = [(0.0, "lock", lock, ""), (1.0, "unlock", lock, ""), (0.0, "post", task, "")]
    assert replay(recording)[0] == pytest.approx(seconds)


def test_a_recording_holds_every_job_and_task():
    def job():
        run_tasks(lambda _: sum(range(10**4)), range(5), lambda *_: None, label="", total=5)

    recording = record(lambda: together(job, job), 8, with_gil=False)
    assert sum(actor.is_task for actor in recording.actors) == 10
    assert max(actor.seconds for actor in recording.actors) <= replay(recording)[0] < recording.seconds
