"""Compile everything for this processor now, so that no later run has to. For container images."""

import argparse

import fastgm as gm
from fastgm.cli.output import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has only the common options."""


def run(arguments: argparse.Namespace) -> None:
    from fastgm.cli.compiling import compile_everything
    from fastgm.jit import cache_folder
    from fastgm.simd.processor import PROCESSOR_NAME

    compile_everything()
    facts = {
        "processor": PROCESSOR_NAME,
        "cache": str(cache_folder()),
        "cached_functions": len(list(cache_folder().glob("*.nbc"))),
    }
    if not facts["cached_functions"]:
        raise gm.InputError(f"nothing could be saved in {cache_folder()}")
    if arguments.json:
        return print_json(facts)
    print_table((name.replace("_", " "), value) for name, value in facts.items())
