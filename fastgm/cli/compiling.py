"""Has other processes fill the compile cache. Within one, Numba compiles one function at a time."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from fastgm.compiler.events import on_compile
from fastgm.engine.tasks import settings
from fastgm.errors import WriteError

# Ample for a process that compiles.
PROCESS_BYTES = 10**9
# By command, the rehearsals of what it reaches only after seconds of other compiling, soonest first.
NEEDED_LATER = {
    "evaluate": ("balls:fastest", "nearest:float64", "gaussian_test:fastest", "pruned_screens:fastest"),
    "reference": ("balls:fastest", "nearest:float64", "pruned_screens:fastest"),
    "pitfalls": ("narrow_window:fastest", "balls:fastest"),
    "demo": ("balls:fastest", "balls:float64", "gaussian_test:fastest"),
}


@contextmanager
def first_use(command: str, announce: Callable[[], None]) -> Iterator[None]:
    """If the command has to compile, say so, and have spare cores compile what it will need later."""

    def started() -> None:
        announce()
        spare = min(current.thread_count, settings.machine_memory() // PROCESS_BYTES // 2) - 1
        later = NEEDED_LATER.get(command, ())
        count = min(spare, len(later))
        with suppress(OSError):
            for first in range(count):
                _require_writable_cache()
                helper = stack.enter_context(_rehearse(*later[first::count], stderr=subprocess.DEVNULL))
                stack.callback(helper.kill)

    current = settings.current()
    with ExitStack() as stack, on_compile(started):
        yield


def compile_everything() -> None:
    """Every rehearsal in every number format, in as many processes at once as there are threads."""
    from fastgm.engine.tasks.runner import run_tasks, stop_flag
    from fastgm.tiles.formats import SCREEN_FORMATS, SUM_FORMATS

    def finish(job: list[str]) -> None:
        with tempfile.TemporaryFile() as errors, _rehearse(*job, stderr=errors) as process:
            while process.poll() is None and not stop_flag()[0]:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
            process.kill()
            if process.wait():
                errors.seek(0)
                cause = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise ChildProcessError(f"compiling {job[0]} failed: {cause or process.returncode}")

    _require_writable_cache()
    jobs = [
        [f"{name}:{format.name}"] for name in ("kernels", "permutations", "windows") for format in SUM_FORMATS
    ]
    jobs += [
        [f"{name}:{format.name}" for name in ("nearest", "balls", "screens")] for format in SCREEN_FORMATS
    ]
    jobs += [["others:fastest"]]
    current = settings.current()
    memory = current.memory or settings.machine_memory()
    with settings.using(settings.Settings(current.threads, memory, current.progress)):
        run_tasks(finish, jobs, lambda *_: None, label="compiling", total=len(jobs), task_bytes=PROCESS_BYTES)


def _rehearse(*arguments: str, stderr: Any) -> subprocess.Popen[bytes]:
    # It must import this very fastgm, and nothing from the user's folder that this process would not.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", "fastgm.cli.rehearsals", *arguments]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(command, env=environment, stdin=quiet, stdout=quiet, stderr=stderr)


def _require_writable_cache() -> None:
    from fastgm.jit import cache_folder

    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError as error:
        raise WriteError(f"cannot write to {cache_folder()}: {error.strerror}; set NUMBA_CACHE_DIR") from None
