"""The Inception Score, from a classifier's outputs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csc_array
from scipy.special import entr

from fastgm.data import Rows, Samples, as_rows
from fastgm.engine.tasks.runner import run_tasks
from fastgm.errors import InputError, generator, one_of, whole_number
from fastgm.metrics.blocks import row_blocks
from fastgm.results import Estimate, mean_and_stderr

SUM_TOLERANCE = 0.01  # Probabilities stored as bfloat16 miss 1 by up to 0.004.
BLOCK_VALUES = 2**17
# Its exponential is 0.
LOWEST_LOG = -800.0


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class InceptionScore(Estimate):
    """The result of `inception_score`. Its value is the mean over splits.

    Attributes
    ----------
    std : float
        The spread of `per_split`, as papers print it.
    unsplit : float
        The score of all rows at once.
    per_split : ndarray

    Examples
    --------
    >>> import numpy as np
    >>> import fastgm as gm
    >>> round(gm.inception_score(np.eye(4).repeat(5, axis=0)).unsplit, 9)
    4.0
    """

    std: float
    unsplit: float
    per_split: np.ndarray


def inception_score(
    predictions: Samples, *, kind: str = "auto", splits: int = 10, shuffle: bool = True, rng: Any = 0
) -> InceptionScore:
    """The Inception Score: exp(mean_i KL(p_i ‖ mean_j p_j)) within each split of the rows, averaged.

    Parameters
    ----------
    predictions : samples
        One row of class logits or probabilities for each generated sample.
    kind : {"auto", "logits", "probabilities"}
        "auto" takes any negative value to mean logits.
    splits : int
    shuffle : bool
        Deal rows to splits at random. Consecutive splits of class-sorted rows would each hold one
        class and score about 1. False gives the original code's consecutive splits.
    rng : int or numpy.random.Generator
        For shuffling.

    Returns
    -------
    InceptionScore
        The mean over splits, with `std`, `unsplit` and `per_split`.

    Examples
    --------
    >>> import numpy as np
    >>> import fastgm as gm
    >>> round(gm.inception_score(np.eye(4).repeat(5, axis=0), splits=1).value, 9)
    4.0
    """
    kind = one_of("kind", kind, ("auto", "logits", "probabilities"))
    splits = whole_number("splits", splits)
    rows = as_rows(predictions, "predictions")
    if rows.width < 2:
        raise InputError(f"{rows.name} has one value per row, but needs a logit or probability per class")
    rows.require(2 * splits, f"the Inception Score with splits={splits}")
    blocks = row_blocks(rows, max(BLOCK_VALUES // rows.width, 1))
    if kind == "auto":
        kind = "logits" if any((rows.read(*block) < 0).any() for block in blocks) else "probabilities"

    sizes = np.diff(np.arange(splits + 1) * len(rows) // splits)
    split_of = np.repeat(np.arange(splits), sizes)
    if shuffle:
        generator(rng).shuffle(split_of)
    class_totals, entropy_totals = np.zeros((splits, rows.width)), np.zeros(splits)

    def totals(block: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The splits that these rows are in, and their sums of probabilities and of entropies."""
        weights, logs = (_from_logits if kind == "logits" else _from_probabilities)(rows, *block)
        sums = weights.sum(axis=1)
        entropies = np.log(sums) - np.einsum("ij,ij->i", weights, logs) / sums
        present, places = np.unique(split_of[slice(*block)], return_inverse=True)
        normalising = csc_array((1 / sums, places, np.arange(len(sums) + 1)), (len(present), len(sums)))
        return present, normalising @ weights, np.bincount(places, entropies)

    def merge(_: tuple[int, int], found: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
        class_totals[found[0]] += found[1]
        entropy_totals[found[0]] += found[2]

    run_tasks(totals, blocks, merge, label="Inception Score", total=len(blocks), uses_blas=False)
    per_split = np.array(list(map(_score, class_totals, entropy_totals, sizes, strict=True)))
    value, stderr = mean_and_stderr(per_split)
    return InceptionScore(
        name="Inception Score",
        value=value,
        stderr=stderr,
        std=float(per_split.std()),
        unsplit=_score(class_totals.sum(axis=0), entropy_totals.sum(), len(rows)),
        per_split=per_split,
        settings={"n": len(rows), "kind": kind, "splits": splits, "shuffle": shuffle},
    )


def _score(class_totals: np.ndarray, entropy_total: float, count: int) -> float:
    """The mean KL is the entropy of the mean minus the mean entropy, which one pass can give."""
    return math.exp(max(entr(class_totals / count).sum() - entropy_total / count, 0))


def _from_logits(rows: Rows, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights in proportion to each row's probabilities, and their logarithms, which are finite."""
    logs = rows.read(start, stop).astype(np.float64)
    largest = logs.max(axis=1)
    if not (usable := np.isfinite(largest)).all():  # Some of a row's logits may be -inf.
        rows.refuse(start + int(usable.argmin()))
    logs -= largest[:, None]
    np.maximum(logs, LOWEST_LOG, out=logs)
    return np.exp(logs), logs


def _from_probabilities(rows: Rows, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """As `_from_logits`."""
    block = rows.read_float64(start, stop)
    sums = block.sum(axis=1)
    bad = (np.abs(sums - 1) > SUM_TOLERANCE) | (block.min(axis=1) < 0)
    if bad.any():
        row = int(bad.argmax())
        cause = "has a negative value" if block[row].min() < 0 else f"sums to {sums[row]:.6g}"
        raise InputError(
            f"{rows.locate(start + row)} {cause}, so it does not hold probabilities; "
            "pass kind='logits' if these are logits"
        )
    logs = np.maximum(block, np.finfo(np.float64).tiny)
    return block, np.log(logs, out=logs)
