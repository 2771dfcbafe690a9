"""Score one or more generated sets against real data, and say what is wrong with each."""

import argparse
import os
import time
from typing import Any

import fastgm as gm
from fastgm.cli.delivery import FAILED, deliver, output_for
from fastgm.cli.evaluation_options import add_evaluation_options, evaluation_options, not_a_file
from fastgm.cli.options import SAMPLES_HELP, add_html_option, given
from fastgm.cli.output import print_json, print_notice


def threshold(text: str) -> tuple[str, float]:
    name, _, number = not_a_file(text).partition("=")
    try:
        return name, float(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form kid=0.01") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s REAL GENERATED [GENERATED ...] [options]"
    parser.add_argument("real", metavar="REAL", help=f"a saved reference, or {SAMPLES_HELP}")
    parser.add_argument(
        "generated", metavar="GENERATED", nargs="+", help="one set for each model, or NAME=SET"
    )
    parser.add_argument("--holdout", metavar="FILE", help="real rows that the models never saw")
    parser.add_argument("--labels", metavar="FILE", help="the class of each real row, or a table's column")
    parser.add_argument(
        "--generated-labels",
        action="append",
        metavar="FILE",
        help="the class asked of each generated row; once, or once for each model",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="also write the JSON report here")
    add_html_option(parser)
    parser.add_argument("--real-rows", action="store_true", help="let the page show real rows of a table")
    parser.add_argument("--csv", metavar="FILE", help="also write a line for each model and score")
    parser.add_argument("--markdown", metavar="FILE", help="also write a table with a row for each model")
    parser.add_argument("--log", metavar="FILE", help="add the report to this .jsonl history")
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
    started = time.monotonic()
    from fastgm.data.writing import PAGE, REPORT
    from fastgm.evaluation.report import CSV, LOG, MARKDOWN
    from fastgm.evaluation.run import forecast_text
    from fastgm.report.whole import check_thresholds

    outputs: list[tuple[Any, Any]] = [
        (output_for("--output", arguments.output, REPORT, ".json"), gm.Report.to_json),
        (output_for("--log", arguments.log, LOG, ".jsonl"), gm.Report.log_line),
        (output_for("--csv", arguments.csv, CSV, ".csv"), gm.Report.to_csv),
        (output_for("--markdown", arguments.markdown, MARKDOWN, ".md"), gm.Report.to_markdown),
        (
            output_for("--html", arguments.html, PAGE),
            lambda report: report.to_html(real_rows=arguments.real_rows),
        ),
    ]
    models, labels = _models(arguments.generated, arguments.generated_labels)
    evaluator = gm.Evaluator(
        arguments.real, **evaluation_options(arguments), **given(arguments, "holdout", "labels")
    )
    checked = evaluator.start(models, labels, started)
    thresholds: list[Any] = [
        (side, *each) for side in ("above", "below") for each in getattr(arguments, f"fail_{side}")
    ]
    for _, name, limit in thresholds:
        check_thresholds({name: limit}, checked.scores)
    if arguments.dry_run:
        seconds = checked.seconds()
        print_json({"seconds": seconds}) if arguments.json else print(forecast_text(seconds))
        return 0
    report = checked.report()
    code = deliver(report, outputs, as_json=arguments.json)
    failures = [each for side, name, limit in thresholds for each in report.failures(**{side: {name: limit}})]
    for model, score, value, side, limit in failures:
        problem = "could not be computed" if value is None else f"is {value:.6g}, {side} {limit:g}"
        print_notice(f"failed: {score} of {model} {problem}")
    return FAILED if failures else code


def _models(typed: list[str], labels: list[str] | None) -> tuple[dict[str, str], Any]:
    """The sets by name, and their labels. A shell sorts step_10 before step_2, which is put right."""
    from fastgm.report.steps import in_order_of_steps

    models = dict(map(_named, typed))
    if len(models) < len(set(typed)):
        raise gm.InputError("two of the generated sets have the same name")
    if labels and len(labels) not in (1, len(models)):
        raise gm.InputError(f"give --generated-labels once, or once for each of the {len(models)} models")
    by_model = labels and dict(zip(models, labels * len(models) if len(labels) == 1 else labels, strict=True))
    return {name: models[name] for name in in_order_of_steps(list(models))}, by_model


def _named(text: str) -> tuple[str, str]:
    """A path may hold an equals sign, as in lr=0.1/samples.npy, so what exists comes first."""
    from fastgm.data.readers.paths import find_files

    name, _, path = text.partition("=")
    if not name or not path or os.path.exists(text):  # noqa: PTH110 (Path.exists raises on a long selector)
        return text, text
    try:
        find_files(text)
    except gm.InputError:
        return name, path
    return text, text
