"""The rule by which features="auto" tells a table of named columns from one that holds an embedding."""

import re
from collections import Counter
from contextlib import closing
from typing import Any

from fastgm.data.readers.columns import IDENTIFIER
from fastgm.data.readers.mixed_tables import Shard, first_shard, is_mixed_table
from fastgm.data.readers.paths import find_files, is_paths
from fastgm.data.reading import reading
from fastgm.errors import InputError
from fastgm.features.tables.kinds import infer_kind

NUMBERED = re.compile(r"(\D*)\d+\]?")
EMBEDDING_PREFIX = re.compile(r"(.*[_ .])?(emb|embed|embedding|vec|vector|dim|latent)s?[-_ .\[]?|", re.I)
# So many columns with one prefix are a vector, whatever it is called.
LONG_VECTOR = 32


def is_named_table(source: Any) -> bool:
    """False for arrays, for lines or one column of text, and for a table that holds an embedding.

    That is one with a list column, with no header, or whose columns are numbers with numbered names:
    all of them but ids, or most of them if they are called `emb_0`, `emb_1` or the like, or are many.
    """
    if not is_mixed_table(source):
        return False
    # Prose in a .txt file may happen to split into columns.
    is_txt = is_paths(source) and find_files(source)[0][0].suffix.lower() == ".txt"
    try:
        shard = first_shard(source, "real")
        if shard.vectors or not shard.is_named:
            return False
        if is_txt or len(shard.columns) == 1:
            kinds = _first_kinds(shard, shard.columns)
            if "number" not in kinds if is_txt else kinds in (["text"], ["id"]):
                return False
    except InputError:
        if is_txt:
            return False
        raise
    columns = [column for column in shard.columns if not IDENTIFIER.fullmatch(column)]
    prefixes = {column: match[1] for column in columns if (match := NUMBERED.fullmatch(column))}
    prefix, count = next(iter(Counter(prefixes.values()).most_common(1)), ("", 0))
    is_known = count >= LONG_VECTOR or EMBEDDING_PREFIX.fullmatch(prefix)
    if not (count == len(columns) > 1 or (is_known and 2 * count > len(columns))):
        return True
    numbered = [column for column in prefixes if prefixes[column] == prefix]
    return not {"number", "id"}.issuperset(_first_kinds(shard, numbered[:LONG_VECTOR]))


def _first_kinds(shard: Shard, columns: list[str]) -> list[str]:
    with reading(shard.name), closing(shard.batches(columns)) as batches:
        return [
            infer_kind(column, values[:1000], shard.decimal_comma, shard.name).name
            for column, values in zip(columns, next(batches, []), strict=False)
        ]
