"""Finds an experiment by name, gives it its data, and saves its figure."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from fastgm.data import Samples
from fastgm.data.writing import FIGURE, Output
from fastgm.errors import InputError, generator, one_of
from fastgm.pitfalls import discrete, likelihood, neighbors, objectives, parzen_convergence, parzen_kmeans
from fastgm.pitfalls.finding import Finding, empty_figure
from fastgm.pitfalls.inputs import load

EXPERIMENTS = {
    "objectives": objectives.run,
    "discrete": discrete.run,
    "likelihood": likelihood.run,
    "neighbors": neighbors.run,
    "parzen-convergence": parzen_convergence.run,
    "parzen-kmeans": parzen_kmeans.run,
}
NAMES = tuple(EXPERIMENTS)


def run(
    name: str,
    *,
    data: Samples = None,
    test: Samples = None,
    out: str | os.PathLike[str] | None = None,
    quick: bool = False,
    rng: Any = 0,
) -> Finding:
    """Run one experiment on how a metric misleads.

    Parameters
    ----------
    name : str
        One of `NAMES`.
    data : samples, optional
        Or an .npz with the arrays train and test, and perhaps train_labels and test_labels.
        By default the data is generated.
    test : samples, optional
        Held-out rows. By default those of the .npz, or else a random sixth of `data`.
    out : path, optional
        A folder in which to draw NAME.png, which needs matplotlib.
    quick : bool
        Generate fewer samples. All of `data` is still used.
    rng : int or numpy.random.Generator

    Returns
    -------
    Finding
        Its `tables`, `advice` and `figure()`.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.pitfalls.run("discrete", quick=True).settings["data"]
    'generated'
    """
    experiment, rng = EXPERIMENTS[one_of("name", name, NAMES)], generator(rng)
    if data is None and test is not None:
        raise InputError("test was given without data")
    dataset = None if data is None else load(data, test, rng)
    output = None if out is None else figure_output(name, out, [data, test])
    finding = experiment(dataset, quick, rng)
    if output:
        draw(finding, output)
    source = "generated" if dataset is None else dataset.name
    return dataclasses.replace(finding, settings={"name": name, "data": source, **finding.settings})


def figure_output(name: str, folder: str | os.PathLike[str], inputs: list[Samples]) -> Output:
    """Where an experiment's figure will go. A bad folder or a missing library is reported now."""
    one_of("name", name, NAMES)
    empty_figure()
    Path(folder).mkdir(parents=True, exist_ok=True)
    return Output(Path(folder) / f"{name}.png", FIGURE, inputs=inputs)


def draw(finding: Finding, output: Output) -> None:
    with output.writing() as file:
        finding.figure().savefig(file, format="png")
