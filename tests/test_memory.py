import itertools
import threading
import tracemalloc

import numpy as np
import pytest

import fastgm as gm
from fastgm.cli import main
from fastgm.data import ArrayRows
from fastgm.engine.pairs import passes
from fastgm.engine.tasks import machine, progress, settings
from fastgm.engine.tasks.runner import run_tasks
from fastgm.jit import compiled
from fastgm.reductions.heap import empty_heaps
from fastgm.reductions.nearest import Nearest
from fastgm.tiles.formats import FLOAT32
from fastgm.tiles.frame import frame_of
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import HEIGHT, Pairs

JOBS = {
    "mmd2": lambda x, y: gm.mmd2(x, y),
    "neighbors": lambda x, y: gm.nearest_neighbors(x, y, k=10),
    "neighbors within": lambda x, y: gm.nearest_neighbors(x, k=10),
    "cosine": lambda x, y: gm.nearest_neighbors(x, y, metric="cosine"),
    "parzen": lambda x, y: gm.parzen(x, y, sigma=3),
    "kernel_sum": lambda x, y: gm.kernel_sum(x, y, gm.Gaussian()),
}


@pytest.fixture(scope="module")
def large():
    """In Fortran order, so that every block read is a copy, as it is from most files."""
    return np.random.default_rng(0).integers(0, 256, (128, 200_000, 2), np.uint8).T


def peak_bytes(job, x, y, monkeypatch):
    """Every block is read and packed and every state is made, but most of the arithmetic is skipped."""
    job(x[:3000], y[:3000])
    sweep = passes.sweep

    def shortened(lanes, rows, state, packing, pairs, stop):
        if rows.size <= 1024:
            sweep(lanes, rows, state, packing, pairs, stop)
        elif pairs == Pairs.ALL:
            sweep(lanes, rows._replace(size=HEIGHT), state, packing, pairs, stop)

    monkeypatch.setattr(passes, "sweep", shortened)
    tracemalloc.start()
    try:
        job(x, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["mmd2", "neighbors"])
def test_default_is_under_400_mb_at_200_000_rows(large, monkeypatch, name):
    with gm.config(threads=2):
        assert peak_bytes(JOBS[name], *large, monkeypatch) < 400e6


@pytest.mark.parametrize("name", JOBS)
def test_budget_bounds_the_working_set_for_any_number_of_threads(monkeypatch, name):
    x, y = np.random.default_rng(0).random((256, 30_000, 2), np.float32).T
    results = 16 * 10 * len(x)
    with gm.config(threads=32, memory="100MB"):
        assert peak_bytes(JOBS[name], x, y, monkeypatch) < 100e6 + results


def test_the_smallest_budget_leaves_one_task(large, monkeypatch):
    with gm.config(threads=32, memory="16MB"):
        assert peak_bytes(JOBS["mmd2"], *large[:, :60_000], monkeypatch) < 30e6


SLURM = {
    "version 2": (
        "0::/slurm/job_7/step_0/task_0",
        "30 23 0:26 / {top} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate",
        {
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_7/step_0/task_0/cpu.max": "max 100000",
            "slurm/job_7/step_0/memory.max": "900000000",
            "slurm/job_7/memory.max": "400000000",
            "slurm/job_7/cpu.max": "250000 100000",
            "slurm/job_8/memory.max": "100000000",
        },
    ),
    "version 1": (
        "5:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n0::/",
        "31 23 0:27 / {top}/memory rw - cgroup cgroup rw,memory\n"
        "32 23 0:28 / {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct",
        {
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": "9223372036854771712",
            "memory/slurm/job_7/memory.limit_in_bytes": "400000000",
            "cpu/slurm/job_7/cpu.cfs_quota_us": "-1",
            "cpu/slurm/job_7/cpu.cfs_period_us": "100000",
            "cpu/slurm/cpu.cfs_quota_us": "300000",
            "cpu/slurm/cpu.cfs_period_us": "100000",
        },
    ),
    "in a container": (
        "0::/docker/abc/job",
        "30 23 0:26 /docker/abc {top} rw - cgroup2 cgroup2 rw",
        {"memory.max": "400000000", "job/cpu.max": "300000 100000"},
    ),
}


