"""Do the work on a real set once, and save it for other commands to take in its place."""

import argparse

import fastgm as gm
from fastgm.cli.evaluation_options import add_evaluation_options, evaluation_options
from fastgm.cli.options import SAMPLES_HELP
from fastgm.cli.output import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s REAL -o FILE [options]"
    parser.add_argument("real", metavar="REAL", help=f"{SAMPLES_HELP}; or a saved reference to add to")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="where to save it, as an npz")
    add_evaluation_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from fastgm.data.reference_files import is_reference_file
    from fastgm.data.writing import REFERENCE, Output

    updated = arguments.real if is_reference_file(arguments.real) else None
    output = Output(arguments.output, REFERENCE, inputs=[arguments.real], updates=updated)
    reference = gm.Reference(
        arguments.real, **{"metrics": "default" if updated else None} | evaluation_options(arguments)
    )
    reference.save(output)
    summary = {
        "output": arguments.output,
        "rows": len(reference),
        "features": reference.width,
        "bytes": output.path.stat().st_size,
        "fingerprint": reference.fingerprint,
    }
    print_json(summary) if arguments.json else print_table(summary.items())
