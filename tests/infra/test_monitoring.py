"""Widgets, alarms and queries read only metrics and fields that the gateway emits."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import get_args

import httpx
import pytest
from botocore.exceptions import ClientError

from shannon_cli.estimate import estimate_deployment
from shannon_gateway.config import load_config
from shannon_gateway.errors import Cause
from shannon_gateway.ledger import Ledger, ReservationRequest, Status
from shannon_gateway.observability.log_record import LogRecord
from shannon_gateway.observability.request_log import RequestLogger
from tests.contracts.operations import get_account_item
from tests.media.files import make_data_url, make_png
from tests.support import ROOT, wait_until
from tests.support.leases import end_grace_period
from tests.support.log_lines import get_request_logs
from tests.support.steps import Elapse, Gate, HttpError, Reasoning
from tests.support.virtual_clock import VIRTUAL_CLOCK

GATEWAY_NAMESPACE = "ShannonGateway"
HI = {"messages": [{"role": "user", "content": "Hi"}]}
IMAGE = {"url": make_data_url(make_png())}
WITH_FALLBACK = {
    "backends": {"spare": {"context_window": 4096}},
    "models": {"shannon-3": {"fallbacks": ["spare"]}},
}
# From each service's CloudWatch documentation: metric names, and the dimensions that we read.
AWS_METRICS = {
    "AWS/ApiGateway": ({"Count", "5XXError"}, {"ApiName"}),
    "AWS/Lambda": ({"Errors", "Throttles", "ConcurrentExecutions"}, {"FunctionName"}),
    "AWS/SQS": ({"ApproximateNumberOfMessagesVisible"}, {"QueueName"}),
    "AWS/SageMaker": (
        {"NoCapacityInvocationFailures", "ConcurrentRequestsPerCopy", "Invocations"},
        {"InferenceComponentName"},
    ),
    "/aws/sagemaker/InferenceComponents": (
        {"GPUUtilizationNormalized"},
        {"InferenceComponentName"},
    ),
    "/aws/sagemaker/Endpoints": ({"CPUUtilization"}, {"EndpointName", "VariantName"}),
}


def get_widgets(template):
    return json.loads(template.get_resource("CloudWatch::Dashboard")["DashboardBody"])["widgets"]


def iter_monitored_series(template):
    """Yield (namespace, metric, dimensions) for every widget and alarm in `template`."""
    for widget in get_widgets(template):
        for namespace, name, *rest in widget["properties"].get("metrics", []):
            yield namespace, name, frozenset(zip(rest[::2], rest[1::2], strict=False))
    for alarm in template.find_resources("CloudWatch::Alarm").values():
        yield from iter_alarm_series(alarm)


def iter_alarm_series(alarm):
    stats = [item["MetricStat"] for item in alarm.get("Metrics", []) if "MetricStat" in item]
    for metric in [stat["Metric"] for stat in stats] or [alarm]:
        dimensions = frozenset(
            (item["Name"], item["Value"]) for item in metric.get("Dimensions", [])
        )
        yield metric["Namespace"], metric["MetricName"], dimensions


def iter_emitted_series(lines):
    """Yield the series that CloudWatch would extract from `lines`, for the stack `shannon-prod`."""
    for line in lines:
        values = line | {"service": line["service"].replace("sandbox", "shannon-prod")}
        for directive in line["_aws"]["CloudWatchMetrics"]:
            for metric in directive["Metrics"]:
                assert isinstance(line[metric["Name"]], int | float)
                for keys in directive["Dimensions"]:
                    dimensions = frozenset((key, values[key]) for key in keys)
                    yield directive["Namespace"], metric["Name"], dimensions


def get_notifying_alarms(template):
    topic = template.outputs["AlarmTopicArn"]
    alarms = template.find_resources("CloudWatch::Alarm").values()
    return [alarm for alarm in alarms if alarm["AlarmActions"] == [topic]]


def trigger_rejections(gateway, vllm):
    api_client = gateway.create_client()
    gateway.http.get("/v1/balance")
    gateway.http.get("/v1/nothing")
    api_client.post_chat(model="no such model")
    gateway.create_client("prepaid").post_chat()
    vllm.context_window = 8
    api_client.post_chat("far too many words " * 9)
    vllm.reset()


def trigger_failures(api_client, vllm, faults, monkeypatch):
    vllm.queue_script(HttpError())
    api_client.post_chat()
    faults.fail_sagemaker("no capacity", times=1)
    api_client.post_chat()
    faults.fail_dynamodb("error")
    api_client.post_chat()
    faults.clear_faults()
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "get_balance", lambda *_: 1 / 0)
        assert api_client.http.get("/v1/balance").status_code == 500


def trigger_incomplete_outcomes(gateway, vllm):
    api_client = gateway.create_client()
    api_client.post_chat(max_tokens=1)
    vllm.queue_script("Half", gate := Gate())
    with api_client.http.stream(
        "POST", "/v1/chat/completions", json=HI | {"stream": True}
    ) as response:
        next(response.iter_lines())
    assert vllm.last_request.disconnected.wait(20)
    gate.open()
    # A request that crashed an hour ago with an open reservation.
    hour_ago = time.time() - 3600
    ledger = Ledger(gateway.aws, gateway.table, gateway.config, clock=lambda: hour_ago)
    crashed_client = gateway.create_client()
    reservation_request = ReservationRequest(request_id="r", model="m", endpoint="/v1/messages")
    options = {
        "start_deadline": hour_ago,
        "upgrade_url": "",
        "is_client_disconnected": lambda: False,
    }
    ledger.reserve(
        ledger.parse_api_key(crashed_client.api_key),
        reservation_request,
        arrived_at=hour_ago,
        **options,
    )
    end_grace_period(gateway, crashed_client.api_key)
    crashed_client.post_chat()


def trigger_errors_under_low_limits(make_gateway, vllm, faults, monkeypatch):
    limited_gateway = make_gateway(
        {
            "limits": {"max_parallel": 1, "wait_seconds": 1, "requests_per_minute": 8},
            "backends": {"spare": {"context_window": 4096}},
            "models": {"shannon-1.6-pro": {"fallbacks": ["spare"]}},
            "search": {"provider": "brave"},
        }
    )
    api_client = limited_gateway.create_client()
    with ThreadPoolExecutor() as pool:
        vllm.queue_script(gate := Gate(), "Done")
        pool.submit(api_client.post_chat)
        wait_until(lambda: gate.arrival_count)
        with pytest.raises(httpx.ReadTimeout):
            # Abandons the wait queue.
            api_client.http.post("/v1/chat/completions", json=HI, timeout=0.1)
        api_client.post_chat()  # times out in the wait queue
        gate.open()
    faults.fail_sagemaker("internal", endpoint="small", times=1)
    api_client.post_chat(model="shannon-1.6-pro")
    monkeypatch.delenv("BRAVE_API_KEY", raising=False)  # the search fails without connecting
    api_client.post_chat(web_search=True)
    with monkeypatch.context() as patch:
        patch.setattr(limited_gateway.aws.get_client("lambda"), "invoke", raise_throttling_error)
        api_client.post_chat(
            [{"type": "text", "text": "?"}, {"type": "image_url", "image_url": IMAGE}]
        )
    wait_until(lambda: api_client.post_chat().status_code == 429)


def trigger_queue_wait(make_gateway, vllm):
    gateway = make_gateway({"limits": {"max_parallel": 1}})
    api_client = gateway.create_client()
    account = gateway.aws, gateway.table, api_client.account_id
    with ThreadPoolExecutor() as pool:
        vllm.queue_script(gate := Gate(), "Done")
        pool.submit(api_client.post_chat)
        wait_until(lambda: gate.arrival_count)
        pool.submit(api_client.post_chat)
        wait_until(lambda: get_account_item(*account)["waiters"]["M"])
        gate.open()


def trigger_load_shedding(make_gateway, vllm):
    vllm.queue_script(HttpError(503))
    vllm.queue_script(HttpError())
    make_gateway(WITH_FALLBACK).create_client().post_chat(model="shannon-3")


def trigger_timeouts(make_gateway, vllm):
    short_timeout_client = make_gateway({"limits": {"unstreamed_seconds": 3}}).create_client()
    for initial_steps in ["Slow"], [], [Reasoning("Hm")]:
        vllm.respond = lambda body, initial_steps=initial_steps: [
            *initial_steps,
            Elapse(3.1),
            Gate(),
        ]
        short_timeout_client.post_chat(model="Qwen3.5-4B", reasoning_effort="high")
    vllm.queue_script("Stalled", Elapse(0.3), Gate())
    make_gateway({"limits": {"silence_seconds": 0.2}}).create_client().post_chat()


def log_rare_failures(gateway):
    """Log records of failures that other tests trigger. Only the emitted metrics matter here."""
    record = LogRecord(
        request_id="r", received_at=time.time(), http_status=200, ended_reasoning=True
    )
    record = replace(record, waived_cost=1, was_waiver_denied=True, was_validation_aborted=True)
    for settlement in "queued", "lost":
        failure_record = replace(record, settlement=settlement, store_error="SlowDown")
        RequestLogger(gateway.settings.service).log_request(failure_record)


def raise_throttling_error(**_):
    raise ClientError({"Error": {"Code": "TooManyRequestsException"}}, "Invoke")


def test_every_monitored_metric_and_log_field_is_emitted(
    default_template, gateway, make_gateway, vllm, faults, caplog, monkeypatch
):
    api_client = gateway.create_client()
    for model in gateway.config.get_published_models(["small"]):
        api_client.post_chat(model=model).raise_for_status()
    trigger_rejections(gateway, vllm)
    trigger_failures(api_client, vllm, faults, monkeypatch)
    trigger_incomplete_outcomes(gateway, vllm)
    trigger_errors_under_low_limits(make_gateway, vllm, faults, monkeypatch)
    trigger_queue_wait(make_gateway, vllm)
    trigger_load_shedding(make_gateway, vllm)
    with VIRTUAL_CLOCK.enable():
        trigger_timeouts(make_gateway, vllm)
    log_rare_failures(gateway)

    read = {
        series
        for series in iter_monitored_series(default_template)
        if series[0] == GATEWAY_NAMESPACE
    }
    alarmed = {
        series
        for alarm in get_notifying_alarms(default_template)
        for series in iter_alarm_series(alarm)
    }
    # One line of code emits all of these, so only those with an alarm are triggered here.
    named = {f"Cause.{cause}" for cause in get_args(Cause)}
    named |= {f"Outcome.{status}" for status in get_args(Status) if status != "expired"}
    triggered = {series for series in read if series in alarmed or series[1] not in named}
    with suppress(AssertionError):  # a log line is written after its response is sent
        wait_until(lambda: triggered <= set(iter_emitted_series(get_request_logs(caplog))))
    written = set(iter_emitted_series(get_request_logs(caplog)))
    assert not {(name, *dimensions) for _, name, dimensions in triggered - written}
    assert {name for _, name, _ in written} | named == {name for _, name, _ in read}
    labels = {value for *_, dimensions in written for _, value in dimensions}
    assert labels <= {"shannon-prod", *gateway.config.models}

    fields = set().union(*get_request_logs(caplog))
    for query in default_template.find_resources("Logs::QueryDefinition").values():
        text = re.sub(r'"[^"]*"|@\w+|\w+\(| as \w+|\.0|sort \w+', " ", query["QueryString"])
        keywords = {"fields", "filter", "stats", "by", "sort", "desc", "limit", "and"}
        assert set(re.findall(r"[A-Za-z_]+", text)) - keywords <= fields


def test_aws_metric_names_and_dimensions_exist(full_template):
    for namespace, name, dimensions in iter_monitored_series(full_template):
        if not namespace.startswith(GATEWAY_NAMESPACE):
            names, keys = AWS_METRICS[namespace]
            assert name in names
            assert {key for key, _ in dimensions} == keys


def test_no_alarm_fires_while_idle_or_scaled_to_zero(
    default_template, api_client, make_gateway, faults, caplog
):
    faults.fail_sagemaker("no capacity", endpoint="small")
    assert api_client.post_chat().status_code == 503
    assert (
        make_gateway(WITH_FALLBACK).create_client().post_chat(model="shannon-3").status_code == 200
    )
    wait_until(lambda: len(get_request_logs(caplog)) >= 2)
    common_metrics = {"Requests", "TimeToFirstToken"}
    scaled_to_zero_metrics = {
        name for _, name, _ in iter_emitted_series(get_request_logs(caplog))
    } - common_metrics | {"5XXError"}
    for alarm in get_notifying_alarms(default_template):
        assert alarm["TreatMissingData"] == "notBreaching"
        assert alarm["ComparisonOperator"] == "GreaterThanOrEqualToThreshold"
        names = {name for _, name, _ in iter_alarm_series(alarm)}
        assert not names & scaled_to_zero_metrics
        if "NoCapacityInvocationFailures" in names:  # must exceed the startup time
            assert alarm["Period"] * (alarm["EvaluationPeriods"] - 1) >= 30 * 60


def test_unused_gpu_alarm_does_not_depend_on_the_in_flight_metric(
    default_template, existing_resources_template, full_template
):
    name = "shannon-prod-ModelNotSleeping-small"
    alarm = default_template.get_resource("CloudWatch::Alarm", AlarmName=name)
    read = {metric for _, metric, _ in iter_alarm_series(alarm)}
    assert read == {"Invocations", "GPUUtilizationNormalized", "CPUUtilization"}
    assert {part["MetricStat"]["Period"] for part in alarm["Metrics"][1:]} == {3600}
    # The last period must begin after startup, the idle hour, the release and any warm hours.
    assert alarm["EvaluationPeriods"] == 3
    assert (
        existing_resources_template.get_resource("CloudWatch::Alarm", AlarmName=name)[
            "EvaluationPeriods"
        ]
        == 21
    )
    names = {alarm["AlarmName"] for alarm in get_notifying_alarms(full_template)}
    assert "shannon-prod-ModelNotSleeping-qwen-9b" in names
    assert "shannon-prod-ModelNotSleeping-qwen-4b" not in names  # min_instances = 1


def test_each_alarm_has_an_entry_in_the_runbook(full_template):
    runbook = (ROOT / "docs/runbook.md").read_text()
    entries = {name.lower() for name in re.findall(r"^### (\w+)$", runbook, re.MULTILINE)}
    alarms = get_notifying_alarms(full_template)
    assert {alarm["AlarmDescription"].partition("runbook.md#")[2] for alarm in alarms} == entries
    scale_to_zero_count = len(full_template.find_resources("SageMaker::Endpoint")) - 1
    assert (
        len(full_template.find_resources("CloudWatch::Alarm"))
        == len(alarms) + 2 * scale_to_zero_count
    )  # the Wake and Sleep alarms


def test_cloudwatch_may_publish_to_the_topic(full_template):
    statements = full_template.get_resource("SNS::TopicPolicy")["PolicyDocument"]["Statement"]
    [allowed] = [item["Principal"] for item in statements if item["Effect"] == "Allow"]
    assert allowed == {"Service": "cloudwatch.amazonaws.com"}
    assert full_template.get_resource("SNS::Subscription")["Endpoint"] == "on-call@example.com"


def test_idle_cost_estimate_matches_the_stack_resources(default_template):
    alarms = default_template.find_resources("CloudWatch::Alarm").values()
    alarm_metric_count = sum(len(list(iter_alarm_series(alarm))) for alarm in alarms)
    dashboard, secret, target_tracking = 3, 0.40, 2 * 0.10
    expected = 0.10 * alarm_metric_count + dashboard + secret + target_tracking
    idle = estimate_deployment(load_config(ROOT / "gateway.toml"))["usd"]["idle_month"]
    assert idle == pytest.approx(expected)
