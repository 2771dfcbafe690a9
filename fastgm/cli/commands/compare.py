"""Which scores got better or worse between reports of `fastgm evaluate`."""

import argparse

import fastgm as gm
from fastgm.cli.delivery import FAILED, deliver
from fastgm.cli.output import print_notice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reports",
        metavar="REPORT",
        nargs="+",
        help="JSON reports or a .jsonl log, oldest first; the last two are tested",
    )
    parser.add_argument("--fail-on-worse", action="store_true", help="exit with 1 if any score got worse")


def run(arguments: argparse.Namespace) -> int:
    comparison = gm.compare(*arguments.reports)
    code = deliver(comparison, [], as_json=arguments.json)
    failures = comparison.worse if arguments.fail_on_worse else []
    for change in failures:
        print_notice(
            f"failed: {change.score} of {change.model} got worse, from {change.old:.6g} to {change.new:.6g}"
        )
    return FAILED if failures else code
