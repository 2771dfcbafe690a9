"""Features on disk, by the content of each item and by everything else that decides them."""

import json
import os
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any, Self

import numpy as np
import platformdirs
import xxhash

KEYS_PER_QUERY = 500
# A kill loses at most this much work.
SAVE_SECONDS = 1.0
WAIT_FOR_OTHER_PROCESS_SECONDS = 30.0
CHECKSUM_BYTES = 8
# A page holds whole rows, so smaller ones would be up to half empty.
PAGE_BYTES = 65536


def cache_folder() -> Path | None:
    """Where features are kept, or None if FASTGM_CACHE_DIR is "off"."""
    chosen = os.environ.get("FASTGM_CACHE_DIR")
    if chosen == "off":
        return None
    return (Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("fastgm")) / "features"


def cache_bytes() -> int:
    folder = cache_folder()
    return sum(path.stat().st_size for path in folder.glob("*.sqlite")) if folder else 0


class FeatureCache:
    """One SQLite file for each `identity`, shared between processes. Use it in a `with`, on one thread.

    A cache that fails costs only time: it warns, and from then on holds nothing.
    """

    def __init__(self, identity: dict[str, Any]) -> None:
        digest = xxhash.xxh3_128_hexdigest(json.dumps(identity, sort_keys=True).encode())
        self.path = (folder := cache_folder()) and folder / f"{digest}.sqlite"
        self._database: sqlite3.Connection | None = None
        self._unsaved: list[tuple[bytes, bytes]] = []
        self._saved_at = monotonic()

    @property
    def exists(self) -> bool:
        return bool(self.path and os.path.exists(self.path))  # noqa: PTH110 (`Path.exists` may raise)

    def __enter__(self) -> Self:
        if self.path:
            with self._giving_up_on_error():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._database = sqlite3.connect(self.path, timeout=WAIT_FOR_OTHER_PROCESS_SECONDS)
                self._database.execute(f"PRAGMA page_size = {PAGE_BYTES}")
                self._database.execute("PRAGMA cache_size = -32000")  # In kB: the index of a million keys.
                self._database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, row BLOB)")
        return self

    def __exit__(self, *error: object) -> None:
        self._save()
        if self._database:
            self._database.close()

    def holds(self, keys: np.ndarray) -> np.ndarray:
        """Whether each key is listed. No features are read, so damaged ones count too."""
        held = [key in found for _, wanted, found in self._look_up(keys, "NULL") for key in wanted]
        return np.array(held, bool)

    def find(self, keys: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
        """The positions and the float32 features of the keys that are held intact, some at a time."""
        for start, wanted, found in self._look_up(keys, "row"):
            intact = {
                position: row
                for position, key in enumerate(wanted, start)
                if isinstance(row := found.get(key), bytes)
                and row[:CHECKSUM_BYTES] == _checksum(key, row[CHECKSUM_BYTES:])
            }
            if intact:
                values = np.frombuffer(b"".join(intact.values()), "<f4").reshape(len(intact), -1)
                yield list(intact), values[:, CHECKSUM_BYTES // 4 :]

    def _look_up(self, keys: np.ndarray, column: str) -> Iterator[tuple[int, list[bytes], dict[bytes, Any]]]:
        for start in range(0, len(keys), KEYS_PER_QUERY):
            wanted, found = keys[start : start + KEYS_PER_QUERY].tolist(), {}
            if self._database:
                query = f"SELECT key, {column} FROM features WHERE key IN ({','.join('?' * len(wanted))})"
                with self._giving_up_on_error():
                    found = dict(self._database.execute(query, wanted))
            yield start, wanted, found

    def add(self, keys: np.ndarray, features: np.ndarray) -> None:
        if self._database:
            for key, row in zip(keys.tolist(), map(np.ndarray.tobytes, features.astype("<f4")), strict=True):
                self._unsaved.append((key, _checksum(key, row) + row))
        if monotonic() - self._saved_at > SAVE_SECONDS:
            self._save()

    def _save(self) -> None:
        if self._database and self._unsaved:
            with self._giving_up_on_error(), self._database:
                self._database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", self._unsaved)
        self._unsaved, self._saved_at = [], monotonic()

    @contextmanager
    def _giving_up_on_error(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if self._database:
                self._database.close()
            self._database = None
            # Its subclasses are for locks and full disks. This class itself means a damaged file.
            if type(error) is sqlite3.DatabaseError and self.path:
                with suppress(OSError):
                    self.path.unlink()
            warnings.warn(f"the feature cache {self.path} cannot be used: {error}", stacklevel=1)


def _checksum(key: bytes, values: bytes) -> bytes:
    return xxhash.xxh3_64_digest(key + values)
