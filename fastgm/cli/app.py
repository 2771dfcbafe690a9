"""Parses the arguments, applies the settings, and turns errors into exit codes."""

import argparse
import atexit
import dataclasses
import gc
import io
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn

import fastgm as gm
from fastgm.cli.commands import all_commands
from fastgm.cli.output import cell, print_notice

BAD_INPUT, INTERRUPTED = 2, 130
CONNECT_SECONDS = 10


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: error: {cell(message)} (see {self.prog} --help)\n")


def build_parser() -> Parser:
    parser = Parser(prog="fastgm", description=gm.__doc__)
    parser.add_argument("--version", action="version", version=f"fastgm {gm.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in all_commands().items():
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(run=command.run, refuse=subparser.error, command=name)
        command.add_arguments(subparser)
        common = subparser.add_argument_group("options of every command")
        common.add_argument("--json", action="store_true", help="print strict JSON instead of a table")
        common.add_argument("--threads", type=int, metavar="N", help="default: every available core")
        common.add_argument("--memory", metavar="SIZE", help="bound on the working set, such as 4GB")
        common.add_argument("--precision", choices=("auto", "float64"), help="default: auto")
        common.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler")
        common.add_argument("--checkpoint", metavar="FOLDER", help="save progress here, and resume from it")
        common.add_argument(
            "--progress", action=argparse.BooleanOptionalAction, help="default: on if stderr is a terminal"
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Exit code 1 is the command's alone to give, and means a failed threshold."""
    code = 0
    if argv is None:
        # This process is ours. Looking for garbage among the imports would take a fifth of a short command.
        gc.set_threshold(10_000)
        atexit.register(gc.freeze)
    try:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        code = _run(argv)
        _flush_stdout()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python must not try to flush again at exit.
        sys.stdout = None
    except KeyboardInterrupt:
        print_notice("interrupted")
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("FASTGM_TRACEBACK"):
            traceback.print_exc()
        print_notice(f"error: {_described(error)}")
        with suppress(OSError):
            _flush_stdout()
        return BAD_INPUT
    return code


def _run(argv: Sequence[str] | None) -> int:
    arguments, unknown = build_parser().parse_known_args(argv)
    if unknown:
        # argparse would point to the top-level help, which lists no command's options.
        arguments.refuse(f"unrecognized arguments: {' '.join(unknown)}")
    with warnings.catch_warnings(), _configured(arguments):
        warnings.showwarning = lambda message, *_: print_notice(f"warning: {message}")
        return int(arguments.run(arguments) or 0)


def _flush_stdout() -> None:
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        sys.stdout = None
        raise OSError(f"cannot write to standard output: {error.strerror}") from None


def _described(error: Exception) -> str:
    cause = " ".join(str(error).splitlines())
    if isinstance(error, gm.InputError | OSError | MemoryError):
        return cause or "out of memory"
    return f"unexpected {type(error).__name__}: {cause} (FASTGM_TRACEBACK=1 shows where)"


@contextmanager
def _configured(arguments: argparse.Namespace) -> Iterator[None]:
    from fastgm.cli.compiling import first_use
    from fastgm.data.file_guard import one_run
    from fastgm.engine.tasks import settings

    names = ("threads", "memory", "precision", "checkpoint")
    options: dict[str, Any] = {name: getattr(arguments, name) for name in names}
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    options["progress"] = is_terminal if arguments.progress is None else arguments.progress
    with one_run(), ExitStack() as stack:
        if arguments.scheduler is not None:
            options["client"] = stack.enter_context(_connect(arguments.scheduler))
        chosen = stack.enter_context(gm.config(**options))
        notice = "compiling for this processor; later runs start at once"
        stack.enter_context(first_use(arguments.command, lambda: print_notice(notice)))
        if arguments.progress is None:
            stack.enter_context(settings.using(dataclasses.replace(chosen, announce=_first_only())))
        yield


def _first_only() -> Callable[[str], None]:
    said = False

    def announce(forecast: str) -> None:
        nonlocal said
        if not said:
            print_notice(f"{forecast}; others may follow (--progress shows each)")
        said = True

    return announce


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise gm.InputError('--scheduler needs Dask: run pip install ".[dask]" in the checkout') from None
    if not address:
        # Dask would start a cluster of its own.
        raise gm.InputError("--scheduler needs an address, such as tcp://host:8786")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise gm.InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    if not client.nthreads():
        print_notice(f"the scheduler at {address} has no workers yet; waiting for one")
    return client
