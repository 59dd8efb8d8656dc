import secrets

import pytest

from shannon_cli.sandbox.emulators.dynamodb import TABLE, DynamoDb
from shannon_cli.sandbox.emulators.server import serve_emulators
from shannon_cli.sandbox.emulators.sqs import Sqs
from shannon_gateway.clients.aws import AwsClients
from tests.ledger.dynalite import run_dynalite
from tests.ledger.ledger_fixture import LedgerFixture, create_table


@pytest.fixture(scope="session")
def dynalite():
    with run_dynalite() as url:
        yield AwsClients({"dynamodb": url})


@pytest.fixture
def dynalite_ledger(dynalite):
    create_table(dynalite.get_client("dynamodb"), table := secrets.token_hex(8))
    return LedgerFixture(dynalite, table)


@pytest.fixture
def moto_ledger(faults, tmp_path):
    queue_directory = tmp_path / "settlements"
    with (
        DynamoDb(tmp_path / "table.sqlite") as table,
        serve_emulators(
            {"dynamodb": faults.wrap_app("dynamodb", table), "sqs": Sqs(queue_directory)}
        ) as aws,
    ):
        ledger_fixture = LedgerFixture(aws, TABLE)
        ledger_fixture.list_queued_files = lambda: sorted(queue_directory.iterdir())
        yield ledger_fixture


@pytest.fixture(params=["moto", "dynalite"])
def ledger_fixture(request):
    return request.getfixturevalue(f"{request.param}_ledger")
