"""The encoder for tables of named columns, fitted on the real table alone."""

import dataclasses
import hashlib
import json
import tempfile
from typing import Any, Self

import numpy as np

from fastgm.data import Rows
from fastgm.data.readers.database import one_database
from fastgm.data.readers.decoded import mapped_values
from fastgm.data.readers.mapped import PagedRows
from fastgm.data.readers.mixed_tables import open_shards
from fastgm.data.readers.paths import is_path
from fastgm.data.rows import ArrayRows
from fastgm.data.sampling import sample_indices
from fastgm.engine.tasks.runner import run_tasks
from fastgm.errors import InputError
from fastgm.features.base import Encoder, EncoderState, Recipe
from fastgm.features.feature_files import read_record, require_same_recipe
from fastgm.features.raw import RowItems
from fastgm.features.tables.fields import Field
from fastgm.features.tables.fitting import column_kinds, fit_fields
from fastgm.features.tables.items import TableItems, read_items
from fastgm.metrics.blocks import row_blocks
from fastgm.metrics.columns.result import ColumnType

# Raise it when the same real table would give other features.
VERSION = 1
FLOAT32 = np.dtype(np.float32)
CHECKED_ROWS = 256
# A block is written a column at a time, so it should fit the cache, but each column costs some Python.
BLOCK_VALUES, FEWEST_BLOCK_ROWS = 2**19, 1024
LEFT_OUT = {"id": "as ids", "text": "as free text"}


