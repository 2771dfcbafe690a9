"""One pool for the passes of a call, and BLAS under it."""

import dataclasses
import functools
import threading
import time
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pytest
import threadpoolctl

import fastgm as gm
from fastgm.data import as_rows
from fastgm.data.sample_sets import SampleSet
from fastgm.data.work import Work
from fastgm.engine.tasks import products, settings
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.pool import Call, Pool
from fastgm.engine.tasks.runner import holding, in_blocks, once, one_pool, run_tasks, stop_flag, together
from fastgm.results import Influence
from tests.pairwise import METRICS

TIMEOUT = 120


def each(function, count, **options):
    found = []
    run_tasks(function, range(count), lambda _, value: found.append(value), label="", total=count, **options)
    return found


class Crowd:
    """Counts the threads that are inside `visit` at once."""

    def __init__(self):
        self.lock, self.now, self.most = threading.Lock(), 0, 0

    def visit(self, value):
        with self.lock:
            self.now += 1
            self.most = max(self.most, self.now)
        time.sleep(0.002)
        with self.lock:
            self.now -= 1
        return value


@pytest.mark.parametrize("threads", [1, 2, 5, 64])
def test_jobs_give_the_same_bits_together(tiny_tasks, rng, threads):
    x, y = rng.normal(size=(2, 211, 24))
    jobs = [functools.partial(METRICS[name], x, y) for name in ("mmd2", "neighbors", "kernel_sum")]
    expected, before = [job() for job in jobs], threading.enumerate()
    with gm.config(threads=threads):
        np.testing.assert_equal(together(lambda: together(*jobs), *jobs), [expected, *expected])
    assert threading.enumerate() == before


def test_the_tasks_of_different_jobs_run_at_once():
    meeting = threading.Barrier(6, timeout=TIMEOUT)
    with gm.config(threads=6):
        places = together(*[lambda: each(lambda _: meeting.wait(), 2)] * 3)
    assert sorted(np.ravel(places)) == list(range(6))


@pytest.mark.parametrize(("task_bytes", "most"), [(0, 4), (200 * 10**6, 2), (10**10, 1)])
def test_jobs_share_the_threads_and_the_memory(task_bytes, most):
    crowd = Crowd()

    def job():
        assert each(crowd.visit, 12, task_bytes=task_bytes) == list(range(12))
        return settings.current().memory_budget

    with gm.config(threads=4, memory="1GB"):
        assert together(*[job] * 6) == [250 * 10**6] * 6
    assert crowd.most <= most


def test_an_error_stops_the_other_jobs():
    started, before = threading.Event(), threading.enumerate()

    def endless(_):
        started.set()
        while not stop_flag()[0]:
            time.sleep(0.001)

    def failing():
        assert started.wait(TIMEOUT)
        raise gm.InputError("bad")

    with gm.config(threads=8), pytest.raises(gm.InputError, match="bad"):
        together(lambda: together(*[lambda: each(endless, 99)] * 2), failing)
    assert threading.enumerate() == before


def test_a_job_that_waits_for_shared_work_lends_its_core():
    lock, meeting = threading.Lock(), threading.Barrier(2, timeout=TIMEOUT)

    def job():
        with holding(lock):
            return sorted(each(lambda _: meeting.wait(), 2))

    with gm.config(threads=2):
        assert together(job, job) == [[0, 1]] * 2


def test_work_that_jobs_share_is_done_once():
    computed = []

    class Total(NamedTuple):
        value: np.ndarray

    @dataclasses.dataclass(frozen=True)
    class Slow(Work):
        name, version, result = "slow", 1, Total

        def compute(self, rows):
            computed.append(sum(each(Crowd().visit, 9)))
            return Total(np.array(computed[-1]))

    rows = SampleSet(as_rows(np.eye(3), "rows"))
    with gm.config(threads=4):
        assert together(*[lambda: rows.work(Slow()).value] * 4) == [36] * 4
    assert computed == [36]


def test_a_report_is_the_same_on_any_threads_of_ours_and_of_blas(rng):
    real, generated, holdout = rng.normal(size=(3, 900, 150))

    def report(threads):
        with gm.config(threads=threads), threadpoolctl.threadpool_limits(threads, "blas"):
            return gm.evaluate(real, generated, holdout=holdout).to_dict()

    assert report(1) == report(2)
    with gm.config(threads=64):
        assert gm.evaluate(real, generated, holdout=holdout).to_dict() == report(1)


def test_the_errors_of_long_sets_ignore_the_threads_of_blas(rng):
    def errors(threads):
        with threadpoolctl.threadpool_limits(threads, "blas"):
            return [Influence(each, each, 0.0).stderr for each in effects]

    effects = rng.normal(size=(20, 50_000))
    assert errors(1) == errors(2)


