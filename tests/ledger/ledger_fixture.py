"""The ledger, account and report services over one table, with a test clock and small plans."""

import math
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import orjson
import pytest

from shannon_gateway.accounts import audit_accounts, list_account_ids
from shannon_gateway.accounts.mutations import AccountMutator
from shannon_gateway.accounts.service import AccountService
from shannon_gateway.clients.dynamodb_table import Table
from shannon_gateway.config import Limits, Plan, load_config
from shannon_gateway.errors import ApiError
from shannon_gateway.events import Usage
from shannon_gateway.ledger import Ledger, Outcome, ReservationRequest
from shannon_gateway.ledger.admin import LedgerAdmin
from shannon_gateway.reports.service import ReportService

DAY = 86_400
NOON = 20_000 * DAY + DAY // 2  # 2024-10-04 12:00 UTC
KEY_SECRET = b"a secret for tests"
PLANS = {
    "free": Plan(daily_tokens=1000, daily_coder_calls=2),
    "pro": Plan(daily_tokens=5000, daily_coder_calls=6),
    "prepaid": Plan(),
}
DEFAULT_CONFIG = load_config(Path(__file__).parents[2] / "gateway.toml")


def make_config(plans=PLANS, brand=DEFAULT_CONFIG.brand, **limits):
    return DEFAULT_CONFIG.model_copy(
        update={"plans": plans, "brand": brand, "limits": Limits(**limits)}
    )


def create_table(client, name):
    client.create_table(
        TableName=name,
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[
            {"AttributeName": "pk", "KeyType": "HASH"},
            {"AttributeName": "sk", "KeyType": "RANGE"},
        ],
        AttributeDefinitions=[
            {"AttributeName": key, "AttributeType": "S"} for key in ("pk", "sk", "status")
        ],
        GlobalSecondaryIndexes=[
            {
                "IndexName": "usage",
                "KeySchema": [
                    {"AttributeName": "status", "KeyType": "HASH"},
                    {"AttributeName": "sk", "KeyType": "RANGE"},
                ],
                "Projection": {"ProjectionType": "ALL"},
            }
        ],
    )
    client.get_waiter("table_exists").wait(TableName=name, WaiterConfig={"Delay": 0.05})


class LedgerFixture:
    def __init__(self, aws, table):
        self.aws, self.table, self.client = aws, table, aws.get_client("dynamodb")
        self.now = float(NOON)
        self.on_sleep = lambda: None
        self.reports = ReportService(aws, table, DEFAULT_CONFIG.billing, clock=self.get_time)
        self.configure()

    def configure(self, **config_fields):
        self.config = make_config(**config_fields)
        self.ledger = self.create_ledger()
        self.accounts = AccountService(
            self.aws, self.table, self.config, KEY_SECRET, clock=self.get_time
        )
        admin = LedgerAdmin(Table(self.aws, self.table), self.config, self.get_time)
        self.mutations = AccountMutator(admin, self.config, KEY_SECRET, self.get_time)

    def create_ledger(self, queue=None):
        """Return a `Ledger` with empty caches, as after a cold start."""
        return Ledger(
            self.aws, self.table, self.config, queue, clock=self.get_time, sleep=self.sleep
        )

    def get_time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        self.on_sleep()

    def reserve(
        self,
        credentials,
        max_tokens=10,
        worst_cost=0,
        model="m-1.5",
        is_disconnected=False,
        request_id="r",
        **request_fields,
    ):
        """Reserve funds for one request. `credentials` is a `Credentials` or an API key."""
        self.now += 0.002
        request = ReservationRequest(
            request_id=request_id,
            model=model,
            endpoint="/v1/chat/completions",
            max_tokens=max_tokens,
            worst_cost=worst_cost,
            **request_fields,
        )
        return self.ledger.reserve(
            self.parse_api_key(credentials),
            request,
            arrived_at=self.now,
            start_deadline=math.inf,
            upgrade_url="example.com/plan",
            is_client_disconnected=lambda: is_disconnected,
        )

    def parse_api_key(self, credentials):
        return self.ledger.parse_api_key(getattr(credentials, "api_key", credentials))

    def authenticate(self, credentials):
        return self.ledger.authenticate(self.parse_api_key(credentials))

    def write_usage_record(self, reservation, cost, status="completed"):
        """Settle `reservation` without committing it, as before a response's last frame."""
        return self.ledger.settle(reservation, Outcome(status, Usage(7, 2, 5, 1), cost))

    def settle_and_commit(self, reservation, cost, status="completed"):
        """Return True if both the usage record and the commit were written."""
        is_written = self.write_usage_record(reservation, cost, status).state == "written"
        return self.ledger.commit(reservation) is None and is_written

    def charge_request(self, credentials, cost, **request_fields):
        assert self.settle_and_commit(self.reserve(credentials, **request_fields), cost)

    def get_balance(self, credentials, *names):
        body = self.ledger.get_balance(self.authenticate(credentials))
        return tuple(body[name] for name in names) if names else body

    def list_usage_records(self, credentials):
        return self.reports.get_usage_page(credentials.account_id, 1000)["data"]

    def list_audit_problems(self):
        table = Table(self.aws, self.table)
        results = audit_accounts(table, list_account_ids(table))
        return [problem for result in results for problem in result.problems]

    def increment_attributes(self, pk, sk, **deltas):
        """Add `deltas` to the numeric attributes of an item, bypassing the ledger."""
        self.client.update_item(
            TableName=self.table,
            Key={"pk": {"S": pk}, "sk": {"S": sk}},
            UpdateExpression="ADD " + ", ".join(f"#{name} :{name}" for name in deltas),
            ExpressionAttributeNames={f"#{name}": name for name in deltas},
            ExpressionAttributeValues={
                f":{name}": {"N": str(delta)} for name, delta in deltas.items()
            },
        )

    @contextmanager
    def intercept_calls(self, interceptor):
        """Replace each DynamoDB call with `interceptor(operation, request, send)`."""
        original_send = self.aws.dynamodb._send_request

        def send(operation, body, retry_count):
            request = orjson.loads(body)
            return interceptor(
                operation,
                request,
                lambda: original_send(operation, orjson.dumps(request), retry_count),
            )

        def send_with_boto3(method, **request):
            call = getattr(self.aws.get_client("dynamodb"), method)
            return interceptor(method.title().replace("_", ""), request, lambda: call(**request))

        methods = ("batch_get_item", "delete_item", "query")
        patches = {method: partial(send_with_boto3, method) for method in methods}
        with mock.patch.multiple(self.aws.dynamodb, _send_request=send, **patches):
            yield

    @contextmanager
    def trace_calls(self):
        """Yield a list of each call's response, with its `operation` and `ConsumedCapacity`."""
        calls = []

        def record_call(operation, request, send):
            if operation in ("PutItem", "UpdateItem"):
                request["ReturnConsumedCapacity"] = "TOTAL"
            calls.append(recorded_call := {"operation": operation})
            recorded_call |= (response := send())
            return response

        with self.intercept_calls(record_call):
            yield calls


def capture_api_error(action, *args, **kwargs):
    with pytest.raises(ApiError) as raised:
        action(*args, **kwargs)
    return raised.value
