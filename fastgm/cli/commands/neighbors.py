"""Exact nearest neighbours."""

import argparse
from pathlib import Path
from typing import IO, Any

import fastgm as gm
from fastgm.cli.options import SAMPLES_HELP, given
from fastgm.cli.output import print_json, print_table

COLUMNS = ("query", "rank", "index", "distance")
CSV_HEADER = ",".join(COLUMNS).encode() + b"\n"
LINES_SHOWN = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("queries", metavar="QUERIES", help=SAMPLES_HELP)
    parser.add_argument("data", metavar="DATA", nargs="?", help="default: the other queries")
    parser.add_argument("-k", type=int, help="neighbours for each query; default: 1")
    parser.add_argument("--metric", help="euclidean (the default) or cosine")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write them all to a .npz or .csv")


def run(arguments: argparse.Namespace) -> None:
    def search() -> Any:
        return gm.nearest_neighbors(arguments.queries, arguments.data, **given(arguments, "k", "metric"))

    if arguments.output is None:
        return _show(search(), arguments.json)
    from fastgm.data.writing import FileKind, Output, has_arrays, starts_with

    formats = {
        ".npz": (_write_npz, has_arrays("distances", "indices")),
        ".csv": (_write_csv, starts_with(CSV_HEADER)),
    }
    if arguments.output.suffix.lower() not in formats:
        raise gm.InputError(f"--output must end in .npz or .csv, not {arguments.output.name!r}")
    write, recognises = formats[arguments.output.suffix.lower()]
    kind = FileKind("a list of neighbours", recognises)
    output = Output(arguments.output, kind, inputs=[arguments.queries, arguments.data])
    found = search()
    with output.writing() as file:
        write(file, found)
    queries, k = found.indices.shape
    summary = {"queries": queries, "k": k, "output": str(arguments.output)}
    print_json(summary) if arguments.json else print_table(summary.items())


def _show(found: Any, as_json: bool) -> None:
    if as_json:
        return print_json(found._asdict())
    k = found.indices.shape[1]
    lines = zip(found.indices.flat[:LINES_SHOWN], found.distances.flat[:LINES_SHOWN], strict=True)
    print_table([COLUMNS, *((line // k, line % k + 1, *pair) for line, pair in enumerate(lines))])
    if found.indices.size > LINES_SHOWN:
        print(f"... and {found.indices.size - LINES_SHOWN:,} more; -o FILE or --json gives them all")


def _write_npz(file: IO[bytes], found: Any) -> None:
    import numpy as np

    np.savez(file, **found._asdict())


def _write_csv(file: IO[bytes], found: Any) -> None:
    file.write(CSV_HEADER)
    for query, (distances, indices) in enumerate(zip(*found, strict=True)):
        pairs = enumerate(zip(indices.tolist(), distances.tolist(), strict=True), 1)
        file.write(
            "".join(f"{query},{rank},{index},{distance!r}\n" for rank, (index, distance) in pairs).encode()
        )
