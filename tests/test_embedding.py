"""fastgm inside someone else's process."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest
from joblib.externals.loky import get_reusable_executor

import fastgm as gm
from fastgm import jit
from fastgm.compiler.events import on_compile
from fastgm.data import as_rows
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import run_tasks, stop_flag
from fastgm.results import Result
from tests.pairwise import METRICS

# Generous: a cold process on a busy machine has to compile.
TIMEOUT = 300
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

# The cheapest call that compiles anything. It prints 3² + 4², after saying whether it compiled.
CHEAP_CALL = """
import numpy as np
from fastgm.compiler.events import on_compile
from fastgm.tiles.exact import exact_pairs

first = np.zeros(1, np.int64)
with on_compile(lambda: print("compiled")):
    print(exact_pairs(np.array([[3.0, 4.0]]), np.zeros((1, 2)), first, first, distances=True)[0])
"""


def python(code, *arguments, cwd=None, **changes):
    environment = {name: str(value) for name, value in (os.environ | changes).items() if value is not None}
    command = [sys.executable, "-c", code, *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, cwd=cwd, stdout=pipe, stderr=pipe, text=True)


def words_from(process):
    with process:
        try:
            out, err = process.communicate(timeout=TIMEOUT)
        finally:
            process.kill()
    assert (process.returncode, err) == (0, "")
    return out.split()


def threaded_job():
    x, y = np.random.default_rng(0).normal(size=(2, 3000, 16))
    with gm.config(threads=2):
        return gm.mmd2(x, y).value


@pytest.fixture
def pair(rng):
    return rng.normal(size=(211, 24)), rng.normal(size=(307, 24))


def test_eight_threads_with_their_own_settings(tiny_tasks, pair):
    together = threading.Barrier(8)

    def call(number, wait=together.wait):
        with gm.config(
            threads=number + 1, precision=("auto", "float64")[number % 2], memory=f"{20 + number}MB"
        ):
            wait(TIMEOUT)
            return settings.current(), gm.mmd2(*pair).value

    expected = [call(number, wait=id) for number in range(8)]
    assert expected[0][1] != expected[1][1]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(8))) == expected
    assert settings.current() == settings.Settings()


@pytest.mark.parametrize("method", [pytest.param("fork", marks=posix_only), "spawn"])
def test_a_child_started_after_a_call(method):
    # Not from this process: other tests start JAX, whose own threads make a fork unsafe.
    code = f"""if True:
        import multiprocessing
        from tests.test_embedding import threaded_job

        print(threaded_job())
        with multiprocessing.get_context("{method}").Pool(1) as pool:
            print(pool.apply(threaded_job))
    """
    assert words_from(python(code, cwd=Path(__file__).parents[1])) == [str(threaded_job())] * 2


def test_joblib_workers(pair):
    expected = gm.mmd2(*pair).value
    # With no size too small, the arrays arrive as read-only memory maps.
    results = joblib.Parallel(2, max_nbytes=0)(joblib.delayed(gm.mmd2)(*pair) for _ in range(2))
    get_reusable_executor().shutdown()
    assert [result.value for result in results] == [expected] * 2


def test_four_cold_processes_fill_one_cache(tmp_path):
    processes = [python(CHEAP_CALL, NUMBA_CACHE_DIR=tmp_path) for _ in range(4)]
    outputs = [words_from(process) for process in processes]
    assert [words[-1] for words in outputs] == ["25.0"] * 4
    assert ["compiled", "25.0"] in outputs
    assert {path.suffix for path in tmp_path.glob("*/*/*")} == {".nbc"}
    assert words_from(python(CHEAP_CALL, NUMBA_CACHE_DIR=tmp_path)) == ["25.0"]


@pytest.fixture
def install(tmp_path):
    """A copy of the package, which a process started in this folder imports."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(gm.__file__).parent, tmp_path / "site" / "fastgm", ignore=ignored)
    return tmp_path / "site"


def test_an_edit_to_a_callee_in_another_file_retires_the_cache(install, tmp_path):
    (install / "fastgm/simd/callee.py").write_text(
        "from fastgm.jit import inner\nanswer = inner(lambda: 1)\n"
    )
    (install / "fastgm/tiles/caller.py").write_text(
        "from fastgm.jit import compiled\nfrom fastgm.simd.callee import answer\n"
        "ask = compiled(lambda: answer())\n"
    )

    def ask():
        code = "from fastgm.tiles.caller import ask; print(ask())"
        return words_from(python(code, cwd=install, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1))

    assert ask() == ["1"]
    assert list(tmp_path.glob("fastgm/*/*.nbc"))
    callee = install / "fastgm/simd/callee.py"
    callee.write_text(callee.read_text().replace("1", "2"))
    assert ask() == ["2"]