@pytest.mark.parametrize(("groups", "mounts", "limits"), SLURM.values(), ids=SLURM)
def test_defaults_respect_nested_control_groups(tmp_path, monkeypatch, groups, mounts, limits):
    for name, text in {"cgroup": groups, "mountinfo": mounts.format(top=tmp_path), **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "PROCESS_FOLDER", tmp_path)
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    for name in ("machine_memory", "available_cores"):
        monkeypatch.setattr(settings, name, getattr(machine, name).__wrapped__)
    assert (settings.Settings().thread_count, settings.Settings().memory_budget) == (3, 100e6)


@pytest.mark.parametrize("memory", ["1e999", "1e300TB", 10**400, float("inf"), float("nan"), -1, "15MB"])
def test_a_size_that_is_none_is_refused(memory):
    with pytest.raises(gm.InputError, match="memory must be"), gm.config(memory=memory):
        pass


def test_absurd_but_finite_settings_work():
    found = []
    with gm.config(memory="1e300", threads=10**30):
        run_tasks(abs, [-1, -2], lambda _, value: found.append(value), label="", total=2)
    assert found == [1, 2]


@pytest.mark.parametrize("lanes", [50, 200])
def test_reading_overlaps_computing_and_rows_are_read_once(tiny_tasks, rng, monkeypatch, lanes):
    """The first sweep does not end until the second block of rows has been read."""
    data, starts, second_read = rng.normal(size=(960, 8)), [], threading.Event()

    class Watched(ArrayRows):
        def read(self, start, stop):
            starts.append(start)
            if start:
                second_read.set()
            return super().read(start, stop)

    def sweep(*_):
        assert second_read.wait(60)

    monkeypatch.setattr(passes, "sweep", sweep)
    reduction = Nearest(Packing(FLOAT32, frame_of(data, centred=True)), empty_heaps(lanes, 1))
    with gm.config(threads=2):
        passes.run_pass(reduction, ArrayRows("lanes", data[:lanes]), Watched("rows", data), label="")
    assert sorted(starts) == list(range(0, 960, 96))


@pytest.fixture
def slow_clock(monkeypatch):
    """Each task seems to take a minute."""
    minutes = itertools.count()
    monkeypatch.setattr(progress, "monotonic", lambda: 60 * next(minutes))


def test_forecast_comes_from_the_pace_so_far(slow_clock):
    said = []
    with settings.using(settings.Settings(announce=said.append)):
        run_tasks(abs, range(5), lambda *_: None, label="search", total=182)
    assert said == ["the pass 'search' will take about 3 hours"]


def test_forecast_leaves_out_the_time_spent_compiling(monkeypatch):
    now, said = [0.0], []
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    with settings.using(settings.Settings(announce=said.append)), progress.progress_bar("sum", 35) as advance:
        for task in range(9):
            if task == 1:
                assert compiled(lambda: 1)() == 1
                now[0] += 60
            now[0] += 1
            advance(1)
    assert said == ["the pass 'sum' will take about 31 seconds"]


@pytest.fixture
def command(tiny_tasks, rng, tmp_path):
    np.save(tmp_path / "x.npy", rng.normal(size=(300, 8)))
    return ["mmd", str(tmp_path / "x.npy"), str(tmp_path / "x.npy")]


@pytest.mark.parametrize(("flags", "notices"), [([], 1), (["--no-progress"], 0)])
def test_a_long_command_says_so_once(slow_clock, command, capsys, flags, notices):
    assert main([*command, *flags]) == 0
    out, err = capsys.readouterr()
    assert (out.count("will take about"), err.count("will take about")) == (0, notices)


def test_a_short_command_does_not(command, capsys, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", itertools.count(step=0.3).__next__)
    # Passes that ran together would all advance this one clock.
    assert main([*command, "--threads", "1"]) == 0
    assert "will take" not in capsys.readouterr().err


def test_the_bar_waits_and_then_shows_the_time_remaining(capsys, monkeypatch):
    now = [1000.0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    with gm.config(progress=True), progress.progress_bar("checking \x1b[2Jx.npy", 100) as advance:
        now[0] += 0.5
        advance(1)
        assert not capsys.readouterr().err
        now[0] += 1.5
        advance(1)
        drawn = capsys.readouterr().err
        assert "00:02 gone, 01:38 to go" in drawn
        assert r"checking \x1b[2Jx.npy" in drawn
