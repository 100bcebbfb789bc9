"""The feature cache: a frozen backbone sees each image once, whatever the run."""

import hashlib
import os
import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from ltood import events
from ltood.data.images import file_digest, own_decoder
from ltood.errors import LtoodError
from ltood.system.mounts import is_shared

DEFAULT_LIMIT_MB = 2048
LOCAL_NAME, SHARED_NAME = "features.sqlite", "features-shared.sqlite"
AT_ONCE = 64  # entries in a transaction, which on a network drive takes longer than an image's features
FIND = "SELECT vector, digest, note FROM entries WHERE key = ?"
SIZE = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
EVICT = f"DELETE FROM entries WHERE key IN (SELECT key FROM entries ORDER BY used LIMIT {AT_ONCE})"
Entry = tuple[bytes, bytes, str]  # the features, a digest of the pixels, the decoder's note


def cache_file() -> Path:
    """Each way of journalling has its own file, as the machine that exports a shared folder sees it as local."""
    folder = Path(os.environ.get("LTOOD_CACHE_DIR") or user_cache_path("ltood"))
    return folder / (SHARED_NAME if is_shared(folder) else LOCAL_NAME)


def cache_key(fingerprint: bytes, path: str) -> bytes:
    """`fingerprint` covers all else that decides the features."""
    return hashlib.sha256(fingerprint + file_digest(path) + own_decoder(path).encode()).digest()


class FeatureCache:
    """Entries by key, the least recently used dropped first. A cache that fails only costs time."""

    def __init__(self) -> None:
        limit = os.environ.get("LTOOD_CACHE_MB", str(DEFAULT_LIMIT_MB))
        if not limit.isdecimal():
            raise LtoodError(f"LTOOD_CACHE_MB is '{limit}'; set it to a whole number, or 0 for no cache")
        self.limit = int(limit) * 2**20
        self.lock = threading.Lock()
        self.database: sqlite3.Connection | None = None
        self._unwritten: dict[bytes, Entry] = {}
        self._used: list[bytes] = []
        try:
            if self.limit:
                self.database = _connect(cache_file())
        except (OSError, sqlite3.Error) as error:
            events.warn(
                f"Going on without the feature cache {cache_file()}: {error}. Delete it or set LTOOD_CACHE_DIR."
            )

    def get(self, key: bytes) -> Entry | None:
        with self.lock, suppress(sqlite3.Error):
            if key in self._unwritten or not self.database:
                return self._unwritten.get(key)
            if rows := self.database.execute(FIND, [key]).fetchall():
                self._used.append(key)
                if len(self._used) >= AT_ONCE**2:
                    self._write()
                return rows[0]
        return None

    def put(self, key: bytes, entry: Entry) -> None:
        with self.lock:
            self._unwritten[key] = entry
            if len(self._unwritten) >= AT_ONCE:
                self._write()

    def close(self) -> None:
        with self.lock:
            self._write()
            if self.database:
                self.database.close()

    def _write(self) -> None:
        entries, used, now = self._unwritten, self._used, time.time()
        self._unwritten, self._used = {}, []
        if (database := self.database) and (entries or used):
            with suppress(sqlite3.Error), database:
                database.executemany("UPDATE entries SET used = ? WHERE key = ?", ((now, key) for key in used))
                rows = ((key, now, *entry) for key, entry in entries.items())
                database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", rows)
                while database.execute(SIZE).fetchone()[0] > self.limit and database.execute(EVICT).rowcount:
                    pass


def _connect(file: Path) -> sqlite3.Connection:
    """WAL is faster, but needs memory that all its users share, and so one machine."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = sqlite3.connect(file, timeout=10, isolation_level="IMMEDIATE", check_same_thread=False)
    database.executescript(f"""
        PRAGMA page_size = 16384;
        PRAGMA journal_mode = {"DELETE" if file.name == SHARED_NAME else "WAL"};
        PRAGMA synchronous = NORMAL;
        CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, used REAL, vector BLOB, digest BLOB, note TEXT);
        CREATE INDEX IF NOT EXISTS by_use ON entries (used);
    """)
    return database
