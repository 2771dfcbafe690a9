"""From the real table to a `Field` for each column that is used."""

import itertools
from contextlib import closing
from typing import Any

import numpy as np

from fastgm.data.readers.mixed_tables import Shard, Values
from fastgm.data.reading import listing, reading
from fastgm.data.sampling import sample_indices
from fastgm.errors import InputError
from fastgm.features.tables.fields import Field
from fastgm.features.tables.items import TableItems, matching_columns
from fastgm.features.tables.kinds import Kind, date_kind, infer_kind, overrides_for
from fastgm.features.tables.values import ISO
from fastgm.metrics.blocks import row_blocks

# Types and scales come from a sample of this many cells, or of this many rows if that is more.
SAMPLE_CELLS, FEWEST_SAMPLED_ROWS = 2**20, 1000


def column_kinds(name: str, shards: list[Shard], overrides: Any) -> dict[str, Kind]:
    header = shards[0].columns
    given = overrides_for(header, overrides, name)
    nested = {*shards[0].vectors, *shards[0].records}
    if unread := [column for column in header if column in nested and given.get(column) != Kind("skip")]:
        raise InputError(
            f"{name} has lists of numbers or records in {listing(unread)}, which are not encoded; "
            "give them the type 'skip', or score an embedding with features='raw'"
        )
    decimal_comma = any(shard.decimal_comma for shard in shards)
    kinds = {}
    for column, values in zip(header, _sample(name, shards), strict=True):
        if column not in given:
            kind = infer_kind(column, values, decimal_comma, name)
            is_coded = column in shards[0].categorical and kind.name == "number"
            kinds[column] = Kind("category") if is_coded else kind
        elif given[column] == Kind("date", ISO):
            kinds[column] = date_kind(column, values, name)
        else:
            kinds[column] = given[column]
    return kinds


def fit_fields(fields: list[Field], real: TableItems) -> None:
    counts = [np.zeros(len(categories), np.int64) for categories in real.categories]
    for start, stop in row_blocks(real.cells):
        for field, cells, count in zip(fields, real.cells.read(start, stop).T, counts, strict=True):
            present = cells[~np.isnan(cells)]
            field.has_missing |= len(present) < len(cells)
            if field.is_categorical:
                count += np.bincount(present.astype(np.int64), minlength=len(count))
    sample = real.cells.take(sample_indices(len(real), _sample_rows(len(fields))))
    for field, cells, categories, count in zip(fields, sample.T, real.categories, counts, strict=True):
        if field.is_categorical:
            field.fit_categories(categories, count)
        else:
            field.fit_scale(cells)


def _sample_rows(width: int) -> int:
    return max(SAMPLE_CELLS // width, FEWEST_SAMPLED_ROWS)


def _sample(name: str, shards: list[Shard]) -> list[Values]:
    """Each column's values in random rows from all over the table, whose length is not yet known."""
    header, rng = shards[0].columns, np.random.default_rng(0)
    share, kept = 1.0, list[tuple[np.ndarray, list[Values]]]()

    def thinned(draws: np.ndarray, batch: list[Values]) -> tuple[np.ndarray, list[Values]]:
        rows = np.flatnonzero(draws < share)
        listed = rows.tolist()
        return draws[rows], [
            values[rows] if isinstance(values, np.ndarray) else [values[row] for row in listed]
            for values in batch
        ]

    for shard in shards:
        columns = matching_columns(shard, header, header)
        with reading(shard.name), closing(shard.batches(columns)) as batches:
            for batch in batches:
                kept.append(thinned(rng.random(len(batch[0])), batch))
                while sum(len(draws) for draws, _ in kept) > _sample_rows(len(header)):
                    share /= 2
                    kept = list(itertools.starmap(thinned, kept))
    if not kept:
        raise InputError(f"{name} has no rows")
    return [_joined([batch[index] for _, batch in kept]) for index in range(len(header))]


def _joined(pieces: list[Values]) -> Values:
    is_date = {piece.dtype.kind == "M" if isinstance(piece, np.ndarray) else None for piece in pieces}
    if is_date in ({True}, {False}):
        return np.concatenate(pieces)
    return [str(value) for piece in pieces for value in piece]
