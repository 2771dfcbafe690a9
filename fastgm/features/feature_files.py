"""A .npy file of features that also says how they were made.

The record is JSON after the array's last byte. NumPy ignores it, it goes wherever the file goes, and
saving the array anew drops it, so it never vouches for other numbers.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.fingerprints import byte_blocks
from fastgm.data.readers.image_sets import holds_images
from fastgm.data.readers.paths import find_files, is_paths
from fastgm.data.reading import reading
from fastgm.errors import InputError
from fastgm.features.base import Recipe

# The file ends with the record, the record's length in eight bytes, and this.
MARK = b"fastgm features 1\n"


class Record(NamedTuple):
    recipe: Recipe
    labels: list[Any] | None


def write_features(file: IO[bytes], rows: Rows, recipe: Recipe, labels: np.ndarray | None) -> None:
    header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (len(rows), rows.width)}
    np.lib.format.write_array_header_1_0(file, header)
    for block in byte_blocks(rows):
        file.write(block)
    record = json.dumps(Record(recipe, None if labels is None else labels.tolist())._asdict()).encode()
    file.write(record + len(record).to_bytes(8, "little") + MARK)


def read_record(source: Any) -> Record | None:
    """What the files of `source` say of themselves. None unless some were written by `write_features`."""
    paths = []
    if is_paths(source):
        with suppress(InputError):  # It is for whoever reads the samples to say what is wrong.
            files = [] if holds_images(source) else find_files(source)
            paths = [path for path, _ in files if path.suffix.lower() == ".npy"]
    records = {path: record for path in paths if (record := record_of(path))}
    if not records:
        return None
    (first_path, first), *others = records.items()
    for path, record in others:
        require_same_recipe(record.recipe, str(path), first.recipe, f"{first_path} holds")
    if len(records) < len(paths) or any(record.labels is None for record in records.values()):
        return Record(first.recipe, None)
    return Record(first.recipe, [label for record in records.values() for label in record.labels or ()])


def require_same_recipe(found: Recipe, name: str, expected: Recipe, whose: str) -> None:
    if found != expected:
        same_name = found["name"] == expected["name"]
        first, second = (json.dumps(each) if same_name else each["name"] for each in (found, expected))
        raise InputError(
            f"{name} holds {first} features but {whose} {second} features, and they cannot be compared; "
            "encode both sets alike"
        )


def record_of(path: Path) -> Record | None:
    with reading(str(path)), path.open("rb") as file:
        end = file.seek(max(os.fstat(file.fileno()).st_size - 8 - len(MARK), 0))
        ending = file.read()
        if not ending.endswith(MARK):
            return None
        length = int.from_bytes(ending[:8], "little")
        file.seek(end - length)
        record = json.loads(file.read(length))
        return Record({**record["recipe"], "name": str(record["recipe"]["name"])}, record["labels"])
