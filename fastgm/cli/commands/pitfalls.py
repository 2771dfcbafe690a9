"""How metrics mislead: six experiments, with figures."""

import argparse
from typing import Any

import fastgm as gm
from fastgm.cli.options import SAMPLES_HELP, given
from fastgm.cli.output import cell, print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        metavar="NAME",
        nargs="?",
        help="objectives, discrete, likelihood, neighbors, parzen-convergence or parzen-kmeans; default: all",
    )
    parser.add_argument("--data", metavar="FILE", help=f"run NAME on your own data: {SAMPLES_HELP}")
    parser.add_argument(
        "--test", metavar="FILE", help="default: an .npz's test array, or a sixth of the data"
    )
    parser.add_argument("--out", metavar="DIR", help="draw DIR/NAME.png; needs the plots extra")
    parser.add_argument("--quick", action="store_true", help="generate fewer samples")


def run(arguments: argparse.Namespace) -> None:
    from fastgm.pitfalls.running import draw, figure_output

    if arguments.data is not None and arguments.name is None:
        raise gm.InputError(f"--data needs the NAME of one experiment: {', '.join(gm.pitfalls.NAMES)}")
    names = gm.pitfalls.NAMES if arguments.name is None else [arguments.name]
    inputs = [arguments.data, arguments.test]
    outputs = {name: figure_output(name, arguments.out, inputs) for name in names if arguments.out}
    findings = {}
    for name in names:
        findings[name] = gm.pitfalls.run(name, **given(arguments, "data", "test", "quick"))
        if not arguments.json:
            _show(name, findings[name])
    if arguments.json:
        print_json(findings.get(arguments.name, findings))
    for name, output in outputs.items():
        draw(findings[name], output)


def _show(name: str, finding: Any) -> None:
    details = ", ".join(f"{key}={cell(value)}" for key, value in finding.settings.items() if key != "name")
    print(f"{name}: {finding.title} ({details})\n")
    for title, table in finding.tables.items():
        rows = [(label, *(f"{value:.4g}" for value in row.values())) for label, row in table.items()]
        print_table([(title, *next(iter(table.values()))), *rows])
        print()
    print(f"Instead: {finding.advice}\n", flush=True)
