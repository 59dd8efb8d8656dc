"""Runs dynalite in a subprocess, as a table that evaluates the ledger's condition expressions."""

from collections.abc import Iterator
from contextlib import contextmanager

from shannon_gateway.clients import AwsClients
from tests.ledger.dynalite import run_dynalite
from tests.ledger.ledger_fixture import create_table

TABLE = "ledger"


@contextmanager
def serve_empty_table() -> Iterator[tuple[str, AwsClients]]:
    """Yield the URL of a new dynalite with an empty table, and AWS clients for it."""
    with run_dynalite() as url:
        aws = AwsClients({"dynamodb": url})
        create_table(aws.get_client("dynamodb"), TABLE)  # type: ignore[no-untyped-call]
        yield url, aws


def install_dynalite() -> None:
    """Start dynalite once to install it, which needs network access."""
    with run_dynalite():
        pass
