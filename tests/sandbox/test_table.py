"""The DynamoDB emulator, through botocore."""

import random
from concurrent.futures import ThreadPoolExecutor

import boto3
import httpx
import pytest
from botocore.exceptions import ClientError

from shannon_cli.sandbox.emulators.dynamodb import TABLE, DynamoDb
from shannon_cli.sandbox.emulators.server import serve_emulators


def make_key(pk="a", sk="b"):
    return {"pk": {"S": pk}, "sk": {"S": sk}}


def increment_counter(client):
    client.update_item(
        TableName=TABLE,
        Key=make_key(),
        UpdateExpression="ADD n :one",
        ExpressionAttributeValues={":one": {"N": "1"}},
    )


def read_item(client):
    return client.get_item(TableName=TABLE, Key=make_key()).get("Item")


def collect_paginated_keys(client, operation, **request):
    pages = client.get_paginator(operation).paginate(TableName=TABLE, **request)
    return [(item["pk"]["S"], item["sk"]["S"]) for page in pages for item in page["Items"]]


@pytest.fixture
def client(local_aws):
    return boto3.client("dynamodb", endpoint_url=local_aws.get_client("dynamodb").meta.endpoint_url)


def test_every_attribute_type_round_trips_and_can_be_deleted(client):
    item = make_key() | {
        "bytes": {"B": b"\x00\xff"},
        "map": {"M": {"list": {"L": [{"N": "1"}, {"B": b"\x01"}, {"NULL": True}]}}},
        "set": {"SS": ["é"]},
        "flag": {"BOOL": False},
    }
    client.put_item(TableName=TABLE, Item=item)
    increment_counter(client)
    assert read_item(client) == item | {"n": {"N": "1"}}
    client.delete_item(TableName=TABLE, Key=make_key())
    assert read_item(client) is None


def test_two_emulators_on_one_file_lose_no_increment(client, tmp_path):
    with (
        DynamoDb(tmp_path / "table.sqlite") as table,
        serve_emulators({"dynamodb": table}) as aws,
        ThreadPoolExecutor(16) as pool,
    ):
        list(pool.map(increment_counter, [client, aws.get_client("dynamodb")] * 100))
    assert read_item(client)["n"] == {"N": "200"}


def test_a_failed_condition_returns_the_item(client):
    increment_counter(client)
    with pytest.raises(client.exceptions.ConditionalCheckFailedException) as failure:
        client.put_item(
            TableName=TABLE,
            Item=make_key(),
            ConditionExpression="attribute_not_exists(pk)",
            ReturnValuesOnConditionCheckFailure="ALL_OLD",
        )
    assert failure.value.response["Item"]["n"] == {"N": "1"}


def test_rejected_update_changes_nothing(client):
    item = make_key() | {"word": {"S": "text"}}
    client.put_item(TableName=TABLE, Item=item)
    with pytest.raises(ClientError, match="ValidationException"):
        client.update_item(
            TableName=TABLE,
            Key=make_key(),
            UpdateExpression="SET n = :one ADD word :one",
            ExpressionAttributeValues={":one": {"N": "1"}},
        )
    assert read_item(client) == item


def test_batches_and_transactions_are_persisted(client):
    puts = [{"PutRequest": {"Item": make_key("a", sk)}} for sk in "xy"]
    client.batch_write_item(RequestItems={TABLE: puts})
    client.transact_write_items(
        TransactItems=[
            {"Delete": {"TableName": TABLE, "Key": make_key("a", "x")}},
            {"Put": {"TableName": TABLE, "Item": make_key("a", "z")}},
        ]
    )
    found = client.batch_get_item(
        RequestItems={TABLE: {"Keys": [make_key("a", sk) for sk in "xyz"]}}
    )
    assert found["Responses"][TABLE] == [make_key("a", "y"), make_key("a", "z")]


