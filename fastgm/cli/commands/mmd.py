"""Squared maximum mean discrepancy between two sets, with its standard error."""

import argparse

import fastgm as gm
from fastgm.cli.options import SAMPLES_HELP, add_kernel_options, chosen_kernel, given
from fastgm.cli.output import estimate_rows, print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("x", metavar="X", help=f"the reference: {SAMPLES_HELP}")
    parser.add_argument("y", metavar="Y", help="the set to compare with it")
    parser.add_argument("--estimator", help="unbiased (the default), biased or linear")
    parser.add_argument("--seed", dest="rng", type=int, metavar="N", help="for shuffling; default: 0")
    parser.add_argument("--shuffle", action=argparse.BooleanOptionalAction, help="default: on")
    add_kernel_options(parser)


def run(arguments: argparse.Namespace) -> None:
    options = given(arguments, "estimator", "rng", "shuffle")
    result = gm.mmd2(arguments.x, arguments.y, kernel=chosen_kernel(arguments), **options)
    if arguments.json:
        return print_json(result)
    rows = estimate_rows(result)
    if len(result.per_sigma) > 1:
        rows += [
            (f"MMD² at sigma {s:g}", value) for s, value in zip(result.sigma, result.per_sigma, strict=True)
        ]
    print_table(rows)
