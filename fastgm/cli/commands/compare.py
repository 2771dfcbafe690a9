"""Which scores moved between two JSON reports of `fastgm evaluate`."""

import argparse

import fastgm as gm
from fastgm.cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD.json")
    parser.add_argument("new", metavar="NEW.json")


def run(arguments: argparse.Namespace) -> None:
    comparison = gm.compare(arguments.old, arguments.new)
    print_json(comparison) if arguments.json else print(comparison)
