"""The sandbox's data directory, which only its owner can read.

format         the version of this layout
key-secret     the secret from which API keys are derived
table.sqlite   accounts, balances and usage records
settlements/   settlements that were queued because a table write failed
catalog.toml   the configuration of the last `serve`
url            the URL of the last `serve`
"""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import click
import platformdirs

FORMAT_VERSION = 2  # version 1 differs only in the format of its table items


def get_default_data_dir() -> Path:
    return platformdirs.user_data_path("shannon-gateway", appauthor=False) / "sandbox"


class DataDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self.database_path = self.path / "table.sqlite"
        self.settlements_path = self.path / "settlements"
        self.config_path = self.path / "catalog.toml"
        self._format_path = self.path / "format"
        self._key_secret_path = self.path / "key-secret"
        self._url_path = self.path / "url"

    @classmethod
    def open_existing(cls, path: Path) -> Self:
        directory = cls(path)
        if not (directory._format_path.exists() and directory._url_path.exists()):
            raise click.ClickException(
                f"No sandbox has run in {directory.path}. Start one with `shannon-gateway serve`, "
                "or name another with --data-dir or --stack."
            )
        directory._check_format()
        return directory

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory against another `serve`, and initialize it if it is new."""
        import filelock  # imports asyncio, which would slow the startup of the other commands

        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / "serve.lock", mode=0o600).acquire(blocking=False)
        except filelock.Timeout:
            raise click.ClickException(
                f"Another `serve` is using {self.path}. Stop it, or give another --data-dir."
            ) from None
        with lock:
            if not self._format_path.exists():
                self._check_unused()
            else:
                self._check_format()
            self._write_atomically(self._format_path, b"%d\n" % FORMAT_VERSION)
            if not self._key_secret_path.exists():
                self._write_atomically(self._key_secret_path, secrets.token_hex(32).encode())
            self.database_path.touch(mode=0o600)
            yield

    def read_key_secret(self) -> bytes:
        return self._key_secret_path.read_bytes()

    def read_url(self) -> str:
        return self._url_path.read_text(encoding="utf-8")

    def record_run(self, config_path: Path, url: str) -> None:
        self._write_atomically(self.config_path, config_path.read_bytes())
        self._write_atomically(self._url_path, url.encode())

    def _check_unused(self) -> None:
        for path in (self.database_path, self.config_path, self._key_secret_path, self._url_path):
            if path.exists():
                raise click.ClickException(
                    f"{self.path} is not a sandbox data directory, and its {path.name} would be "
                    "overwritten. Give another --data-dir."
                )

    def _check_format(self) -> None:
        version = self._format_path.read_text(encoding="utf-8").strip()
        if version not in ("1", str(FORMAT_VERSION)):
            raise click.ClickException(
                f"{self.path} has format {version}, and this version reads format "
                f"{FORMAT_VERSION}. Upgrade shannon-gateway, or give another --data-dir."
            )

    def _write_atomically(self, path: Path, content: bytes) -> None:
        """Replace `path` with `content` atomically.

        The file gets the temporary file's mode, 0600.
        """
        with tempfile.NamedTemporaryFile(dir=self.path, delete=False) as temporary_file:
            temporary_file.write(content)
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
        Path(temporary_file.name).replace(path)
