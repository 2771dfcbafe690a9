"""From the real table to a `Field` for each column that is used."""

from typing import Any

import numpy as np

from fastgm.data.readers.mixed_tables import Shard
from fastgm.data.reading import listing
from fastgm.data.sampling import sample_indices
from fastgm.errors import InputError
from fastgm.features.tables.fields import Field
from fastgm.features.tables.items import TableItems, matching_columns
from fastgm.features.tables.kinds import Kind, date_kind, infer_kind, overrides_for
from fastgm.features.tables.sampling import sample_rows, sample_values
from fastgm.features.tables.values import ISO
from fastgm.metrics.blocks import row_blocks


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
    sample = sample_values(name, [(shard, matching_columns(shard, header, header)) for shard in shards])
    for column, values in zip(header, sample, strict=True):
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
    sample = real.cells.take(sample_indices(len(real), sample_rows(len(fields))))
    for field, cells, categories, count in zip(fields, sample.T, real.categories, counts, strict=True):
        if field.is_categorical:
            field.fit_categories(categories, count)
        else:
            field.fit_scale(cells)
