"""KL or Jensen-Shannon divergence from samples, in nats. In many dimensions, a lower bound."""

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
    if arguments.json:
        print_json(result)
        return
    (name, value), *others = estimate_rows(result)
    print_table([(name, f"at least {value:.6g}" if "bound" in result.settings else value), *others])
