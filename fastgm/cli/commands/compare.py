"""Which scores got better or worse between reports of `fastgm evaluate`."""

import argparse

import fastgm as gm
from fastgm.cli.delivery import FAILED, deliver, output_for
from fastgm.cli.options import add_html_option
from fastgm.cli.output import print_notice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reports",
        metavar="REPORT",
        nargs="+",
        help="JSON reports or a .jsonl log, oldest first; the last two are tested",
    )
    add_html_option(parser)
    parser.add_argument("--fail-on-worse", action="store_true", help="exit with 1 if any score got worse")


def run(arguments: argparse.Namespace) -> int:
    from fastgm.data.writing import PAGE

    page = output_for("--html", arguments.html, PAGE)
    comparison = gm.compare(*arguments.reports)
    code = deliver(comparison, [(page, gm.Comparison.to_html)], as_json=arguments.json)
    failures = comparison.worse if arguments.fail_on_worse else []
    for change in failures:
        print_notice(
            f"failed: {change.score} of {change.model} got worse, from {change.old:.6g} to {change.new:.6g}"
        )
    return FAILED if failures else code
