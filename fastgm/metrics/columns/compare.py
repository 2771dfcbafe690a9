"""Every column and pair of two sets, from a bounded sample of their rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.data.sampling import sample_indices
from fastgm.engine.tasks.runner import one_pool
from fastgm.errors import InputError, whole_number
from fastgm.metrics.columns import single
from fastgm.metrics.columns.pairs import Pairs
from fastgm.metrics.columns.pooled import PooledColumn, for_each
from fastgm.metrics.columns.result import ColumnScore, ColumnScores, ColumnType
from fastgm.results import Estimate, Influence

MAX_COLUMNS = 4096
# Of each set. All rows of a table of ten columns, up to 200,000; 1,024 rows of 2,048 columns.
SAMPLED_CELLS, FEWEST_SAMPLED_ROWS = 2**21, 1000
HISTOGRAMS = 64
DIFFERING_PVALUE = 0.01


@one_pool()
def compare_columns(
    real: Samples,
    generated: Samples,
    types: Sequence[ColumnType] | None = None,
    *,
    max_rows: int | None = None,
    errors: bool = True,
) -> ColumnScores:
    """Score and test each column and each pair. `ColumnScores` has the formulas and an example.

    Parameters
    ----------
    real, generated : samples
        Plain numbers or, with `types`, a table's cells, in which NaN is a missing value.
    types : sequence of ColumnType, optional
        One for each column.
    max_rows : int, optional
        The most rows to use of each set. By default, as many as hold two million values.
    errors : bool
        Whether the two mean scores get standard errors.

    Returns
    -------
    ColumnScores
    """
    columns, scores, pairs, estimates, settings = _scored(real, generated, types, max_rows, errors)
    width, sizes = len(columns), settings["sampled_rows"]
    balanced = [sample_indices(size, min(sizes)) for size in sizes]
    tests = for_each(lambda i: single.pvalue(columns[i], scores[i], balanced), range(width), sum(sizes))
    pairs.test(balanced)
    # Columns and pairs share the allowed false alarms equally.
    pair_factor = 2 * int(np.count_nonzero(~np.isnan(pairs.pvalues[pairs.upper])))
    column_factor = width * (2 if pair_factor else 1)
    differing = np.count_nonzero(pairs.pvalues * pair_factor < DIFFERING_PVALUE, axis=1)
    drawn = set(np.argsort([pvalue for pvalue, _ in tests], kind="stable")[:HISTOGRAMS].tolist())

    def described(i: int) -> ColumnScore:
        pvalue, cause = tests[i]
        return _column_score(
            columns[i], scores[i], pvalue, cause, column_factor, int(differing[i]), i in drawn
        )

    return ColumnScores(
        column_shapes=estimates["column_shapes"].value if "column_shapes" in estimates else None,
        pair_trends=estimates["pair_trends"].value if "pair_trends" in estimates else None,
        estimates=estimates,
        columns=for_each(described, range(width), sum(sizes)),
        pairs=pairs.worst(pair_factor),
        pair_scores=pairs.scores,
        pair_pvalues=pairs.pvalues,
        settings=settings,
    )


@one_pool()
def mean_scores(real: Samples, generated: Samples, types: Sequence[ColumnType] | None) -> dict[str, Estimate]:
    """The `estimates` of `compare_columns`, without its tests."""
    return _scored(real, generated, types, None, True).estimates


class _Scored(NamedTuple):
    columns: list[PooledColumn]
    scores: list[float | None]
    pairs: Pairs
    estimates: dict[str, Estimate]
    settings: dict[str, Any]


def _scored(
    real: Samples, generated: Samples, types: Sequence[ColumnType] | None, max_rows: int | None, errors: bool
) -> _Scored:
    sets = matching_rows(real=real, generated=generated)
    for rows in sets:
        require_columns(rows)
    most = max(SAMPLED_CELLS // sets[0].width, FEWEST_SAMPLED_ROWS) if max_rows is None else max_rows
    sampled = [sample_indices(len(rows), whole_number("max_rows", most, at_least=2)) for rows in sets]
    values = _sampled_columns(sets, sampled, check=types is None)
    types = types or [ColumnType(name) for name in sets[0].columns or range(sets[0].width)]
    pooled_rows = sum(map(len, sampled))
    columns = for_each(lambda each: PooledColumn(*each), list(zip(types, *values, strict=True)), pooled_rows)
    shapes = for_each(single.shape, columns, pooled_rows)
    scores = [shape and shape.score for shape in shapes]
    shape_influences = _shape_influences(columns, shapes) if errors else None
    del shapes
    pairs = Pairs(columns, values, errors)
    settings = {"n_real": len(sets[0]), "n_generated": len(sets[1]), "sampled_rows": pairs.sizes}
    means = {
        "column_shapes": (np.array(scores, float), shape_influences),
        "pair_trends": (pairs.scores[pairs.upper], pairs.influences if errors else None),
    }
    estimates = {
        name: _mean(name, each, influences, sets, sampled, settings)
        for name, (each, influences) in means.items()
        if not np.isnan(each).all()
    }
    return _Scored(columns, scores, pairs, estimates, settings)


def require_columns(rows: Rows) -> None:
    rows.require(2, "comparing columns")
    if rows.width > MAX_COLUMNS:
        raise InputError(f"{rows.name} has {rows.width:,} columns, but at most {MAX_COLUMNS:,} are compared")


def _sampled_columns(sets: list[Rows], sampled: list[np.ndarray], *, check: bool) -> list[np.ndarray]:
    blocks = [rows.take(indices) for rows, indices in zip(sets, sampled, strict=True)]
    for rows, indices, block in zip(sets, sampled, blocks, strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            usable = np.isfinite(np.einsum("ij,ij->i", block, block, dtype=np.float64))
        if check and not usable.all():
            rows.refuse(int(indices[usable.argmin()]))
    # Rounded alike, or a value that many rows share would differ between float32 and float64.
    floats = [block.dtype for block in blocks if block.dtype.kind == "f"]
    narrowest = min(floats, key=lambda dtype: dtype.itemsize, default=np.dtype(np.float32))
    with np.errstate(over="ignore"):
        rounded = [block.astype(narrowest, copy=False) for block in blocks]
    if any(np.isinf(block).any() for block in rounded):
        rounded = blocks
    return [np.ascontiguousarray(block.T, np.float64) for block in rounded]


def _shape_influences(columns: list[PooledColumn], shapes: list[single.Shape | None]) -> list[np.ndarray]:
    influences = [np.zeros(size) for size in columns[0].sizes]
    for column, shape in zip(columns, shapes, strict=True):
        if shape is None:
            continue
        for side, sign in enumerate((-1, 1)):
            count = column.counts[side].sum()
            centred = shape.witness - (shape.witness * column.counts[side]).sum() / count
            influences[side] += np.append(sign * centred / count, 0)[column.codes[side]]
    return influences


def _mean(
    name: str,
    scores: np.ndarray,
    influences: list[np.ndarray] | None,
    sets: list[Rows],
    sampled: list[np.ndarray],
    settings: dict,
) -> Estimate:
    """`influences` are on the sum of the scores. Near a perfect match they overstate the error."""
    value = float(np.nanmean(scores))
    if influences is None:
        return Estimate(name=name, value=value, settings=settings)
    real, generated = (np.zeros(len(rows)) for rows in sets)
    for whole, rows, influence in zip((real, generated), sampled, influences, strict=True):
        whole[rows] = influence / np.count_nonzero(~np.isnan(scores))
    moved = Influence(real, generated, float(np.square(generated).sum()))
    return Estimate(name=name, value=value, stderr=moved.stderr, settings=settings, _influence=moved)


def _column_score(
    column: PooledColumn, score: float | None, pvalue: float, cause: str, factor: int, pairs: int, drawn: bool
) -> ColumnScore:
    dropped, invented = single.one_sided_categories(column)
    real_missing, generated_missing = (column.missing / column.sizes).tolist()
    return ColumnScore(
        name=column.type.name,
        kind=column.type.kind,
        score=score,
        pvalue=pvalue,
        adjusted_pvalue=min(1.0, factor * pvalue),
        cause=cause,
        real_missing=real_missing,
        generated_missing=generated_missing,
        dropped=dropped,
        invented=invented,
        differing_pairs=pairs,
        histogram=single.histogram(column) if drawn else None,
    )
