"""Exact nearest neighbours, or all the rows within a radius."""

import argparse
from collections.abc import Iterator
from itertools import islice, pairwise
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
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("-k", type=int, help="neighbours for each query; default: 1")
    extent.add_argument("--radius", type=float, help="find every row within this distance; 0 finds copies")
    parser.add_argument("--metric", help="euclidean (the default), cosine, or inner_product (largest first)")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write them all to a .npz or .csv")


def run(arguments: argparse.Namespace) -> None:
    if arguments.output is None:
        return _show(_search(arguments), arguments.json)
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
    found = _search(arguments)
    with output.writing() as file:
        write(file, found)
    if "indptr" in found:
        summary: dict[str, Any] = {"queries": len(found["indptr"]) - 1, "pairs": len(found["indices"])}
    else:
        summary = dict(zip(("queries", "k"), found["indices"].shape, strict=True))
    summary["output"] = str(arguments.output)
    print_json(summary) if arguments.json else print_table(summary.items())


def _search(arguments: argparse.Namespace) -> dict[str, Any]:
    """`distances` and `indices`. For a radius they are flat, and `indptr` says where each query's start."""
    sets = arguments.queries, arguments.data
    if arguments.radius is None:
        return gm.nearest_neighbors(*sets, **given(arguments, "k", "metric"))._asdict()
    matrix = gm.neighbors_within(*sets, **given(arguments, "radius", "metric"))
    return {"distances": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}


def _lines(found: dict[str, Any]) -> Iterator[tuple[int, int, int, float]]:
    """The values of COLUMNS, each query's nearest first."""
    distances, indices = found["distances"], found["indices"]
    spans = (
        (slice(*ends) for ends in pairwise(found["indptr"].tolist()))
        if "indptr" in found
        else range(len(indices))
    )
    for query, span in enumerate(spans):
        pairs: Any = zip(distances[span].tolist(), indices[span].tolist(), strict=True)
        for rank, (distance, index) in enumerate(sorted(pairs) if "indptr" in found else pairs, 1):
            yield query, rank, index, distance


def _show(found: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(found)
    print_table([COLUMNS, *islice(_lines(found), LINES_SHOWN)])
    if found["indices"].size > LINES_SHOWN:
        print(f"... and {found['indices'].size - LINES_SHOWN:,} more; -o FILE or --json gives them all")


def _write_npz(file: IO[bytes], found: dict[str, Any]) -> None:
    import numpy as np

    np.savez(file, **found)


def _write_csv(file: IO[bytes], found: dict[str, Any]) -> None:
    file.write(CSV_HEADER)
    lines = (f"{query},{rank},{index},{distance!r}\n" for query, rank, index, distance in _lines(found))
    while text := "".join(islice(lines, 2**12)):
        file.write(text.encode())
