"""The options that `evaluate` and `reference` share. Each metric's own come from its class."""

import argparse
from pathlib import PurePath
from typing import Any

from fastgm.cli.options import add_kernel_options, chosen_kernel, given
from fastgm.scores import METRICS
from fastgm.scores.registry import default_scores, owners

MMD_OPTIONS = ("block_size", "rtol", "atol")


def baseline(text: str) -> bool | int | str:
    words: dict[str, bool | str] = {"auto": True, "half": "half", "none": False}
    if not text.isdecimal() and text not in words:
        raise argparse.ArgumentTypeError(f"{text!r} is not auto, half, none or a number of rows")
    return words[text] if text in words else int(text)


def not_a_file(text: str) -> str:
    """An option that takes several values also swallows any files that follow it."""
    if "=" not in text and (PurePath(text).suffix[1:2].isalpha() or "/" in text):
        raise argparse.ArgumentTypeError(f"{text!r} looks like a file; put the files before this option")
    return text


def add_evaluation_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("features")
    group.add_argument("--features", metavar="NAME", help="default: auto; see fastgm features --help")
    group.add_argument("--device", help="for an encoder, such as cuda; default: cpu")
    group.add_argument("--weights", metavar="PATH", help="local weights for the encoder")
    group.add_argument(
        "--column",
        dest="columns",
        action="append",
        metavar="NAME=TYPE",
        help="the type of a table's column: number, category, boolean, date, a date format, or skip",
    )
    group = parser.add_argument_group("metrics")
    names = dict.fromkeys([*owners(), *METRICS])
    group.add_argument(
        "--metrics",
        type=not_a_file,
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"default: {' '.join(default_scores('rows'))}; any of default, {', '.join(names)}",
    )
    group.add_argument(
        "--baseline",
        type=baseline,
        metavar="ROWS",
        help="rows a side: auto (the default), a number, half or none",
    )
    group.add_argument(
        "--findings", action=argparse.BooleanOptionalAction, help="look for faults; default: on"
    )
    group.add_argument("--seed", dest="rng", type=int, metavar="N", help="for shuffling; default: 0")
    for name, (option, default) in _flags().items():
        flags = [f"-{name}"] * (len(name) == 1) + [f"--{name.replace('_', '-')}"]
        shown = f"{default:.3g}" if isinstance(default, float) else default
        group.add_argument(
            *flags, type=option.parse, help=f"{option.help}; default: {shown}".replace("%", "%%")
        )
    group.add_argument("--block-size", type=int, metavar="ROWS", help="for the block estimator")
    group.add_argument("--rtol", type=float, help="anytime stops at this relative standard error")
    group.add_argument("--atol", type=float, help="anytime stops at this standard error")
    group.add_argument(
        "--time-budget",
        type=float,
        metavar="SECONDS",
        help="for the whole run, by scoring fewer rows; with --estimator anytime, for each such estimate",
    )
    add_kernel_options(parser)


def evaluation_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Only those that were typed, so that a reference's own can stand for the rest."""
    options = given(
        arguments,
        "features",
        "device",
        "weights",
        "columns",
        "metrics",
        "baseline",
        "findings",
        "rng",
        *_flags(),
    )
    of_estimator = given(arguments, *MMD_OPTIONS)
    (of_estimator if options.get("estimator") == "anytime" else options).update(
        given(arguments, "time_budget")
    )
    made_up = {"kernel": chosen_kernel(arguments), "mmd_options": of_estimator}
    return options | {name: value for name, value in made_up.items() if value}


def _flags() -> dict[str, tuple[Any, Any]]:
    """The options that are one flag each, with their defaults."""
    return {
        name: (option, getattr(metric, name))
        for metric in METRICS.values()
        for name, option in metric.options().items()
        if option.parse
    }
