"""Evaluate six built-in models, five of which have a fault."""

import argparse

import fastgm as gm
from fastgm.cli.delivery import deliver, output_for
from fastgm.cli.options import add_html_option
from fastgm.cli.output import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_html_option(parser)


def run(arguments: argparse.Namespace) -> int:
    from fastgm.data.writing import PAGE
    from fastgm.evaluation.demo import FAULTS, demo_report

    page = output_for("--html", arguments.html, PAGE)
    if not arguments.json:
        print("What each model does")
        print_table([*(("", *each) for each in FAULTS.items()), ("", "", "")])
    return deliver(demo_report(), [(page, gm.Report.to_html)], as_json=arguments.json)
