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

    def __enter__(self) -> Self:
        if self.path:
            with self._giving_up_on_error():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._database = sqlite3.connect(self.path, timeout=WAIT_FOR_OTHER_PROCESS_SECONDS)
                self._database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, row BLOB)")
        return self

    def __exit__(self, *error: object) -> None:
        self._save()
        if self._database:
            self._database.close()

    def find(self, keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """The position and the float32 features of each key that is held intact."""
        for start in range(0, len(keys), KEYS_PER_QUERY):
            wanted, found = keys[start : start + KEYS_PER_QUERY].tolist(), {}
            if self._database:
                query = f"SELECT key, row FROM features WHERE key IN ({','.join('?' * len(wanted))})"
                with self._giving_up_on_error():
                    found = dict(self._database.execute(query, wanted))
            for position, key in enumerate(wanted, start):
                row = found.get(key)
                if isinstance(row, bytes) and row == _with_checksum(key, row[CHECKSUM_BYTES:]):
                    yield position, np.frombuffer(row, "<f4", offset=CHECKSUM_BYTES)

    def add(self, keys: np.ndarray, features: np.ndarray) -> None:
        for key, row in zip(keys.tolist(), features.astype("<f4"), strict=True):
            self._unsaved.append((key, _with_checksum(key, row.tobytes())))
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


def _with_checksum(key: bytes, values: bytes) -> bytes:
    return xxhash.xxh3_64_digest(key + values) + values
