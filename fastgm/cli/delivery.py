"""Handing over a result: on stdout and in files, none of which can cost the user another."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import fastgm as gm
from fastgm.cli.output import print_json, print_notice

FAILED, NOT_WRITTEN = 1, 2
PLAIN = {"±": "+-", "≥": ">=", "…": "~", "×": "x", "²": "^2", "é": "e"}


def output_for(flag: str, path: str | None, kind: Any, suffix: str = "") -> Any:
    """An `Output`, checked now, or None if the flag was not given."""
    from fastgm.data.writing import Output

    if path is not None and not path.lower().endswith(suffix):
        raise gm.InputError(f"{flag} must end in {suffix}, not {path!r}")
    return None if path is None else Output(path, kind)


def deliver(result: Any, outputs: Sequence[tuple[Any, Callable[[Any], Any]]], *, as_json: bool) -> int:
    """Print the result, and write each output with its view of it. Returns the exit code."""
    code = 0
    steps = [("the standard output", functools.partial(_print, result, as_json))]
    steps += [
        (output.name, functools.partial(_write, output, view, result)) for output, view in outputs if output
    ]
    for name, step in steps:
        try:
            step()
        except Exception as error:
            print_notice(
                f"error: {error}"
                if isinstance(error, gm.InputError)
                else f"error: cannot write {name}: {error!r}"
            )
            code = NOT_WRITTEN
    return code


def _print(result: Any, as_json: bool) -> None:
    try:
        print_json(result) if as_json else print(_encodable(str(result)))
        sys.stdout.flush()
    except OSError as error:
        # Python must not try to flush again at exit. A reader such as `head` may stop when it likes.
        sys.stdout = None
        if not isinstance(error, BrokenPipeError):
            raise


def _encodable(text: str) -> str:
    """With plain stand-ins for our own symbols, where the terminal lacks them."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.translate(
        {ord(symbol): plain for symbol, plain in PLAIN.items() if not symbol.encode(encoding, "ignore")}
    )


def _write(output: Any, view: Callable[[Any], Any], result: Any) -> None:
    (output.append if output.name.lower().endswith(".jsonl") else output.write)(view(result))
