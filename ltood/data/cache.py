"""The feature cache: a frozen backbone sees each image once, whatever the run."""

import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from ltood import events
from ltood.errors import LtoodError

DEFAULT_LIMIT_MB = 2048
Entry = tuple[bytes, bytes, str]  # the features, a digest of the pixels, the decoder's note


def cache_file() -> Path:
    return Path(os.environ.get("LTOOD_CACHE_DIR") or user_cache_path("ltood")) / "features.sqlite"


class FeatureCache:
    """Entries by key, the least recently used dropped first. A cache that fails only costs time."""

    def __init__(self) -> None:
        limit = os.environ.get("LTOOD_CACHE_MB", str(DEFAULT_LIMIT_MB))
        if not limit.isdecimal():
            raise LtoodError(f"LTOOD_CACHE_MB is '{limit}'; set it to a whole number, or 0 for no cache")
        self.limit = int(limit) * 2**20
        self.lock = threading.Lock()
        self.database: sqlite3.Connection | None = None
        try:
            if self.limit:
                self.database = _connect(cache_file())
        except (OSError, sqlite3.Error) as error:
            events.warn(
                f"Going on without the feature cache {cache_file()}: {error}. Delete it or set LTOOD_CACHE_DIR."
            )

    def get(self, key: bytes) -> Entry | None:
        rows = self._run("UPDATE entries SET used = ? WHERE key = ? RETURNING vector, digest, note", time.time(), key)
        return rows[0] if rows else None

    def put(self, key: bytes, entry: Entry) -> None:
        self._run("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", key, time.time(), *entry)
        while self._size() > self.limit and self._run(
            "DELETE FROM entries WHERE key IN (SELECT key FROM entries ORDER BY used LIMIT 64) RETURNING 1"
        ):
            pass

    def close(self) -> None:
        if self.database:
            self.database.close()

    def _size(self) -> int:
        query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count"
        rows = self._run(query + ", pragma_page_size")
        return rows[0][0] if rows else 0

    def _run(self, statement: str, *values: object) -> Sequence[Any]:
        if self.database:
            with self.lock, suppress(sqlite3.Error):
                return self.database.execute(statement, values).fetchall()
        return []


def _connect(file: Path) -> sqlite3.Connection:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = sqlite3.connect(file, timeout=10, isolation_level=None, check_same_thread=False)
    database.executescript("""
        PRAGMA page_size = 16384;
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, used REAL, vector BLOB, digest BLOB, note TEXT);
        CREATE INDEX IF NOT EXISTS by_use ON entries (used);
    """)
    return database
