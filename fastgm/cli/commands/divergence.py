"""KL or Jensen-Shannon divergence from samples, in nats. For a few dimensions only."""

import argparse

import fastgm as gm
from fastgm.cli.options import SAMPLES_HELP, given
from fastgm.cli.output import estimate_rows, print_json, print_table

KINDS = {
    "kl": "kl_divergence",
    "reverse-kl": "reverse_kl_divergence",
    "js": "js_divergence",
    "js-distance": "js_distance",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("p", metavar="P", help=f"the data: {SAMPLES_HELP}")
    parser.add_argument("q", metavar="Q", help="the model's samples")
    parser.add_argument("--kind", choices=KINDS, default="kl", help="default: kl, which is KL(P, Q)")
    parser.add_argument(
        "-k", type=int, help="which neighbour to use; default: 1 for KL, 5 for Jensen-Shannon"
    )


def run(arguments: argparse.Namespace) -> None:
    result = getattr(gm, KINDS[arguments.kind])(arguments.p, arguments.q, **given(arguments, "k"))
    print_json(result) if arguments.json else print_table(estimate_rows(result))
