"""Log fields, and the metrics' names, units and dimensions."""

from tests.contracts.operations import post_request, wait_for_commit
from tests.contracts.snapshot import assert_matches_snapshot, normalize_value, sort_by_json
from tests.support.log_lines import wait_for_request_log
from tests.support.steps import Disconnect, HttpError

TIMING_FIELDS = {"duration_ms", "TimeToFirstToken", "TokensPerSecond"}


def normalize_log_entry(entry):
    for name in TIMING_FIELDS & entry.keys():
        assert isinstance(entry[name], int | float), name
        entry[name] = "<number>"
    entry["_aws"]["Timestamp"] = f"<{len(str(entry['_aws']['Timestamp']))} digits>"
    for directive in entry["_aws"]["CloudWatchMetrics"]:
        directive["Metrics"] = sort_by_json(directive["Metrics"])
    return normalize_value(entry)


def test_log_fields_and_metrics(make_gateway, vllm, faults, caplog):
    gateway = make_gateway(
        {
            "backends": {"spare": {"endpoint": "spare", "context_window": 131_072}},
            "models": {"shannon-1.6-pro": {"fallbacks": ["spare"]}},
        }
    )
    client, entries = gateway.create_client(), {}

    def record_request(name, sender=client, **options):
        entries[name] = normalize_log_entry(
            wait_for_request_log(caplog, post_request(sender, name, **options))
        )
        faults.clear_faults()
        wait_for_commit(gateway.aws, gateway.table, client.account_id)

    record_request("completed")
    record_request("messages-stream", path="/v1/messages", max_tokens=50, stream=True)
    record_request("token-count", path="/v1/messages/count_tokens")
    record_request("truncated", max_tokens=2)
    record_request("invalid-key", api_key="sk-invalid")
    record_request("unknown-model", model="missing")
    record_request("quota-exceeded", gateway.create_client("prepaid"))
    vllm.queue_script(HttpError(500))
    record_request("backend-error", model="Qwen3.5-4B")
    vllm.queue_script("Hello there", Disconnect())
    record_request("backend-disconnect", stream=True)
    faults.fail_dynamodb("error", operation="UpdateItem")
    record_request("ledger-error")
    faults.fail_dynamodb("error", operation="PutItem")
    record_request("queued-settlement")
    faults.fail_s3("error")
    record_request("store-error", path="/v1/responses")
    faults.fail_sagemaker("no capacity", endpoint="small")
    record_request("fallback", model="shannon-1.6-pro")
    faults.fail_sagemaker("no capacity")
    record_request("scaled-to-zero", model="Qwen3.5-4B")
    assert_matches_snapshot("telemetry", entries)
