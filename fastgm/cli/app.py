"""Parses the arguments, applies the settings, and turns errors into exit codes."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import fastgm as gm
from fastgm.cli.commands import all_commands

BAD_INPUT, INTERRUPTED = 2, 130


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def build_parser() -> Parser:
    parser = Parser(prog="fastgm", description=gm.__doc__)
    parser.add_argument("--version", action="version", version=f"fastgm {gm.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in all_commands().items():
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(run=command.run)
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
    arguments = build_parser().parse_args(argv)
    try:
        with _configured(arguments):
            return int(arguments.run(arguments) or 0)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python must not try to flush again at exit.
        sys.stdout = None
        return 0
    except (gm.InputError, OSError, MemoryError) as error:
        print(f"fastgm: error: {' '.join(str(error).splitlines()) or 'out of memory'}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("fastgm: interrupted", file=sys.stderr)
        return INTERRUPTED


@contextmanager
def _configured(arguments: argparse.Namespace) -> Iterator[None]:
    from fastgm.jit import on_compile

    options: dict[str, Any] = {name: getattr(arguments, name) for name in ("threads", "memory", "precision")}
    options["progress"] = sys.stderr.isatty() if arguments.progress is None else arguments.progress
    with ExitStack() as stack:
        notice = "fastgm: compiling for this processor; later runs start at once"
        stack.enter_context(on_compile(lambda: print(notice, file=sys.stderr)))
        stack.enter_context(gm.config(**options))
        yield
