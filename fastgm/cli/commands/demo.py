"""The main job on built-in data."""

import argparse

import fastgm as gm
from fastgm.cli.output import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has only the common options."""


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    real, faithful, shifted = np.random.default_rng(0).normal(size=(3, 5000, 32))
    scores = {"faithful": gm.mmd2(real, faithful), "shifted": gm.mmd2(real, shifted + 0.1)}
    if arguments.json:
        return print_json(scores)
    print_table(
        [("model", "MMD²", "standard error"), *((name, s.value, s.stderr) for name, s in scores.items())]
    )