def test_paginated_queries_and_scans_match_a_reference_list(client):
    rng = random.Random(1)
    keys = sorted({(rng.choice("pq"), "".join(rng.choices("ab#é", k=3))) for _ in range(60)})
    for pk, sk in keys:
        client.put_item(TableName=TABLE, Item=make_key(pk, sk))
    conditions = {
        "begins_with(sk, :s)": lambda sk, s: sk.startswith(s),
        "sk < :s": lambda sk, s: sk < s,
        "sk >= :s": lambda sk, s: sk >= s,
        "sk BETWEEN :s AND :z": lambda sk, s: s <= sk <= "z",
    }
    for _ in range(30):
        condition = rng.choice(list(conditions))
        bound, forward = rng.choice(["a", "b#", "#ab"]), rng.random() < 0.5
        values = {":p": "p", ":s": bound} | ({":z": "z"} if ":z" in condition else {})
        expected = [(pk, sk) for pk, sk in keys if pk == "p" and conditions[condition](sk, bound)]
        assert collect_paginated_keys(
            client,
            "query",
            KeyConditionExpression=f"pk = :p AND {condition}",
            ExpressionAttributeValues={name: {"S": text} for name, text in values.items()},
            ScanIndexForward=forward,
            Limit=rng.randint(1, 9),
        ) == (expected if forward else expected[::-1])
    assert collect_paginated_keys(client, "scan", Limit=7) == keys
    only_q = {"FilterExpression": "pk = :q", "ExpressionAttributeValues": {":q": {"S": "q"}}}
    assert collect_paginated_keys(client, "scan", Limit=7, **only_q) == [
        pair for pair in keys if pair[0] == "q"
    ]


def test_a_projection_keeps_the_named_attributes_and_moto_checks_it(client):
    client.put_item(TableName=TABLE, Item=make_key() | {"n": {"N": "1"}, "other": {"N": "2"}})
    names = {"ProjectionExpression": "sk, #n, absent", "ExpressionAttributeNames": {"#n": "n"}}
    assert client.scan(TableName=TABLE, **names)["Items"] == [{"sk": {"S": "b"}, "n": {"N": "1"}}]
    with pytest.raises(ClientError, match="reserved keyword"):
        client.scan(TableName=TABLE, ProjectionExpression="plan")


@pytest.mark.parametrize(
    "terms", ["a = :x AND b = :y", "(a = :x) AND b = :y"], ids=["plain", "moto"]
)
def test_a_filter_keeps_the_items_that_meet_every_term(client, terms):
    x, y = {"S": "1"}, {"S": "2"}
    attributes = [{"a": x, "b": y}, {"a": x, "b": x}, {"a": {"N": "1"}, "b": y}, {"b": y}]
    for sk, extra_attributes in zip("wxyz", attributes, strict=True):
        client.put_item(TableName=TABLE, Item=make_key("a", sk) | extra_attributes)
    values = {":x": x, ":y": y}
    page = client.scan(TableName=TABLE, FilterExpression=terms, ExpressionAttributeValues=values)
    assert page["Items"] == [make_key("a", "w") | attributes[0]]
    assert (page["Count"], page["ScannedCount"]) == (1, 4)


def test_a_page_ends_at_one_megabyte(client):
    for sk in "vwxyz":
        client.put_item(TableName=TABLE, Item=make_key("a", sk) | {"text": {"S": "x" * 300_000}})
    assert client.scan(TableName=TABLE)["Count"] == 3
    assert collect_paginated_keys(client, "scan") == [("a", sk) for sk in "vwxyz"]


@pytest.mark.parametrize("path", ["/", "/dynamodb", "/wrong/dynamodb", "/é/dynamodb"])
def test_write_without_the_secret_path_is_forbidden(client, path):
    response = httpx.post(
        httpx.URL(client.meta.endpoint_url).copy_with(path=path),
        headers={"X-Amz-Target": "DynamoDB_20120810.PutItem"},
        json={"TableName": TABLE, "Item": make_key()},
    )
    assert response.status_code == 403
    assert read_item(client) is None


@pytest.mark.parametrize(
    ("fault", "count"), [("lost reply", "2"), ("down", "1"), ("throttled", "1")]
)
def test_botocore_retries_after_an_injected_fault(client, faults, fault, count):
    faults.fail_dynamodb(fault, times=1)
    increment_counter(client)
    assert faults.list_operations() == ["UpdateItem", "UpdateItem"]
    assert read_item(client)["n"] == {"N": count}