def test_an_edit_retires_only_the_code_that_could_call_it(install, tmp_path):
    body = install / "fastgm/reductions/body.py"
    body.write_text(
        "from typing import NamedTuple\nfrom fastgm.jit import implements\n"
        "from fastgm.tiles.caller import hook\nclass State(NamedTuple):\n    size: int\n"
        "implements(hook, State)(lambda state: 1)\n"
    )
    (install / "fastgm/tiles/caller.py").write_text(
        "from fastgm.jit import compiled\ndef hook(state): ...\nask = compiled(lambda state: hook(state))\n"
    )
    code = CHEAP_CALL + "from fastgm.reductions.body import State\n"
    code += "from fastgm.tiles.caller import ask\nprint(ask(State(0)))"

    def ask():
        return words_from(python(code, cwd=install, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1))

    assert ask() == ["compiled", "25.0", "1"]
    body.write_text(body.read_text().replace("1", "2"))
    assert ask() == ["25.0", "2"]


def test_what_else_was_imported_does_not_retire_the_cache(install, tmp_path):
    (install / "fastgm/reductions/other.py").write_text(
        "from fastgm.jit import implements\nfrom fastgm.simd.stored import Stored\n"
        "def hook(stored): ...\nimplements(hook, Stored)(lambda stored: 1)\n"
    )
    for prefix, words in (("", ["compiled", "25.0"]), ("import fastgm.reductions.other", ["25.0"])):
        assert words_from(python(prefix + CHEAP_CALL, cwd=install, NUMBA_CACHE_DIR=tmp_path)) == words


def test_a_damaged_cache_file_is_compiled_again(tmp_path):
    assert words_from(python(CHEAP_CALL, NUMBA_CACHE_DIR=tmp_path)) == ["compiled", "25.0"]
    (path,) = tmp_path.glob("*/*/*.nbc")
    stored = path.read_bytes()
    path.write_bytes(stored[:1024] + bytes(512) + stored[1536:])
    assert words_from(python(CHEAP_CALL, NUMBA_CACHE_DIR=tmp_path)) == ["compiled", "25.0"]
    assert words_from(python(CHEAP_CALL, NUMBA_CACHE_DIR=tmp_path)) == ["25.0"]


@pytest.mark.parametrize("removed", ["_rebuild", "_reduce"])
def test_a_change_to_numbas_private_cache_interface_only_costs_compiling(tmp_path, monkeypatch, removed):
    monkeypatch.setattr(jit, "cache_folder", lambda: tmp_path)
    monkeypatch.delattr(f"numba.core.compiler.CompileResult.{removed}")
    announced = []
    for _ in range(2):
        with on_compile(lambda: announced.append("compiled")):
            assert jit.compiled(jit.nonnegative.py_func)(3) == 3
    assert len(announced) == 2


def test_an_unchecked_release_of_numba_compiles_with_its_own_pipeline(tmp_path):
    code = f"import numba, sys; numba.__version__ = '9.0.0'\n{CHEAP_CALL}"
    code += "print('fastgm.compiler.pipeline' in sys.modules)"
    assert words_from(python(code, NUMBA_CACHE_DIR=tmp_path)) == ["compiled", "25.0", "False"]


@posix_only
def test_a_read_only_install_with_no_home(install, tmp_path):
    # Permissions do not stop root, but nobody can make a folder where a file is.
    for package in install.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    (tmp_path / "file").touch()
    before = set(tmp_path.rglob("*"))
    nowhere = {"HOME": tmp_path / "file" / "home", "XDG_CACHE_HOME": None, "NUMBA_CACHE_DIR": None}
    assert words_from(python(CHEAP_CALL, cwd=install, **nowhere)) == ["compiled", "25.0"]
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "code", ["import fastgm", "import runpy; runpy.run_module('fastgm', run_name='__main__')"]
)
def test_import_and_help_need_no_numba(code):
    report = "import atexit, sys; atexit.register(lambda: print('numba' in sys.modules))\n"
    assert words_from(python(report + code, "--help"))[-1] == "False"


