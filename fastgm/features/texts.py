"""Texts as users hold them: lines of a file, a field of JSON lines or of a table, and lists of strings."""

import glob
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.data.readers.archives import ARCHIVE_SUFFIXES
from fastgm.data.readers.cells import is_word
from fastgm.data.readers.image_sets import IMAGE_SUFFIXES, holds_images
from fastgm.data.readers.mixed_tables import column_names, column_values, first_shard, is_mixed_table
from fastgm.data.readers.objects import is_table
from fastgm.data.readers.paths import FORMATS, is_path, is_paths, natural_order, note_files, split_selector
from fastgm.data.reading import listing, reading
from fastgm.data.reference_files import is_reference_file
from fastgm.errors import InputError
from fastgm.features.contents import ContentItems

JSON_SUFFIXES = (".jsonl", ".ndjson")
TEXT_SUFFIXES = (".txt", *JSON_SUFFIXES)
DATA_SUFFIXES = (*FORMATS, *JSON_SUFFIXES, *IMAGE_SUFFIXES, *ARCHIVE_SUFFIXES)
SAMPLED_LINES = 100
CHARACTERS_PER_TOKEN = 4


class TextItems(ContentItems):
    """Texts in memory, each with the file and line that it came from."""

    kind = "texts"
    keys_per_task = 1 << 14

    def __init__(self, name: str, parts: Sequence[tuple[str, Sequence[int], Sequence[Any]]]) -> None:
        """Each part is a file's place with "{}" for a number, those numbers, and the texts."""
        self._texts = [text for _, _, texts in parts for text in texts]
        super().__init__(name, len(self._texts))
        self._places = [place for place, _, _ in parts]
        self._ends = np.cumsum([len(texts) for _, _, texts in parts])
        self._numbers = np.concatenate([np.asarray(numbers, np.int64) for _, numbers, _ in parts])
        if not self._texts:
            raise InputError(f"{name} has no texts")
        for index, text in enumerate(self._texts):
            if not isinstance(text, str):
                is_missing = text is None or str(text) in ("nan", "<NA>")
                found = "has no text" if is_missing else f"is a {type(text).__name__}, not text"
                raise InputError(f"{self._place(index)} {found}")

    def _content(self, index: int) -> bytes:
        try:
            return self._texts[index].encode()
        except UnicodeEncodeError:
            raise InputError(f"{self._place(index)} holds half a surrogate pair, which is no text") from None

    def _decode(self, index: int, content: bytes) -> str:
        return content.decode()

    def _place(self, index: int) -> str:
        place = self._places[np.searchsorted(self._ends, index, side="right")]
        return place.replace("{}", str(self._numbers[index]), 1)

    def texts(self, rows: np.ndarray) -> list[str]:
        return [str(self._texts[index]) for index in self.indices[rows]]

    def sizes(self) -> np.ndarray:
        return np.array([len(self._texts[index]) for index in self.indices]) / CHARACTERS_PER_TOKEN + 2


def holds_texts(source: Any) -> bool:
    """Whether `source` is texts on its face. A table is not, whatever its columns hold."""
    if not _names_files(source):
        return is_text_list(source)
    files = _text_files(source)
    return bool(files) and (files[0][0].suffix.lower() in JSON_SUFFIXES or _is_prose(files[0][0]))


def open_texts(source: Any, name: str) -> TextItems | None:
    """The texts of `source`, or None if it holds something else."""
    if _names_files(source, surely=True):
        name = str(source) if is_path(source) else name
        files = _text_files(source)
        return _read_files(files, name) if files else _read_table(source, name)
    if not is_text_list(source):
        return _read_table(source, name)
    texts = strings_of(source)
    return TextItems(name, [(f"text {{}} of {name}", range(len(texts)), texts)])


def is_text_list(source: Any) -> bool:
    """Whether this is a list, array or series of strings, though some may be missing."""
    is_flat = isinstance(source, Sequence) or len(getattr(source, "shape", ())) == 1
    if is_path(source) or not (is_flat or hasattr(source, "to_pylist")) or is_table(source):
        return False
    if getattr(getattr(source, "dtype", None), "kind", "O") in "biuf":
        return False
    return any(isinstance(value, str) for value in strings_of(source[:SAMPLED_LINES]))


def unlike_paths(source: Any) -> Any:
    return np.array(source, object) if is_paths(source) and not _names_files(source) else source


def strings_of(values: Any) -> list[Any]:
    return values.to_pylist() if hasattr(values, "to_pylist") else list(values)


def _names_files(source: Any, *, surely: bool = False) -> bool:
    """Whether strings are paths and not texts. `surely` is for where texts are expected."""
    if not is_paths(source):
        return False
    if is_path(source):
        return True
    entries = source[:SAMPLED_LINES]
    # One misspelt path must not turn a list into texts, nor one text such as "docs" a list into paths.
    paths = sum(_has_data_suffix(entry) or (not surely and os.path.exists(entry)) for entry in entries)  # noqa: PTH110
    return paths == len(entries) if surely else 2 * paths >= len(entries)


def _has_data_suffix(entry: Any) -> bool:
    if not isinstance(entry, str):
        return True
    names = (entry, entry.rpartition(":")[0])
    is_plain = len(entry.split()) == 1 and "://" not in entry
    return any(
        name.lower().endswith(DATA_SUFFIXES) and (is_plain or os.path.exists(name))  # noqa: PTH110
        for name in names
    )


