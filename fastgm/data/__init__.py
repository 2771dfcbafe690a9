"""Arrays, files and shards as one type: rows on demand."""

from fastgm.data.labels import as_labels
from fastgm.data.readers.files import stored_moments
from fastgm.data.rows import ArrayRows, Rows, concatenate
from fastgm.data.sources import Samples, as_rows, matching_rows

__all__ = [
    "ArrayRows",
    "Rows",
    "Samples",
    "as_labels",
    "as_rows",
    "concatenate",
    "matching_rows",
    "stored_moments",
]
