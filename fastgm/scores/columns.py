"""The scores of a table's columns, and of their pairs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fastgm.errors import InputError
from fastgm.scores.base import HIGHER, Cost, Metric, Outcome, Score, Unavailable

if TYPE_CHECKING:
    from fastgm.data import Rows
    from fastgm.metrics.columns.result import ColumnScores, ColumnType
    from fastgm.scores.sets import ScoredSet

# In multiply-adds: sorting and counting a cell takes about as long as this many.
CELL_COST = 2e4


class Columns(Metric):
    name = "columns"
    scores = {
        "column_shapes": Score("Column shapes", "1 if each column has the real distribution.", HIGHER),
        "pair_trends": Score("Pair trends", "1 if each pair of columns is related as in real data.", HIGHER),
    }
    defaults = {"table": tuple(scores)}

    def check(self, scored: ScoredSet) -> None:
        from fastgm.metrics.columns.compare import require_columns

        super().check(scored)
        try:
            require_columns(cells_of(scored)[0])
        except InputError as error:
            raise Unavailable(str(error)) from None

    def compute(self, real: ScoredSet, generated: ScoredSet) -> Outcome:
        from fastgm.metrics.columns.compare import mean_scores

        if not self.detailed:
            return Outcome(mean_scores(cells_of(real)[0], *cells_of(generated)))
        result = column_scores(real, generated)
        return Outcome(result.estimates, result)

    def cost(self, n: int, m: int, width: int) -> Cost:
        from fastgm.metrics.columns.compare import SAMPLED_CELLS

        return Cost(0, CELL_COST * min((n + m) * width, 2 * SAMPLED_CELLS))


def column_scores(
    real: ScoredSet, generated: ScoredSet, *, max_rows: int | None = None, errors: bool = True
) -> ColumnScores:
    """`compare_columns` of two tables' own columns, or else of the features."""
    from fastgm.metrics.columns.compare import compare_columns

    cells, types = cells_of(generated)
    return compare_columns(cells_of(real)[0], cells, types, max_rows=max_rows, errors=errors)


def cells_of(scored: ScoredSet) -> tuple[Rows, list[ColumnType] | None]:
    from fastgm.features.tables import TableEncoder, TableItems

    encoder, items = scored.encoder, scored.items
    if not isinstance(encoder, TableEncoder):
        return scored.rows, None
    table = items if isinstance(items, TableItems) else encoder.real_items(scored.rows, scored.positions)
    if table is None:
        raise Unavailable(f"{scored.name} holds a table's features, not its columns")
    return table.cells, encoder.column_types(table)