def _text_files(source: Any) -> list[tuple[Path, str | None]]:
    """Each .txt or JSON lines file with its field. None at all if the source holds other data."""
    found = []
    for text in map(os.fsdecode, [source] if is_path(source) else source):
        with reading(text):
            location, field = split_selector(text)
            if Path(location).is_dir():
                with os.scandir(location) as listed:
                    names = [
                        entry.name
                        for entry in listed
                        if entry.name[0] != "."
                        and (entry.name.lower().endswith(DATA_SUFFIXES) or entry.is_dir())
                    ]
                if not all(name.lower().endswith(TEXT_SUFFIXES) for name in names):
                    return []
                # Beside JSON lines, a .txt file is a note.
                names = [name for name in names if not name.lower().endswith(".txt")] or names
                paths = [Path(location, name) for name in names]
            elif Path(location).exists():
                paths = [Path(location)]
            else:
                paths = list(map(Path, glob.iglob(location, recursive=True)))  # noqa: PTH207
        if not paths or not all(path.suffix.lower() in TEXT_SUFFIXES for path in paths):
            return []
        if field and any(path.suffix.lower() == ".txt" for path in paths):
            return []  # A table's columns.
        note_files(location, paths)
        found += [(path, field) for path in sorted(paths, key=natural_order)]
    return found


def _is_prose(path: Path) -> bool:
    """Whether a .txt file is mostly words, and not numbers or a table with tabs."""
    with reading(str(path)), path.open(encoding="utf-8", errors="replace") as file:
        start = file.read(1 << 16).replace("\0", "")  # Without its zeros, UTF-16 can be told too.
    lines = [line for line in start.split("\n")[:SAMPLED_LINES] if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    lines = lines[1:] or lines  # The first may be a header.
    if len(lines) > 1 and len(tabs := {line.count("\t") for line in lines[:-1]}) == 1 and tabs != {0}:
        return False
    cells = [cell for line in lines for cell in re.split(r"[\s,;|]+", line) if cell]
    words = sum(
        not re.fullmatch(r"\W*(\d[\d\W]*(e\W?\d+)?|nan?|inf|true|false)\W*", cell, re.I) for cell in cells
    )
    return 2 * words > len(cells)


def _read_files(files: list[tuple[Path, str | None]], name: str) -> TextItems:
    parts, blank = [], 0
    for path, field in files:
        with reading(str(path)):
            lines = dict(_numbered_lines(path))
        kept = {number: line for number, line in lines.items() if line.strip()}
        if path.suffix.lower() in JSON_SUFFIXES:
            texts = _field_of(kept, field, path)
        else:
            texts, blank = list(kept.values()), blank + len(lines) - len(kept)
        parts.append((f"line {{}} of {path}", list(kept), texts))
    items = TextItems(name, parts)
    if blank:
        items.notes = (f"Each line of {name} is one text, apart from {blank:,} that are blank.",)
    elif len(files) > 1 and len(items) > len(files) and files[0][0].suffix.lower() == ".txt":
        items.notes = (f"Each line of the {len(files):,} files of {name} is one text.",)
    return items


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if "\0" in line:  # As in UTF-16 without a byte order mark.
                    raise UnicodeError
                yield number, line.removesuffix("\n")
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _field_of(lines: dict[int, str], field: str | None, path: Path) -> list[Any]:
    """A field of each line. A line that is a JSON string is the text itself."""
    texts = []
    for number, line in lines.items():
        try:
            record = json.loads(line)
        except ValueError, RecursionError:
            with reading(
                f"line {number} of {path}"
            ):  # Around each line, it would cost as much as the parsing.
                raise
        if isinstance(record, dict):
            field = field or only_text_field(record, str(path))
            if field not in record:
                raise InputError(f"line {number} of {path} has no {field!r}; it has {listing(record)}")
            record = record[field]
        texts.append(record)
    return texts


def only_text_field(record: dict[str, Any], name: str) -> str:
    """The field called "text", or else the only one that holds a string."""
    fields = [field for field, value in record.items() if isinstance(value, str)]
    if "text" in record or len(fields) == 1:
        return "text" if "text" in record else fields[0]
    if not fields:
        raise InputError(f"{name} has no field of text; it has {listing(record)}")
    raise InputError(
        f"{name} has several fields of text ({listing(fields)}); choose one, as in FILE:{fields[0]}"
    )


def is_table_source(source: Any) -> bool:
    """Whether `source` is data frames, or CSV or Parquet files."""
    if is_paths(source) and (not _names_files(source) or holds_images(source)):
        return False
    if is_paths(source) and (files := _text_files(source)):
        # Only a .txt file that is named, and not one in a folder, can be a table.
        return files[0][0].suffix.lower() == ".txt" and not (is_path(source) and Path(source).is_dir())
    return not is_reference_file(source) and is_mixed_table(source)


def is_text_column(source: Any, name: str) -> bool:
    """Whether `source` is a table of one column, which holds words."""
    return (
        is_table_source(source) and len(column_names(source, name)) == 1 and bool(_text_column(source, name))
    )


def _text_column(source: Any, name: str) -> str | None:
    """A table's column called "text", or else its only column of words. None if it holds only numbers."""
    shard = first_shard(source, name)
    if shard.vectors or not shard.is_named:
        return None
    with reading(name), closing(shard.batches(shard.columns)) as batches:
        words = {
            column: ""
            for column, values in zip(shard.columns, next(batches, []), strict=False)
            if any(isinstance(value, str) and is_word(value) for value in values[:SAMPLED_LINES])
        }
    return only_text_field(words, name) if words else None


def _read_table(source: Any, name: str) -> TextItems | None:
    if not is_table_source(source) or (column := _text_column(source, name)) is None:
        return None
    texts = column_values(source, name, column)
    return TextItems(name, [(f"row {{}} of {name}", range(len(texts)), texts)])
