"""An emulator of the S3 bucket of stored responses, backed by one SQLite file.

It implements GetObject, PutObject, DeleteObject and the bucket's expiration rule. moto's S3 is
in-memory, and would lose the objects at a restart.
"""

import re
import sqlite3
import threading
import time
from collections.abc import Iterable
from hashlib import sha256
from http import HTTPStatus
from pathlib import Path
from typing import Self
from wsgiref.types import StartResponse, WSGIEnvironment

import click

BUCKET = "responses"
FORMAT_VERSION = 1
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS objects (key TEXT PRIMARY KEY, stored_at REAL, data BLOB);
    CREATE INDEX IF NOT EXISTS by_age ON objects (stored_at);
    PRAGMA user_version = {FORMAT_VERSION};
"""
_RANGE_PATTERN = re.compile(r"bytes=(\d+)-(\d+)")
_Response = tuple[int, dict[str, str], bytes]


class S3:
    """A WSGI app. Enter it as a context manager to open the database."""

    def __init__(self, directory: Path, days: int) -> None:
        self._path = directory / "responses.sqlite"
        self._retention_seconds = days * 86_400
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._path.touch(mode=0o600)
        self._db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) not in (
            0,
            FORMAT_VERSION,
        ):
            self._db.close()
            raise click.ClickException(
                f"{self._path} has format {version}, and this version reads format "
                f"{FORMAT_VERSION}. Upgrade shannon-gateway, or give another --data-dir."
            )
        self._db.executescript(_SCHEMA)
        self._delete_expired_objects()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._db.close()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        body = environ["wsgi.input"].read()
        with self._lock:
            status, headers, data = self._handle_request(environ, body)
        headers["Content-Length"] = str(len(data))
        start_response(f"{status} {HTTPStatus(status).phrase}", list(headers.items()))
        return [data]

    def _handle_request(self, environ: WSGIEnvironment, body: bytes) -> _Response:
        bucket, _, key = environ["PATH_INFO"].removeprefix("/").partition("/")
        if bucket != BUCKET:
            return _make_error_response(404, "NoSuchBucket")
        if environ.get("HTTP_X_AMZ_CONTENT_SHA256") != sha256(body).hexdigest():
            return _make_error_response(400, "XAmzContentSHA256Mismatch")
        match environ["REQUEST_METHOD"]:
            case "GET":
                return self._get_object(key, environ.get("HTTP_RANGE", ""))
            case "PUT":
                self._delete_expired_objects()
                self._db.execute("REPLACE INTO objects VALUES (?, ?, ?)", (key, time.time(), body))
                return 200, {}, b""
            case "DELETE":
                self._db.execute("DELETE FROM objects WHERE key = ?", (key,))
                return 204, {}, b""
        return _make_error_response(405, "MethodNotAllowed")

    def _get_object(self, key: str, range_header: str) -> _Response:
        row = self._db.execute("SELECT rowid FROM objects WHERE key = ?", (key,)).fetchone()
        if row is None:
            return _make_error_response(404, "NoSuchKey")
        with self._db.blobopen("objects", "data", row[0], readonly=True) as data:
            if not (span := _RANGE_PATTERN.fullmatch(range_header)):
                return 200, {}, data.read()
            first, last = int(span[1]), min(int(span[2]), len(data) - 1)
            if first > last:
                return _make_error_response(416, "InvalidRange")
            headers = {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
            data.seek(first)
            return 206, headers, data.read(last + 1 - first)

    def _delete_expired_objects(self) -> None:
        oldest = time.time() - self._retention_seconds
        self._db.execute("DELETE FROM objects WHERE stored_at < ?", (oldest,))


def _make_error_response(status: int, code: str) -> _Response:
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
    return status, {"Content-Type": "application/xml"}, body.encode()