class TableEncoder(Encoder):
    """Each column becomes a few features, and one last feature counts cells that real rows never have.

    A number x, or a date in seconds, becomes (√12 (F(x) - 1/2) + asinh((x - median) / spread)) / 2, where
    F is the real distribution function. A category becomes indicators, or a hash if there are many.

    Examples
    --------
    >>> from fastgm.features.tables import TableEncoder
    >>> import numpy as np
    >>> real = np.array([[1.5, "cat"], [20.0, "dog"], [None, "cat"], [3.0, "cat"]], object)
    >>> encoder = TableEncoder.fit(real)
    >>> encoder.recipe["columns"], encoder.encode(encoder.open(real, "real")).shape
    ({'0': 'number', '1': 'category'}, (4, 5))
    """

    name = "table"
    kind = "table"

    def __init__(self, kinds: dict[str, str], fields: list[Field], real: TableItems) -> None:
        self.kinds, self.fields, self.real = kinds, fields, real
        self.width = sum(field.width for field in fields) + 1
        self._fitted_source: Any = None
        self.notes = tuple(
            f"Left out {reason}: {', '.join(map(repr, names))}. Give a column a type to keep it."
            for kind, reason in LEFT_OUT.items()
            if (names := [column for column in kinds if kinds[column] == kind])
        )

    @classmethod
    @one_database()
    def fit(cls, real: Any, columns: Any = None) -> Self:
        """`columns` overrides types: it maps names or patterns to them, or is a list of NAME=TYPE."""
        name, shards = _name(real, "real"), open_shards(real, "real")
        kinds = column_kinds(name, shards, columns)
        fields = [Field(column, *kind) for column, kind in kinds.items() if kind.is_used]
        if not fields:
            raise InputError(
                f"every column of {name} is an id, free text or skipped; give one a type (columns=, or "
                "--column NAME=TYPE), or choose one column and a text encoder"
            )
        items = read_items(name, shards, fields, list(kinds))
        fit_fields(fields, items)
        encoder = cls({column: kind.name for column, kind in kinds.items()}, fields, items)
        encoder._fitted_source = real
        return encoder

    @classmethod
    def restore(cls, state: EncoderState) -> Self:
        if state.settings["version"] != VERSION:
            raise InputError("the reference holds another version's encoding of a table; make it again")
        fields = [Field(**each) for each in state.settings["fields"]]
        cells = ArrayRows("real", state.arrays["cells"])
        real = TableItems("real", cells, fields, [field.categories for field in fields])
        return cls(dict(state.settings["kinds"]), fields, real)

    def state(self) -> EncoderState:
        """With the real cells, which the scores for columns need and features do not give back."""
        fields = [dataclasses.asdict(field) for field in self.fields]
        settings = {
            "name": self.name,
            "version": VERSION,
            "kinds": list(self.kinds.items()),
            "fields": fields,
        }
        return EncoderState(settings, {"cells": self.real.cells.read(0, len(self.real))})

    @property
    def recipe(self) -> Recipe:
        """Quantiles and categories are the user's data, so only a hash stands for them."""
        fitted = [
            [each.has_missing, each.knots, each.shares, each.centre, each.spread, each.width]
            + [each.categories[code] for code in each.indicated]
            for each in self.fields
        ]
        digest = hashlib.sha256(json.dumps(fitted).encode()).hexdigest()[:16]
        columns = {field.name: field.kind for field in self.fields}
        return {"name": self.name, "version": VERSION, "columns": columns, "fit": digest}

    @one_database()
    def open(self, source: Any, name: str) -> TableItems | RowItems:
        if source is self._fitted_source:
            self._fitted_source = None  # The next caller may have changed it.
            return dataclasses.replace(self.real, name=_name(source, name))
        # Features depend on the fit, so a plain array is never taken for them.
        if encoded := source if isinstance(source, _Features) else read_record(source):
            require_same_recipe(encoded.recipe, name, self.recipe, "this run uses")
            return RowItems.open(source, name)
        return read_items(_name(source, name), open_shards(source, name), self.fields, list(self.kinds))

    def encode(self, items: TableItems | RowItems) -> Rows:
        if isinstance(items, RowItems):
            return items.rows
        blocks = row_blocks(items.cells, max(BLOCK_VALUES // self.width, FEWEST_BLOCK_ROWS))
        with tempfile.TemporaryFile() as file:

            def write(_: tuple[int, int], features: np.ndarray) -> None:
                file.write(features.data)

            run_tasks(
                lambda block: self._encoded(items, items.cells.read(*block)),
                blocks,
                write,
                label="encoding",
                total=len(blocks),
                task_bytes=8 * self.width * blocks[0][1],
                uses_blas=False,
            )
            return _Features(mapped_values(file, FLOAT32).reshape(-1, self.width), items, self.recipe)

    def column_types(self, items: TableItems) -> list[ColumnType]:
        return [field.column_type(each) for field, each in zip(self.fields, items.categories, strict=True)]

    def real_items(self, features: Rows, positions: np.ndarray | None) -> TableItems | None:
        """The cells behind a reference's features, or those at `positions`. None for any other features."""
        positions = np.arange(len(features)) if positions is None else positions
        if positions.max() >= len(self.real):
            return None
        items, checked = self.real.select(positions), sample_indices(len(positions), CHECKED_ROWS)
        expected = self._encoded(items, items.cells.take(checked))
        return items if np.allclose(features.take(checked), expected, atol=1e-6) else None

    def _encoded(self, items: TableItems, cells: np.ndarray) -> np.ndarray:
        block, unexpected, offset = np.empty((len(cells), self.width), FLOAT32), np.zeros(len(cells)), 0
        for field, column, categories in zip(self.fields, cells.T.copy(), items.categories, strict=True):
            unexpected += field.encode(column, categories, block[:, offset : offset + field.width])
            offset += field.width
        block[:, -1] = np.sqrt(2 * unexpected)
        return block


class _Features(PagedRows):
    def __init__(self, array: np.ndarray, items: TableItems, recipe: Recipe) -> None:
        super().__init__(items.name, array)
        self.cells, self.recipe = items.cells, recipe

    def locate(self, row: int) -> str:
        return self.cells.locate(row)

    def detach_range(self, start: int, stop: int) -> Rows:
        return ArrayRows(self.name, self.array).detach_range(start, stop)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return ArrayRows(self.name, self.array).detach_indices(indices)


def _name(source: Any, name: str) -> str:
    return str(source) if is_path(source) else name
