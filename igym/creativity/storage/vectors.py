"""The embedding cache: vectors by a text's or solution's digest, and each corpus file's key."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

from igym.creativity.storage.files import cache_folder
from igym.errors import StorageError

_TABLES = """
CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS files (
    corpus BLOB, name BLOB, stamp TEXT, key TEXT, has_code INTEGER, PRIMARY KEY (corpus, name)
);
"""


class Indexed(NamedTuple):
    """A corpus file whose text has been embedded."""

    name: bytes
    stamp: str
    """Changes when the file does."""
    key: str
    has_code: bool


class Vectors:
    """One embedder's cache. Each method is a blocking transaction, safe beside other processes."""

    def __init__(self, embedder_id: str) -> None:
        self.path = cache_folder("vectors") / f"{embedder_id}.sqlite"

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        with self._transaction() as db:
            query = "SELECT key, vector FROM vectors WHERE key = ?"
            return dict(row for key in keys for row in db.execute(query, (key,)))

    def put(self, vectors: Mapping[str, bytes]) -> None:
        with self._transaction() as db:
            db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", vectors.items())

    def files(self, corpus: bytes) -> dict[bytes, Indexed]:
        with self._transaction() as db:
            query = "SELECT name, stamp, key, has_code FROM files WHERE corpus = ?"
            return {row[0]: Indexed(*row) for row in db.execute(query, (corpus,))}

    def add_files(self, corpus: bytes, files: Iterable[Indexed]) -> None:
        with self._transaction() as db:
            rows = ((corpus, *file) for file in files)
            db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", rows)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=120)) as db:
                db.executescript(_TABLES)
                with db:
                    yield db
        except (sqlite3.Error, OSError) as error:
            raise StorageError(
                f"Cannot use {self.path}: {error}. Delete it to index again, or set IGYM_HOME."
            ) from None
