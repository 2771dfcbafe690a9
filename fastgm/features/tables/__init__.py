"""Tables of numbers, categories, booleans, dates and missing values, as rows of features."""

from fastgm.features.tables.detection import is_named_table
from fastgm.features.tables.encoder import TableEncoder
from fastgm.features.tables.items import TableItems

__all__ = ["TableEncoder", "TableItems", "is_named_table"]
