"""Encryption of stored responses, absence of plaintext, and persistence across restarts."""

import json
import signal
import sqlite3
import time
from base64 import b64decode, b64encode
from contextlib import closing

import click
import pytest
from cryptography.exceptions import InvalidTag

from shannon_cli.sandbox.emulators.s3 import S3
from shannon_gateway.response_store.encryption import ResponseCipher, Section
from tests.api.dialects import HOSTED, RESPONSES
from tests.support import wait_until
from tests.support.log_lines import get_request_logs
from tests.support.steps import Reasoning, ToolCall

CANARY = "quetzal0wombat1"
SECTIONS = [b'["out"]', b'["in"]', b"[]", b"{}"]
# (object key, base64 content). Every later version must derive this key and decrypt it.
FORMAT_1 = (
    "acct_1/d0759d83d39465b9f2a41a8b2e768a94",
    (
        "AQAAAABrSdIAAAAAFwAAABYAAAASAAAAEs8XyDMqyobj76Vr0LGPgP8HDM9cRKziQokTC9mU"
        "sOmAkSaM2XObm3NoZWGYDjzTS4GIPkC6NrB8yRIUx+VkAT1Y2bdAY/xULSHIEyJEObW1/Q=="
    ),
)


def test_format_1_object_is_decrypted():
    cipher, (name, data) = ResponseCipher("acct_1", "0" * 40), FORMAT_1
    assert (cipher.object_key, cipher.decrypt_sections(b64decode(data), Section.RESPONSE)) == (
        name,
        SECTIONS,
    )


def test_decryption_requires_intact_data_and_the_same_secret_and_account():
    data = ResponseCipher("acct_1", "a").encrypt_sections(SECTIONS, 1)
    for cipher in ResponseCipher("acct_1", "b"), ResponseCipher("acct_2", "a"):
        with pytest.raises(InvalidTag):
            cipher.decrypt_sections(data, Section.OUTPUT)
    for offset in range(len(data)):
        tampered = data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]
        with pytest.raises((InvalidTag, ValueError)):
            ResponseCipher("acct_1", "a").decrypt_sections(tampered, Section.RESPONSE)


def test_plaintext_and_ids_are_not_stored_or_logged_and_ids_never_reach_the_model(
    gateway, api_client, vllm, faults, caplog
):
    vllm.respond = lambda body: [Reasoning(CANARY), CANARY, ToolCall(CANARY, {CANARY: CANARY})]
    fields = {"instructions": CANARY, "metadata": {CANARY: CANARY}, "tools": [CANARY]}
    first = RESPONSES.send_request(api_client, CANARY, **fields).raw
    history = [{"id": first["output"][1]["id"]}, {"role": "user", "content": CANARY}]
    second = RESPONSES.send_request(
        api_client, history=history, previous_response_id=first["id"], **fields
    ).raw
    path = f"/v1/responses/{second['id']}"
    assert CANARY in api_client.http.get(path).text
    assert CANARY in api_client.http.get(f"{path}/input_items").text
    api_client.http.put(path), api_client.http.get(f"{path}/other")
    faults.fail_s3("error")
    api_client.http.delete(path), RESPONSES.post(api_client, previous_response_id=second["id"])
    wait_until(lambda: sum(line["http_status"] == 503 for line in get_request_logs(caplog)) == 2)

    secrets = [response["id"].removeprefix("resp_") for response in (first, second)]
    encodings = [
        CANARY.encode(),
        b64encode(CANARY.encode()),
        *(secret.encode() for secret in secrets),
    ]
    encodings += [bytes.fromhex(secret) for secret in secrets]
    captured = [file.read_bytes() for file in gateway.data_dir.iterdir() if file.is_file()]
    captured += [call.body for call in faults.calls if call.service in ("s3", "dynamodb")]
    captured += [repr(vars(record)).encode() for record in caplog.records]
    assert [encoded for encoded in encodings if any(encoded in data for data in captured)] == []
    assert not any(secret in json.dumps(vllm.last_request.body) for secret in secrets)
    assert faults.list_operations("s3").count("PutObject") == 2


def test_sandbox_persists_responses_across_a_restart(serve, vllm):
    before = serve()
    api_client = before.create_client_with_key(before.api_key)
    first = api_client.openai.responses.create(model=HOSTED, input="Remember me.")
    before.stop(signal.SIGKILL)

    responses = serve().create_client_with_key(before.api_key).openai.responses
    responses.create(model=HOSTED, input="Who am I?", previous_response_id=first.id)
    assert vllm.last_request.body["messages"][0]["content"] == "Remember me."
    assert first.id.removeprefix("resp_") not in before.read_output()


def test_s3_emulator_expires_objects_and_rejects_a_newer_format(tmp_path):
    def execute_sql(statement):
        with closing(sqlite3.connect(path)) as db, db:
            return db.execute(statement).fetchall()

    path = tmp_path / "responses.sqlite"
    with S3(tmp_path, days=30):
        execute_sql(f"INSERT INTO objects VALUES ('old', {time.time() - 31 * 86_400}, '')")
        execute_sql(f"INSERT INTO objects VALUES ('new', {time.time() - 29 * 86_400}, '')")
    with S3(tmp_path, days=30):
        assert execute_sql("SELECT key FROM objects") == [("new",)]
    assert path.stat().st_mode & 0o077 == 0
    execute_sql("PRAGMA user_version = 2")
    with pytest.raises(click.ClickException, match="has format 2"), S3(tmp_path, days=30):
        pass