def test_a_result_that_jobs_share_is_computed_once():
    calls = []
    shared = once(lambda: calls.append(time.sleep(0.02)) or len(calls))
    with gm.config(threads=4, memory="1GB"):
        assert together(shared, shared, shared, lambda: together(shared, shared)) == [1, 1, 1, [1, 1]]


def test_a_job_that_ends_makes_room_for_the_jobs_of_another():
    both = threading.Barrier(2, timeout=10)

    def later():
        with one_pool() as pool:
            while pool.jobs > 1:
                time.sleep(0.001)
        return together(both.wait, both.wait)

    with gm.config(threads=2, memory="1GB"):
        assert sorted(together(lambda: None, later)[1]) == [0, 1]


@pytest.mark.parametrize("threads", [1, 3, 40])
def test_short_tasks_in_runs_keep_their_order(threads):
    with gm.config(threads=threads):
        found = in_blocks(lambda span: list(range(span.start, span.stop)), 1000, 7, label="", most_in_a_row=5)
    assert [each for part in found for each in part] == list(range(1000))


def test_urgent_calls_go_first_and_each_kind_keeps_its_order():
    gate, order, stop = threading.Event(), [], np.zeros(1)
    calls = [Call(functools.partial(order.append, n), stop, is_urgent=n % 2 == 1) for n in range(5)]
    with closing(Pool(1, 10**9)) as pool:
        for call in (Call(gate.wait, stop), *calls):
            pool.submit(call)
        gate.set()
        while not calls[-1].wait():
            pass
    assert order == [1, 3, 0, 2, 4]


def test_passes_in_one_pool_use_the_same_threads():
    with gm.config(threads=2), one_pool():
        used = {thread for _ in range(5) for thread in each(lambda _: threading.current_thread(), 4)}
    assert len(used) <= 2
    assert not any(thread.is_alive() for thread in used)


@pytest.mark.parametrize("allowed", [0, 1, 3, 5])
def test_threads_that_cannot_start_are_done_without(monkeypatch, allowed):
    start, started = threading.Thread.start, []

    def limited(thread):
        started.append(thread)
        if len(started) > allowed:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", limited)
    with gm.config(threads=16):
        assert together(*[lambda: each(Crowd().visit, 20)] * 3) == [list(range(20))] * 3


def test_ctrl_c_while_a_thread_is_starting_leaves_none(monkeypatch):
    before, bootstrap = threading.enumerate(), threading.Thread._bootstrap

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "_bootstrap", lambda thread: (time.sleep(0.1), bootstrap(thread)))
    monkeypatch.setattr(threading.Event, "wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        each(abs, 4)
    assert threading.enumerate() == before


def blas_threads():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def three_blas_threads():
    with threadpoolctl.threadpool_limits(3, "blas"):
        if blas_threads() != {3}:
            pytest.skip("this BLAS has no limit to set")
        yield


def test_tasks_have_one_blas_thread_and_the_caller_gets_its_own_back(three_blas_threads):
    with gm.config(threads=2):
        assert together(*[lambda: each(lambda _: blas_threads(), 2)] * 2) == [[{1}, {1}]] * 2
        assert blas_threads() == {3}
        assert each(lambda _: blas_threads(), 2, uses_blas=False) == [{3}, {3}]


def test_the_last_of_two_overlapping_callers_restores_blas(three_blas_threads):
    entered, left, seen = threading.Event(), threading.Event(), []

    @serial_blas()
    def second():
        entered.set()
        left.wait(TIMEOUT)
        seen.append(blas_threads())

    with serial_blas():
        (thread := threading.Thread(target=second)).start()
        entered.wait(TIMEOUT)
    left.set()
    thread.join()
    assert (seen, blas_threads()) == ([{1}], {3})


@pytest.mark.parametrize("shape", [(0, 3, 4), (5, 0, 4), (1, 7, 1), (301, 129, 203), (3, 50, 9001)])
def test_matrix_product(rng, monkeypatch, shape):
    monkeypatch.setattr(products, "LEAST_TASK_WORK", 1)
    monkeypatch.setattr(products, "SHORTEST_SIDE", 50)
    left, right = rng.normal(size=shape[:2]), rng.normal(size=shape[:0:-1]).T
    with gm.config(threads=1):
        product = products.matrix_product(left, right)
    np.testing.assert_allclose(product, np.einsum("ik,kj", left, right), atol=1e-12)
    with gm.config(threads=5):
        np.testing.assert_array_equal(products.matrix_product(left, right), product)
