"""Options that several commands share."""

import argparse
from typing import Any

import fastgm as gm
from fastgm.errors import one_of

SAMPLES_HELP = "a file, FILE:KEY, a folder or a quoted glob"


def bandwidths(text: str) -> float | list[float] | str:
    """A number, several separated by commas, or a word for the library to judge."""
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        return text
    return numbers if len(numbers) > 1 else numbers[0]


def page_path(text: str) -> str:
    # `--html *.npy`, with the page's name forgotten, must not overwrite samples.
    if not text.lower().endswith((".html", ".htm")):
        raise argparse.ArgumentTypeError(f"must end in .html, not {text!r}")
    return text


def add_html_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--html", type=page_path, metavar="FILE", help="also write the report as a self-contained page"
    )


def add_kernel_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("kernel")
    group.add_argument(
        "--kernel", metavar="NAME", help="gaussian (the default), laplace, imq, polynomial or energy"
    )
    group.add_argument("--sigma", type=bandwidths, metavar="S", help="a number, a list (1,2,4) or median")
    group.add_argument("--degree", type=int, help="of the polynomial; default: 3")
    group.add_argument("--gamma", type=float, help="of the polynomial; default: 1 / features")
    group.add_argument("--coef0", type=float, help="of the polynomial; default: 1")


def chosen_kernel(arguments: argparse.Namespace) -> Any:
    """None if no kernel option was given."""
    options = given(arguments, "sigma", "degree", "gamma", "coef0")
    if not options and arguments.kernel is None:
        return None
    from fastgm.kernels import BY_COMMAND_NAME  # Loads Numba, which `--help` must not wait for.

    name = one_of("--kernel", arguments.kernel or "gaussian", BY_COMMAND_NAME)
    kernel = BY_COMMAND_NAME[name]
    for option in options.keys() - vars(kernel()).keys():
        raise gm.InputError(f"--{option} does not apply to the {name} kernel")
    return kernel(**options)


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The options that the user typed, so that the defaults live in the library alone."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}
