"""Encode images or texts once, into a .npy file that other commands take in their place."""

import argparse

from fastgm.cli.options import given
from fastgm.cli.output import print_json, print_notice, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE -o FILE.npy [options]"
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="images (a folder, quoted glob, zip, tar or uint8 array) or texts (.txt, .jsonl or FILE:FIELD)",
    )
    parser.add_argument(
        "-o", "--output", required=True, type=_npy_path, metavar="FILE.npy", help="where to save"
    )
    add_encoder_options(parser)


def add_encoder_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("features")
    group.add_argument(
        "--features",
        metavar="NAME",
        help="dinov2-small (the default for images), dinov2-base, dinov2-large, inception, clip, "
        "minilm (the default for texts), gpt2, gpt2-large, hf:NAME, hf:FOLDER, table or raw",
    )
    group.add_argument("--device", help="where the network runs, such as cuda; default: cpu")
    group.add_argument("--weights", metavar="PATH", help="a local file or folder in place of the download")


def run(arguments: argparse.Namespace) -> None:
    from fastgm.data.writing import ARRAY, FileKind, Output
    from fastgm.features.extract import encode_source
    from fastgm.features.feature_files import read_record, record_of, write_features

    kind = ARRAY
    if arguments.source.lower().endswith(".npy"):
        # `-o *.npy`, with the name forgotten, makes one array the output and the next the source.
        is_encoded = read_record(arguments.source) is not None
        kind = FileKind(
            "an earlier result of this command", lambda path: not is_encoded and bool(record_of(path))
        )
    output = Output(arguments.output, kind, inputs=[arguments.source])
    options = given(arguments, "device", "weights")
    encoder, items, rows = encode_source(arguments.source, arguments.features or "auto", **options)
    with output.writing() as file:
        write_features(file, rows, encoder.recipe, items.labels)
    for note in (*encoder.notes, *items.notes):
        print_notice(note)
    summary = {"output": arguments.output, "rows": len(rows), "features": rows.width}
    if arguments.json:
        return print_json({**summary, "recipe": encoder.recipe})
    print_table([*summary.items(), ("encoder", encoder.name)])


def _npy_path(text: str) -> str:
    if not text.lower().endswith(".npy"):
        raise argparse.ArgumentTypeError(f"must end in .npy, not {text!r}")
    return text
