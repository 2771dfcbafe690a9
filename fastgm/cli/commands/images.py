"""Copied images, despite shifts, flips or collage."""

import argparse
from pathlib import Path
from typing import Any

import fastgm as gm
from fastgm.cli.options import SAMPLES_HELP, given
from fastgm.cli.output import print_json, print_table

LINES_SHOWN = 20


def image_shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("queries", metavar="QUERIES", help=f"generated images: {SAMPLES_HELP}")
    parser.add_argument("data", metavar="DATA", help="training images")
    parser.add_argument("--max-shift", type=int, metavar="PIXELS", help="default: 4")
    parser.add_argument("--patches", action="store_true", help="match small squares, not whole images")
    parser.add_argument("--patch-size", type=int, metavar="PIXELS", help="with --patches; default: 8")
    parser.add_argument("--stride", type=int, metavar="PIXELS", help="with --patches; default: 1")
    parser.add_argument(
        "--flips", action=argparse.BooleanOptionalAction, help="default: search mirror images"
    )
    parser.add_argument("--threshold", type=float, help="for a copy; default: 0.4, or 0.5 with --patches")
    parser.add_argument("--shape", type=image_shape, metavar="H,W[,C]", help="of one image, for flat rows")
    parser.add_argument("--channels", choices=("first", "last"), help="default: the axis with at most 4")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write every match to a .npz")


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from fastgm.data.writing import FileKind, Output, has_arrays

    for name in given(arguments, *(["max_shift"] if arguments.patches else ["patch_size", "stride"])):
        raise gm.InputError(
            f"--{name.replace('_', '-')} {'excludes' if arguments.patches else 'needs'} --patches"
        )
    options = given(arguments, "max_shift", "patch_size", "stride", "flips", "threshold", "shape", "channels")
    search = gm.patch_neighbors if arguments.patches else gm.image_neighbors
    output = None
    if arguments.output:
        if arguments.output.suffix.lower() != ".npz":
            raise gm.InputError(f"--output must end in .npz, not {arguments.output.name!r}")
        kind = FileKind("a list of matches", has_arrays("is_copy"))
        output = Output(arguments.output, kind, inputs=[arguments.queries, arguments.data])
    found = search(arguments.queries, arguments.data, **options)
    try:
        _show(found, arguments)
    finally:
        if output:
            with output.writing() as file:
                arrays: dict[str, Any] = found.arrays()
                np.savez(file, **arrays)


def _show(found: Any, arguments: argparse.Namespace) -> None:
    import numpy as np

    arrays: dict[str, Any] = found.arrays()
    if arguments.json:
        return print_json(found.to_dict() | ({} if arguments.output else arrays))
    copies = np.flatnonzero(found.is_copy)
    print(f"{len(copies):,} of {len(found.is_copy):,} queries are copies ({found.copy_share:.1%})")
    if len(copies):
        shown = {name: array for name, array in arrays.items() if array.ndim < 3 and name != "is_copy"}
        lines = [(row, *(array[row].tolist() for array in shown.values())) for row in copies[:LINES_SHOWN]]
        print_table([("query", *shown), *lines])
    if len(copies) > LINES_SHOWN:
        print(f"... and {len(copies) - LINES_SHOWN:,} more; -o FILE or --json gives them all")
