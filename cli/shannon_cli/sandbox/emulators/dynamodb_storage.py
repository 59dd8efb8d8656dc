"""Stores the table's items as JSON in SQLite, whose journal and locks work across processes."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

Key = tuple[str, str]
Condition = tuple[str, Sequence[str]]  # a trusted SQL fragment, and the values for its placeholders

STATUS_SQL = "json_extract(CAST(item AS TEXT), '$.status.S')"  # the usage index's partition key


class ItemStore:
    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        try:
            self._connection = _open_database(path)
        except sqlite3.Error as error:
            raise click.ClickException(f"Cannot open {path}: {error}") from None

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def get_committed(self, key: Key) -> list[bytes]:
        """Read one item outside a transaction, since a single statement is atomic."""
        with self._lock:
            return self.get_item(key)

    @contextmanager
    def begin_transaction(self, *, is_write: bool) -> Iterator[None]:
        """Run the block in a transaction, and roll back on an exception.

        The methods below need one.
        """
        with self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE" if is_write else "BEGIN")
            yield

    def get_item(self, key: Key) -> list[bytes]:
        return self.select_items([("pk = ? AND sk = ?", key)], limit=1)

    def select_items(
        self,
        conditions: Sequence[Condition],
        *,
        limit: int,
        forward: bool = True,
        order_by_sort_key: bool = False,
    ) -> list[bytes]:
        where = " AND ".join(sql for sql, _ in conditions) or "true"
        columns = ("sk",) if order_by_sort_key else ("pk", "sk")
        order = ", ".join(column if forward else f"{column} DESC" for column in columns)
        rows = self._connection.execute(
            f"SELECT item FROM items WHERE {where} ORDER BY {order} LIMIT ?",
            [*(value for _, values in conditions for value in values), limit],
        )
        return [item for (item,) in rows]

    def put_item(self, key: Key, item: bytes) -> None:
        self._connection.execute(
            "INSERT INTO items VALUES (?, ?, ?) "
            "ON CONFLICT (pk, sk) DO UPDATE SET item = excluded.item",
            (*key, item),
        )

    def delete_item(self, key: Key) -> None:
        self._connection.execute("DELETE FROM items WHERE pk = ? AND sk = ?", key)


def _open_database(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    # A commit survives a process crash, and does not wait for fsync.
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute(
        "CREATE TABLE IF NOT EXISTS items (pk TEXT, sk TEXT, item BLOB, PRIMARY KEY (pk, sk))"
    )
    connection.execute(
        f"CREATE INDEX IF NOT EXISTS usage ON items ({STATUS_SQL}, sk) "
        f"WHERE {STATUS_SQL} IS NOT NULL"
    )
    return connection
