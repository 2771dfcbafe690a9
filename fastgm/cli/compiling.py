"""Has other processes fill the compile cache. Within one, Numba compiles one function at a time."""

import atexit
import gc
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from fastgm.engine.tasks import settings
from fastgm.errors import WriteError
from fastgm.jit import cache_folder, on_compile

# Ample for a process that compiles.
PROCESS_BYTES = 10**9
# These reach their searches, which take longest to compile, only after seconds of other compiling.
COMMANDS_WITH_LATE_SEARCHES = ("evaluate", "demo", "reference")


@contextmanager
def first_use(command: str, announce: Callable[[], None]) -> Iterator[None]:
    """If the command has to compile, say so, and have a spare core compile what it will need later."""

    def started() -> None:
        announce()
        # Collecting the compiler's objects would delay the exit by half a second.
        atexit.register(gc.freeze)
        has_room = current.thread_count > 1 and settings.machine_memory() > 2 * PROCESS_BYTES
        if command in COMMANDS_WITH_LATE_SEARCHES and has_room:
            with suppress(OSError):
                _require_writable_cache()
                helper = stack.enter_context(
                    _rehearse("fastest", "balls", "nearest", stderr=subprocess.DEVNULL)
                )
                stack.callback(helper.kill)

    current = settings.current()
    with ExitStack() as stack, on_compile(started):
        yield


def compile_everything() -> None:
    """Every rehearsal in every number format, in as many processes at once as there are threads."""
    from fastgm.engine.tasks.runner import run_tasks, stop_flag
    from fastgm.tiles.formats import SCREEN_FORMATS, SUM_FORMATS

    def finish(job: tuple[str, ...]) -> None:
        with tempfile.TemporaryFile() as errors, _rehearse(*job, stderr=errors) as process:
            while process.poll() is None and not stop_flag()[0]:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
            process.kill()
            if process.wait():
                errors.seek(0)
                cause = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise ChildProcessError(f"compiling for {job[0]} failed: {cause or process.returncode}")

    _require_writable_cache()
    jobs: list[tuple[str, ...]] = [
        (format.name, name) for name in ("kernels", "permutations") for format in SUM_FORMATS
    ]
    jobs += [(format.name, "nearest", "balls", "screens") for format in SCREEN_FORMATS]
    jobs += [(format.name, "windows") for format in SUM_FORMATS]
    jobs += [("fastest", "others")]
    current = settings.current()
    memory = current.memory or settings.machine_memory()
    with settings.using(settings.Settings(current.threads, memory, current.progress)):
        run_tasks(finish, jobs, lambda *_: None, label="compiling", total=len(jobs), task_bytes=PROCESS_BYTES)


def _rehearse(*arguments: str, stderr: Any) -> "subprocess.Popen[bytes]":
    # It must import this very fastgm, and nothing from the user's folder that this process would not.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", "fastgm.cli.rehearsals", *arguments]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(command, env=environment, stdin=quiet, stdout=quiet, stderr=stderr)


def _require_writable_cache() -> None:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError as error:
        raise WriteError(f"cannot write to {cache_folder()}: {error.strerror}; set NUMBA_CACHE_DIR") from None
