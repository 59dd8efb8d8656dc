"""Locates the configuration file for a command that is given none, and reports its errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import click

from shannon_cli.output import escape_unprintable
from shannon_gateway.config import ConfigError


def get_default_config_path() -> Path:
    local_path = Path("gateway.toml")
    return (
        local_path
        if local_path.exists()
        else Path(str(files("shannon_defaults") / local_path.name))
    )


@contextmanager
def report_config_errors() -> Iterator[None]:
    """Convert a `ConfigError` to a command's error, with unprintable characters escaped."""
    try:
        yield
    except ConfigError as error:
        raise click.ClickException(
            "\n".join(map(escape_unprintable, str(error).split("\n")))
        ) from None
