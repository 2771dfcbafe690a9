"""Parzen window log-likelihood of test rows, in nats."""

import argparse

import fastgm as gm
from fastgm.cli.options import SAMPLES_HELP, bandwidths, given
from fastgm.cli.output import estimate_rows, print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("samples", metavar="SAMPLES", help=f"the model's samples: {SAMPLES_HELP}")
    parser.add_argument("test", metavar="TEST", help="the real rows to score")
    parser.add_argument(
        "--sigma", type=bandwidths, metavar="S", help="a number, candidates (0.1,0.2) or auto"
    )
    parser.add_argument("--validation", metavar="FILE", help="real rows on which to choose sigma")


def run(arguments: argparse.Namespace) -> None:
    result = gm.parzen(arguments.samples, arguments.test, **given(arguments, "sigma", "validation"))
    print_json(result) if arguments.json else print_table(estimate_rows(result))
