"""The options that `evaluate` and `reference` share."""

import argparse
from pathlib import PurePath
from typing import Any

from fastgm.cli.options import add_kernel_options, chosen_kernel, given
from fastgm.evaluation.scores import DEFAULT, SCORES

MMD_OPTIONS = ("block_size", "rtol", "atol", "time_budget")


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
    group = parser.add_argument_group("metrics")
    group.add_argument(
        "--metrics",
        type=not_a_file,
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"default: {' '.join(DEFAULT)}; any of default, prdc, memorization, {', '.join(SCORES)}",
    )
    group.add_argument(
        "--baseline",
        type=baseline,
        metavar="ROWS",
        help="rows a side: auto (the default), a number, half or none",
    )
    group.add_argument("--seed", dest="rng", type=int, metavar="N", help="for shuffling; default: 0")
    group.add_argument("-k", "--k", type=int, help="neighbours in a ball, for prdc; default: 5")
    group.add_argument("--ties", help="for prdc: inclusive (the default) or strict")
    group.add_argument(
        "--estimator",
        help="for mmd, kid and energy: unbiased (the default), biased, linear, block or anytime",
    )
    group.add_argument("--block-size", type=int, metavar="ROWS", help="for the block estimator")
    group.add_argument("--rtol", type=float, help="anytime stops at this relative standard error")
    group.add_argument("--atol", type=float, help="anytime stops at this standard error")
    group.add_argument("--time-budget", type=float, metavar="SECONDS", help="anytime stops after this long")
    add_kernel_options(parser)


def evaluation_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = given(arguments, "metrics", "baseline", "rng", "k", "ties", "estimator")
    return options | {"kernel": chosen_kernel(arguments), "mmd_options": given(arguments, *MMD_OPTIONS)}
