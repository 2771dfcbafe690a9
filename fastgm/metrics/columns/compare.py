"""Every column and pair of two sets, from a bounded sample of their rows."""

import math
from collections.abc import Sequence

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.data.sampling import sample_indices
from fastgm.engine.tasks.runner import one_pool
from fastgm.errors import InputError, whole_number
from fastgm.metrics.columns import single
from fastgm.metrics.columns.correlations import pearson, pearson_influence, rank_pvalues, standardized
from fastgm.metrics.columns.pooled import PooledColumn
from fastgm.metrics.columns.result import ColumnScore, ColumnScores, ColumnType, PairScore
from fastgm.metrics.columns.two_way import BinnedColumn, two_way_pvalue, two_way_score
from fastgm.results import Estimate, Influence

MAX_COLUMNS = 4096
# Of each set. All rows of a table of ten columns, up to 200,000; 1,024 rows of 2,048 columns.
SAMPLED_CELLS, FEWEST_SAMPLED_ROWS = 2**21, 1000
# Up to this width, pairs of numbers are also tested by two-way tables, which see more than correlation.
NARROW = 32
MOST_TABLES, TABULATED_ROWS = 8192, 2**25
LISTED_PAIRS, HISTOGRAMS = 500, 64
DIFFERING = 0.01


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
    sets = matching_rows(real=real, generated=generated)
    width = sets[0].width
    require_columns(sets[0])
    most = max(SAMPLED_CELLS // width, FEWEST_SAMPLED_ROWS) if max_rows is None else max_rows
    sampled = [sample_indices(len(rows), whole_number("max_rows", most, at_least=2)) for rows in sets]
    values = _sampled_columns(sets, sampled, check=types is None)
    types = types or [ColumnType(name) for name in sets[0].columns or range(width)]
    columns = list(map(PooledColumn, types, *values))
    sizes = list(map(len, sampled))
    balanced = [sample_indices(size, min(sizes)) for size in sizes]

    shapes = list(map(single.shape, columns))
    scores = [shape and shape.score for shape in shapes]
    tests = [single.pvalue(column, score, balanced) for column, score in zip(columns, scores, strict=True)]
    pairs = _Pairs(columns, sizes)
    pairs.add_correlations(values, balanced, errors)
    pairs.add_tables()

    settings = {"n_real": len(sets[0]), "n_generated": len(sets[1]), "sampled_rows": sizes}
    means = {
        "column_shapes": (np.array(scores, float), _shape_influences(columns, shapes) if errors else None),
        "pair_trends": (pairs.scores[pairs.upper], pairs.influences if errors else None),
    }
    estimates = {
        name: _mean(name, each, influences, sets, sampled, settings)
        for name, (each, influences) in means.items()
        if not np.isnan(each).all()
    }
    # Columns and pairs share the allowed false alarms equally.
    pair_factor = 2 * int(np.count_nonzero(~np.isnan(pairs.pvalues[pairs.upper])))
    column_factor = width * (2 if pair_factor else 1)
    differing = np.count_nonzero(pairs.pvalues * pair_factor < DIFFERING, axis=1)
    drawn = set(np.argsort([pvalue for pvalue, _ in tests], kind="stable")[:HISTOGRAMS].tolist())
    return ColumnScores(
        column_shapes=estimates["column_shapes"].value if "column_shapes" in estimates else None,
        pair_trends=estimates["pair_trends"].value if "pair_trends" in estimates else None,
        estimates=estimates,
        columns=[
            _column_score(column, scores[i], *tests[i], column_factor, int(differing[i]), i in drawn)
            for i, column in enumerate(columns)
        ],
        pairs=pairs.worst(pair_factor),
        pair_scores=pairs.scores,
        pair_pvalues=pairs.pvalues,
        settings=settings,
    )


def require_columns(rows: Rows) -> None:
    rows.require(2, "comparing columns")
    if rows.width > MAX_COLUMNS:
        raise InputError(f"{rows.name} has {rows.width:,} columns, but at most {MAX_COLUMNS:,} are compared")


def _sampled_columns(sets: list[Rows], sampled: list[np.ndarray], *, check: bool) -> list[np.ndarray]:
    blocks = [rows.take(indices) for rows, indices in zip(sets, sampled, strict=True)]
    for rows, indices, block in zip(sets, sampled, blocks, strict=True):
        require_columns(rows)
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


class _Pairs:
    """Symmetric matrices, with NaN for the pairs that have no such number."""

    def __init__(self, columns: list[PooledColumn], sizes: list[int]) -> None:
        self.columns, self.sizes = columns, sizes
        self.upper = ~np.tri(len(columns), dtype=bool)
        self.scores, self.pvalues = np.full((2, len(columns), len(columns)), np.nan)
        self.is_numeric = np.array([not column.type.is_categorical for column in columns])
        self.correlations: list[np.ndarray] = []
        # Of each set's sampled rows, on the sum of the scores.
        self.influences = [np.zeros(size) for size in sizes]

    def add_correlations(self, values: list[np.ndarray], balanced: list[np.ndarray], errors: bool) -> None:
        numeric = np.flatnonzero(self.is_numeric)
        if len(numeric) < 2:
            return
        standard = [standardized(each[numeric]) for each in values]
        self.correlations = [
            pearson(scaled, ~np.isnan(each)[numeric]) for scaled, each in zip(standard, values, strict=True)
        ]
        gaps = self.correlations[0] - self.correlations[1]
        np.fill_diagonal(gaps, np.nan)
        for side, sign in enumerate((-0.5, 0.5) if errors else ()):
            weights = sign * np.sign(np.nan_to_num(gaps))
            self.influences[side] += pearson_influence(standard[side], self.correlations[side], weights)
        del standard
        ranks = np.empty((len(numeric), 2 * len(balanced[0])))
        for row, column in zip(ranks, (self.columns[index] for index in numeric), strict=True):
            codes = [each[rows] for each, rows in zip(column.codes, balanced, strict=True)]
            row[:] = column.midranks()[np.concatenate(codes)]
        block = np.ix_(numeric, numeric)
        self.scores[block], self.pvalues[block] = 1 - np.abs(gaps) / 2, rank_pvalues(ranks)
        np.fill_diagonal(self.pvalues, np.nan)

    def add_tables(self) -> None:
        is_scored = ~np.outer(self.is_numeric, self.is_numeric)
        pairs = np.argwhere(self.upper & (is_scored | (len(self.columns) <= NARROW)))
        pairs = pairs[sample_indices(len(pairs), MOST_TABLES)]
        most = TABULATED_ROWS // max(len(pairs), 1)
        scored = [sample_indices(size, most) for size in self.sizes]
        balanced = [sample_indices(size, min(most, *self.sizes)) for size in self.sizes]
        binned = {i: BinnedColumn(self.columns[i], scored, balanced) for i in np.unique(pairs).tolist()}
        falls = [np.zeros(len(rows)) for rows in scored]
        for i, j in pairs.tolist():
            pvalue = two_way_pvalue(binned[i], binned[j])
            if is_scored[i, j]:
                score, witnesses = two_way_score(binned[i], binned[j])
                self.scores[i, j] = self.scores[j, i] = score
                falls = list(map(np.add, falls, witnesses))
            else:
                pvalue = min(1.0, 2 * pvalue, 2 * self.pvalues[i, j])
            self.pvalues[i, j] = self.pvalues[j, i] = pvalue
        for influence, rows, fall, sign in zip(self.influences, scored, falls, (-1, 1), strict=True):
            influence[rows] += sign * (fall - fall.mean()) / len(rows)

    def worst(self, factor: int) -> list[PairScore]:
        flat = np.flatnonzero(self.upper & ~np.isnan(self.pvalues))
        pvalues, scores = self.pvalues.ravel()[flat], self.scores.ravel()[flat]
        if len(flat) > LISTED_PAIRS:
            near = pvalues <= np.partition(pvalues, LISTED_PAIRS)[LISTED_PAIRS]
            flat, pvalues, scores = flat[near], pvalues[near], scores[near]
        place, listed = np.cumsum(self.is_numeric) - 1, []
        for index in flat[np.lexsort([scores, pvalues])[:LISTED_PAIRS]].tolist():
            i, j = divmod(index, len(self.columns))
            both = self.is_numeric[i] and self.is_numeric[j]
            real, generated = [_known(each[place[i], place[j]]) for each in self.correlations if both] or [
                None
            ] * 2
            listed.append(
                PairScore(
                    names=[self.columns[i].type.name, self.columns[j].type.name],
                    score=_known(self.scores[i, j]),
                    pvalue=float(self.pvalues[i, j]),
                    adjusted_pvalue=min(1.0, factor * float(self.pvalues[i, j])),
                    real_correlation=real,
                    generated_correlation=generated,
                )
            )
        return listed


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _shape_influences(columns: list[PooledColumn], shapes: list[single.Shape | None]) -> list[np.ndarray]:
    influences = [np.zeros(size) for size in columns[0].sizes]
    for column, shape in zip(columns, shapes, strict=True):
        for side, sign in enumerate((-1, 1) if shape else ()):
            assert shape is not None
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
