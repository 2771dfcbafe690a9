"""Evaluate four built-in models, three of which have a fault."""

import argparse

from fastgm.cli.options import add_html_option
from fastgm.cli.output import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_html_option(parser)


def run(arguments: argparse.Namespace) -> None:
    from fastgm.evaluation.demo import FAULTS, demo_report

    report = demo_report()
    if arguments.html:
        report.to_html(arguments.html)
    if arguments.json:
        return print_json(report)
    print(f"{report}\n\nWhat each model does\n")
    print_table(FAULTS.items())
