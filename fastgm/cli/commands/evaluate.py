"""Score one or more generated sets against real data: fidelity, diversity and memorisation."""

import argparse
import sys
from contextlib import ExitStack
from typing import Any

import fastgm as gm
from fastgm.cli.evaluation_options import add_evaluation_options, evaluation_options, not_a_file
from fastgm.cli.options import SAMPLES_HELP, add_html_option, given
from fastgm.cli.output import print_json
from fastgm.tables import cell

FAILED = 1


def threshold(text: str) -> tuple[str, float]:
    name, _, number = not_a_file(text).partition("=")
    try:
        return name, float(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form kid=0.01") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s REAL GENERATED [GENERATED ...] [options]"
    parser.add_argument("real", metavar="REAL", help=f"a saved reference, or {SAMPLES_HELP}")
    parser.add_argument("generated", metavar="GENERATED", nargs="+", help="one set for each model")
    parser.add_argument("--holdout", metavar="FILE", help="real rows that the models never saw")
    parser.add_argument("--labels", metavar="FILE", help="the class of each real row")
    parser.add_argument("--near", type=float, metavar="RATIO", help="the limit for a near copy; default: 1/3")
    parser.add_argument("--cells", type=int, metavar="N", help="for the data-copying test; default: 3")
    parser.add_argument("-o", "--output", metavar="FILE", help="also write the JSON report here")
    add_html_option(parser)
    for side in ("above", "below"):
        parser.add_argument(
            f"--fail-{side}",
            type=threshold,
            nargs="+",
            action="extend",
            default=[],
            metavar="SCORE=X",
            help=f"exit with 1 if a model's score is {side} X",
        )
    parser.add_argument("--dry-run", action="store_true", help="only say how long it would take")
    add_evaluation_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from fastgm.data.writing import replacing
    from fastgm.evaluation.report import check_thresholds
    from fastgm.evaluation.run import Evaluation

    models = {path: path for path in arguments.generated}
    options = evaluation_options(arguments) | given(arguments, "holdout", "labels", "near", "cells")
    evaluation = Evaluation(arguments.real, models, **options)
    for name, limit in (*arguments.fail_above, *arguments.fail_below):
        check_thresholds({name: limit}, evaluation.metrics)
    if arguments.dry_run:
        return _forecast(evaluation.seconds(), arguments.json)
    with ExitStack() as stack:
        inputs = [arguments.real, *models, arguments.holdout, arguments.labels]
        if arguments.output:
            if not arguments.output.lower().endswith(".json"):
                raise gm.InputError(f"--output must end in .json, not {arguments.output!r}")
            file = stack.enter_context(replacing(arguments.output, inputs=inputs))
        if arguments.html is not None:
            page = stack.enter_context(replacing(arguments.html, inputs=inputs))
        report = evaluation.run()
        if arguments.output:
            file.write(report.to_json().encode())
        if arguments.html:
            from fastgm.evaluation.page.render import report_html

            page.write(report_html(report, whole_page=True).encode())
    return _show(report, arguments)


def _forecast(seconds: float, as_json: bool) -> int:
    from fastgm.evaluation.duration import forecast_text

    print_json({"seconds": seconds}) if as_json else print(forecast_text(seconds))
    return 0


def _show(report: Any, arguments: argparse.Namespace) -> int:
    failures = [
        failure
        for side in ("above", "below")
        for name, limit in getattr(arguments, f"fail_{side}")
        for failure in report.failures(**{side: {name: limit}})
    ]
    try:
        print_json(report) if arguments.json else print(report)
        sys.stdout.flush()
    except BrokenPipeError:
        # A reader that stops early must not turn a failed threshold into a pass.
        sys.stdout = None
    for model, score, value, side, limit in failures:
        problem = "could not be computed" if value is None else f"is {value:.6g}, {side} {limit:g}"
        print(f"fastgm: failed: {score} of {cell(model)} {problem}", file=sys.stderr)
    return FAILED if failures else 0
