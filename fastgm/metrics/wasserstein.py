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
from fastgm.engine.tasks.runner import in_blocks, mapped, one_pool, run_tasks
from fastgm.errors import InputError, generator, whole_number
from fastgm.metrics.vectors import real_array
from fastgm.reductions.line_transport import transport_on_lines
from fastgm.results import Estimate, Influence, mean_and_stderr
from fastgm.tiles.frame import Frame
from fastgm.tiles.framing import framed_block

# Directions are multiplied in groups whose projections fit in this. A large memory budget holds several.
GROUP_BYTES = 2**27
# Entries in a task's block of rows, and in its batch of projections to sort.
BLOCK_ENTRIES, SORTED_ENTRIES = 2**18, 2**16
# Directions in a task, as far as its size allows. With fewer, merging would hold up many threads.
USUAL_SORTED, MOST_SORTED_ENTRIES = 4, 2**21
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
    rows = len(x) + len(y)
    fitting = max(GROUP_BYTES // (rows * np.dtype(dtype).itemsize + 12 * x.width), 1)
    step = min(max(SORTED_ENTRIES // rows, min(USUAL_SORTED, MOST_SORTED_ENTRIES // rows), 1), fitting)
    size = fitting - fitting % step
    # Whole groups, of whole tasks, so that memory changes no bit.
    held = min(size * max(settings.current().memory_budget // (2 * GROUP_BYTES), 1), count)
    projected = _touched(held, rows, dtype)
    squares, potentials, longest = [], np.zeros(rows), 0.0

    def merge(_: slice, found: tuple[np.ndarray, np.ndarray]) -> None:
        squares.append(found[0])
        potentials[:] += found[1]

    with serial_blas(), progress_bar("sliced Wasserstein", count) as advance:
        for group in directions(held):
            longest = max(longest, math.sqrt(np.einsum("ij,ij->i", group, group).max()))
            _project(x, y, frame, group.astype(dtype, copy=False), size, projected[: len(group)])
            run_tasks(
                lambda span: transport_on_lines(projected[span], len(x)),
                blocks(len(group), step),
                merge,
                label="sorting projections",
                total=len(group),
                amount=lambda span: span.stop - span.start,
                task_bytes=8 * rows * (min(step, count) + 3),
            )
            advance(len(group))
    return np.concatenate(squares), np.split(potentials, [len(x)]), longest


def _touched(height: int, width: int, dtype: type) -> np.ndarray:
    """Each projecting task writes to every row, so the first of them would wait for all the pages."""
    array: np.ndarray = np.empty(height * width, dtype)
    in_blocks(lambda span: array[span][::512].fill(0), array.size, TOUCHED_ENTRIES, label="allocating")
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
        mapped(project, parts, label="projecting", task_bytes=16 * size * x.width, most_in_a_row=4)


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
