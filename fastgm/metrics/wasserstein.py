"""The sliced Wasserstein distance, and MIND."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows, Samples, concatenate, matching_rows
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.progress import progress_bar
from fastgm.engine.tasks.runner import one_pool, run_tasks
from fastgm.errors import InputError, generator, whole_number
from fastgm.metrics.vectors import real_array
from fastgm.results import Estimate, Influence, mean_and_stderr
from fastgm.tiles.frame import Frame
from fastgm.tiles.framing import framed_block

# Directions are multiplied in groups whose projections fit in this. A large memory budget holds several.
GROUP_BYTES = 2**27
# Entries in a task's block of rows, and in its batch of projections to sort.
BLOCK_ENTRIES, SORTED_ENTRIES = 2**18, 2**16
TOUCHED_ENTRIES = 2**21
# In multiply-adds. Below it, float32 would save a few milliseconds at most.
LEAST_FLOAT32_WORK = 2**30
# float32 keeps the distance to about 1e-6 while it is at least this share of a projection's spread.
LEAST_FLOAT32_DISTANCE = 2e-3
LONGEST_FLOAT32_ROW = 1e15
# In multiply-adds: about as long as starting a thread.
LEAST_THREADED_WORK = 2**23


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SlicedWasserstein(Estimate):
    """The result of `sliced_wasserstein`.

    Attributes
    ----------
    mind : Estimate
        3 d times the squared distance.
    projection_stderr : float or None
        The error that comes from drawing only so many directions. `stderr` holds them fixed.
    per_projection : ndarray
        The squared Wasserstein distance along each direction.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.sliced_wasserstein([[0, 0]], [[3, 4]], projections=[[1, 0], [0, 1]]).per_projection.tolist()
    [9.0, 16.0]
    """

    mind: Estimate
    projection_stderr: float | None
    per_projection: np.ndarray


@one_pool()
def sliced_wasserstein(x: Samples, y: Samples, *, projections: Any = 1000, rng: Any = 0) -> SlicedWasserstein:
    """The sliced 2-Wasserstein distance: sqrt(mean_θ ∫ (F_θ⁻¹(t) - G_θ⁻¹(t))² dt).

    F_θ and G_θ are the distributions of x·θ and y·θ. Two samples of one distribution score above 0,
    more so with fewer rows, so compare models at one sample size.

    Parameters
    ----------
    x, y : samples
        They may differ in size.
    projections : int or array of shape (d, count)
        How many random unit directions to draw, or the directions as columns, which are used as given.
    rng : int or numpy.random.Generator
        For the directions.

    Returns
    -------
    SlicedWasserstein
        The distance with its standard error, and `mind`.

    References
    ----------
    Bonneel, Rabin, Peyré and Pfister, "Sliced and Radon Wasserstein barycenters of measures" (2015).

    Examples
    --------
    >>> import fastgm as gm
    >>> result = gm.sliced_wasserstein([0.0, 1.0, 5.0], [2.0, 3.0, 7.0])
    >>> round(result.value, 9), round(result.mind.value, 9)
    (2.0, 12.0)
    """
    x, y = matching_rows(x=x, y=y)
    count, directions = _directions(projections, x.width, rng)
    frame = choose_frame(concatenate([x, y], f"{x.name} and {y.name}"))
    lengths = np.concatenate([lengths_of(x, frame), lengths_of(y, frame)])
    use_float32 = (
        settings.current().precision == "auto"
        and np.float64 not in (x.dtype, y.dtype)
        and len(lengths) * x.width * count >= LEAST_FLOAT32_WORK
        and lengths.max() < LONGEST_FLOAT32_ROW
    )
    if use_float32:
        squares, potentials, longest = _transport(x, y, frame, count, directions, np.float32)
        spread = longest * math.sqrt(np.square(lengths).mean() / x.width)
        use_float32 = math.sqrt(squares.mean()) >= LEAST_FLOAT32_DISTANCE * spread
    if not use_float32:
        squares, potentials, _ = _transport(x, y, frame, count, directions, np.float64)
    chosen = {"projections": count, "n_x": len(x), "n_y": len(y)}
    return _result(squares, potentials, frame.unit, x.width, np.ndim(projections) == 0, chosen)


def _directions(projections: Any, width: int, rng: Any) -> tuple[int, Callable[[int], Iterator[np.ndarray]]]:
    """Their count, and a function that yields them as rows, so many at a time. It can be called again."""
    if np.ndim(projections):
        given = real_array("projections", projections)
        if given.ndim != 2 or len(given) != width or not np.isfinite(given).all():
            raise InputError(f"projections must be finite and of shape ({width}, count), not {given.shape}")
        return given.shape[1], lambda size: (given.T[span] for span in blocks(given.shape[1], size))
    count, source = whole_number("projections", projections), generator(rng).spawn(1)[0]

    def draw(size: int) -> Iterator[np.ndarray]:
        fresh = copy.deepcopy(source)
        for span in blocks(count, size):
            drawn = fresh.standard_normal((span.stop - span.start, width))
            drawn /= np.sqrt(np.einsum("ij,ij->i", drawn, drawn))[:, None]
            yield drawn

    return count, draw


def _transport(
    x: Rows, y: Rows, frame: Frame, count: int, directions: Callable[[int], Iterator[np.ndarray]], dtype: type
) -> tuple[np.ndarray, list[np.ndarray], float]:
    """Each direction's squared distance, each row's summed potential, and the longest direction's length."""
    matching, rows = _Matching(len(x), len(y)), len(x) + len(y)
    fitting = max(GROUP_BYTES // (rows * np.dtype(dtype).itemsize + 12 * x.width), 1)
    step = min(max(SORTED_ENTRIES // rows, 1), fitting)
    size = fitting - fitting % step
    # Whole groups, of whole tasks, so that memory changes no bit.
    held = min(size * max(settings.current().memory_budget // (2 * GROUP_BYTES), 1), count)
    projected = _touched(held, rows, dtype)
    squares, potentials, longest = [], [np.zeros(len(x)), np.zeros(len(y))], 0.0

    def merge(_: slice, found: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
        squares.append(found[0])
        potentials[0] += found[1]
        potentials[1] += found[2]

    with serial_blas(), progress_bar("sliced Wasserstein", count) as advance:
        for group in directions(held):
            longest = max(longest, math.sqrt(np.einsum("ij,ij->i", group, group).max()))
            _project(x, y, frame, group.astype(dtype, copy=False), size, projected[: len(group)])
            run_tasks(
                lambda span: matching.transport(projected[span, : len(x)], projected[span, len(x) :]),
                blocks(len(group), step),
                merge,
                label="sorting projections",
                total=len(group),
                amount=lambda span: span.stop - span.start,
                task_bytes=32 * rows * min(step, count),
            )
            advance(len(group))
    return np.concatenate(squares), potentials, longest


def _touched(height: int, width: int, dtype: type) -> np.ndarray:
    """Each projecting task writes to every row, so the first of them would wait for all the pages."""
    array: np.ndarray = np.empty(height * width, dtype)
    spans = list(blocks(array.size, TOUCHED_ENTRIES))
    run_tasks(
        lambda span: array[span][::512].fill(0), spans, lambda *_: None, label="allocating", total=len(spans)
    )
    return array.reshape(height, width)


def _project(x: Rows, y: Rows, frame: Frame, directions: np.ndarray, group: int, out: np.ndarray) -> None:
    def project(task: tuple[Rows, slice, np.ndarray]) -> None:
        rows, span, columns = task
        block = framed_block(rows.read(span.start, span.stop), frame, out.dtype.type)
        for some in blocks(len(directions), group):
            np.matmul(directions[some], block.T, out=columns[some, span])

    size = min(max(BLOCK_ENTRIES // x.width, 32), 4096)
    sets = (x, out[:, : len(x)]), (y, out[:, len(x) :])
    parts = [(rows, span, columns) for rows, columns in sets for span in blocks(len(rows), size)]
    if out.size * x.width < LEAST_THREADED_WORK:
        for part in parts:
            project(part)
    else:
        run_tasks(
            project,
            parts,
            lambda *_: None,
            label="projecting",
            total=len(parts),
            task_bytes=16 * size * x.width,
        )


class _Matching:
    """Optimal transport on a line, between n and m points: it pairs equal quantiles."""

    def __init__(self, n: int, m: int) -> None:
        self.is_one_to_one = n == m
        if n != m:
            # In units of 1 / nm, the quantiles at which either side moves on to its next point.
            ends = np.union1d(np.arange(1, n + 1) * m, np.arange(1, m + 1) * n)
            self.x_ranks, self.y_ranks = (ends - 1) // m, (ends - 1) // n
            self.masses = np.diff(ends, prepend=0) / (n * m)
            self.x_partners, self.y_partners = np.arange(1, n) * m // n, np.arange(1, m) * n // m

    @np.errstate(over="ignore", invalid="ignore")
    def transport(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of [direction, point] arrays: each direction's cost, and each point's potential, summed."""
        x_order, y_order = x.argsort(), y.argsort()
        x, y = np.sort(x).astype(np.float64, copy=False), np.sort(y).astype(np.float64, copy=False)
        if self.is_one_to_one:
            gaps = x - y
            costs = np.einsum("ij,ij->i", gaps, gaps) / gaps.shape[1]
            x_slopes = gaps[:, 1:] + gaps[:, :-1]
            del gaps
            return costs, _potential(x, x_slopes, x_order), -_potential(y, x_slopes, y_order)
        gaps = x.take(self.x_ranks, axis=1) - y.take(self.y_ranks, axis=1)
        costs = np.square(gaps, out=gaps) @ self.masses
        del gaps
        return (
            costs,
            _potential(x, x[:, 1:] + x[:, :-1] - 2 * y.take(self.x_partners, axis=1), x_order),
            _potential(y, y[:, 1:] + y[:, :-1] - 2 * x.take(self.y_partners, axis=1), y_order),
        )


def _potential(points: np.ndarray, slopes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Kantorovich's potential, whose slope is twice the distance that a point is moved, by original row."""
    steps = np.zeros_like(points)
    np.subtract(points[:, 1:], points[:, :-1], out=steps[:, 1:])
    steps[:, 1:] *= slopes
    return np.bincount(order.ravel(), np.cumsum(steps, axis=1, out=steps).ravel())


def _result(
    squares: np.ndarray,
    potentials: list[np.ndarray],
    unit: float,
    width: int,
    is_random: bool,
    chosen: dict[str, Any],
) -> SlicedWasserstein:
    """From values in the frame's unit."""
    squared, by_direction = mean_and_stderr(squares)
    root = math.sqrt(squared)
    if not math.isfinite(3 * width * squared / unit / unit):
        raise InputError("the squared sliced Wasserstein distance overflows float64; rescale the data")
    # A row's influence on the squared distance is its potential less their mean, over their count.
    first, second = ((each - each.mean()) / (len(each) * len(squares)) for each in potentials)
    with np.errstate(over="ignore"):
        variance, own_variance = float(np.square(first).sum()), float(np.square(second).sum())

    def uncertainty(slope: float) -> dict[str, Any]:
        """Of a function of the squared distance that has this derivative."""
        if min(len(first), len(second)) < 2:
            return {}
        influence = Influence(slope * first, slope * second, slope * slope * own_variance)
        return {"stderr": slope * math.sqrt(variance + own_variance), "_influence": influence}

    to_root, to_mind = 1 / (2 * root * unit) if root else 0.0, 3 * width / unit / unit
    return SlicedWasserstein(
        name="sliced Wasserstein distance",
        value=root / unit,
        **uncertainty(to_root),
        mind=Estimate(name="MIND", value=to_mind * squared, settings=chosen, **uncertainty(to_mind)),
        projection_stderr=by_direction * to_root if is_random and by_direction is not None else None,
        per_projection=squares / unit / unit,
        settings=chosen,
    )