LEAVES_NO_TRACE = """
import os, random, threading, logging, signal
import numpy as np, scipy.linalg, threadpoolctl

def state():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    legacy = np.random.get_state()
    randomness = random.getstate(), legacy[1].tolist(), legacy[2:]
    handlers = list(logging.root.handlers), signal.getsignal(signal.SIGINT)
    return dict(os.environ), randomness, pools, threading.enumerate(), np.geterr(), handlers

before = state()
import fastgm as gm
x, y = np.random.default_rng(0).normal(size=(2, 3000, 16))
gm.mmd2(x, y), gm.mmd2(x, y, estimator="linear"), gm.nearest_neighbors(x, y), gm.frechet_distance(x, y)
gm.mmd_test(x[:50], y[:50], n_resamples=9, rng=None)
assert state() == before
"""


def test_a_fresh_process_is_left_as_it_was_and_nothing_is_printed():
    assert words_from(python(LEAVES_NO_TRACE)) == []


def resources():
    return set(threading.enumerate()), {file.path for file in psutil.Process().open_files()}


@pytest.mark.parametrize("name", METRICS)
def test_no_thread_or_file_is_left_even_by_an_error(tiny_tasks, pair, tmp_path, capfd, name):
    x, y = pair
    np.save(tmp_path / "y.npy", y)
    rows = as_rows(tmp_path / "y.npy", "y")
    before = resources()
    METRICS[name](x, rows)
    assert resources() == before
    assert capfd.readouterr() == ("", "")
    y[300, 2] = np.nan
    np.savez(tmp_path / "bad.npz", y)
    with gm.config(progress=True), pytest.raises(gm.InputError, match="row 300") as caught:
        METRICS[name](x, as_rows(tmp_path / "bad.npz", "y"))
    # With the traceback still alive.
    assert resources() == before, caught


INTERRUPTED = """
import os, signal, threading
import numpy as np
import fastgm as gm
from fastgm.engine.pairs import passes
from fastgm.metrics.mmd import relabel

signal.signal(signal.SIGINT, signal.default_int_handler)
x, y = np.random.default_rng(0).random((2, 1_500_000, 24), np.float32)
sweep, armed = passes.sweep, threading.Lock()

def interrupting(lanes, rows, *arguments):
    is_long = rows.size > 2048 or rows.start > 2048
    if is_long and armed.acquire(blocking=False):
        os.kill(os.getpid(), signal.SIGINT)
    sweep(lanes, rows, *arguments)

passes.sweep = relabel.sweep = interrupting
for job in (gm.mmd2, gm.nearest_neighbors, lambda x, y: gm.parzen(x, y, sigma=1), gm.prdc,
            lambda x, y: gm.mmd_test(x, y, kernel=gm.Gaussian(), n_resamples=9)):
    try:
        job(x, y)
    except KeyboardInterrupt:
        print(threading.active_count())
        armed.release()
"""


@posix_only
def test_ctrl_c_stops_passes_that_would_take_minutes():
    assert words_from(python(INTERRUPTED)) == ["1"] * 5


def test_an_abandoned_task_is_told_to_stop():
    started, stopped = threading.Event(), []

    def task(number):
        if number:
            started.set()
            for _ in range(100 * TIMEOUT):
                if stop_flag()[0]:
                    return stopped.append(number)
                time.sleep(0.01)
        return started.wait(TIMEOUT)

    def interrupt(*_):
        raise KeyboardInterrupt

    with gm.config(threads=2), pytest.raises(KeyboardInterrupt):
        run_tasks(task, range(2), interrupt, label="", total=2)
    assert stopped == [1]


@pytest.mark.parametrize(
    "kernel",
    [gm.Gaussian(), gm.Laplace([1, 2]), gm.InverseMultiquadric(2), gm.Polynomial(), gm.Energy()],
    ids=repr,
)
def test_kernels_pickle(kernel):
    assert pickle.loads(pickle.dumps(kernel)) == kernel


@pytest.mark.parametrize(
    "name",
    ["mmd2", "kid", "mmd_test", "parzen", "frechet_distance", "prdc", "memorization", "nearest_neighbors"],
)
def test_results_pickle(pair, name):
    result = getattr(gm, name)(*pair)
    copy = pickle.loads(pickle.dumps(result))
    assert type(copy) is type(result)
    assert public_fields(result)
    np.testing.assert_equal(public_fields(copy), public_fields(result))


def public_fields(value):
    """Results, which compare by identity, as nested dicts."""
    if isinstance(value, Result) or hasattr(value, "_fields"):
        value = value._asdict() if hasattr(value, "_fields") else vars(value)
    if not isinstance(value, Mapping):
        return value
    return {name: public_fields(item) for name, item in value.items() if not str(name).startswith("_")}
