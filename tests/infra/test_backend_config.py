"""Validation of URL and Bedrock backends, warm hours and adapters in the configuration."""

import re
from datetime import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shannon_gateway.config import BackendConfig, ConfigError, load_config
from shannon_gateway.config.aws_validation import (
    get_models_published_on_aws,
    load_deployable_config,
)
from shannon_gateway.config.vllm_server import list_vllm_servers
from shannon_gateway.config.warm_hours import DAY_NAMES, WEEK_MINUTES, WarmHours
from tests.support.gateway import write_config

URL = {"url": "https://llm.example.com/v1", "model": "Qwen/Qwen3.5-4B", "context_window": 8192}
BEDROCK = {"bedrock": "openai.gpt-oss-120b-1:0", "context_window": 8192}
WEEKDAYS = {"days": "Mon-Fri", "start": "08:00", "end": "18:00", "time_zone": "Europe/Berlin"}
WITH_SQL_ADAPTER = {"vllm": {"lora_modules": ["sql=acme/sql-writer"]}}
SQL_MODEL = {"profile": "hosted", "backend": "small", "price": 1, "adapter": "sql"}


@pytest.fixture
def write_backends(tmp_path):
    def write_file(backends, models=None):
        edits = {"backends": backends, "models": models or {}}
        return write_config(tmp_path / "gateway.toml", edits)

    return write_file


@pytest.mark.parametrize(
    ("url", "expected_url"),
    [
        ("https://a.example/v1/", "https://a.example/v1"),
        ("https://a.example:8443", "https://a.example:8443/v1"),
        ("https://a.example/openai/v1/chat/completions", "https://a.example/openai/v1"),
        ("http://localhost:11434/", "http://localhost:11434/v1"),
        ("http://[::1]:8000/v1", "http://[::1]:8000/v1"),
    ],
)
def test_backend_url_is_normalized(url, expected_url):
    assert BackendConfig(**URL | {"url": url}).url == expected_url


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (URL | {"url": "http://llm.example.com/v1"}, "http:// is only for localhost"),
        (URL | {"url": "http://127.0.0.1.example.com"}, "http:// is only for localhost"),
        (URL | {"url": "https://me:hunter2@llm.example.com"}, "with no password"),
        (URL | {"url": "https://llm.example.com/v1?key=hunter2"}, "no query"),
        (URL | {"key_secret": "sk-hunter2" + "a" * 30}, "the name of a secret, not the key"),
        (URL | {"server": "unknown"}, "server: expected 'vllm', 'llama.cpp', 'ollama'"),
        (URL | BEDROCK, "expected a url or bedrock, not both"),
        (URL | {"warm_hours": WEEKDAYS}, "expected warm_hours only with weights"),
        ({"url": URL["url"], "context_window": 8192}, "expected model"),
        (BEDROCK | {"key_secret": "mine"}, "expected a url"),
        (BEDROCK | {"bedrock": "us.openai.gpt-oss-120b-1:0"}, "another region"),
        (BEDROCK | {"bedrock": "global.openai.gpt-oss-120b-1:0"}, "another region"),
        (BEDROCK | {"adapters": ["sql"]}, "expected adapters only with a url or an endpoint"),
        ({"context_window": 1, "instance_type": []}, "instance_type: expected one to five"),
        ({"context_window": 1, "start_minutes": 61}, "start_minutes: expected less than or equal"),
        ({"context_window": 1, "warm_hours": WEEKDAYS | {"days": "M-F"}}, "days: expected days"),
        ({"context_window": 1, "warm_hours": WEEKDAYS | {"end": "6pm"}}, "end: expected a time"),
        ({"context_window": 1, "warm_hours": WEEKDAYS | {"end": "8:00"}}, "expected end to differ"),
    ],
)
def test_invalid_backend_error_names_the_cause_and_omits_secrets(write_backends, keys, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as caught:
        load_config(write_backends({"other": keys}))
    assert "hunter2" not in str(caught.value)


def test_bedrock_accepts_only_text_by_default():
    assert BackendConfig(**BEDROCK).supported_features == set()
    assert BackendConfig(**BEDROCK, accepts=["image"]).supported_features == {"image"}
    assert BackendConfig(**URL).supported_features == {"image", "response_format"}
    assert BackendConfig(**URL, accepts=[]).supported_features == set()


@pytest.mark.parametrize(
    ("backends", "models"),
    [
        ({"other": URL}, {"Qwen3.5-4B": {"fallbacks": ["other"]}}),
        ({"other": BEDROCK}, {"shannon-3": {"fallbacks": ["other"]}}),
        (
            {"other": BEDROCK | {"weights_name": "gpt-oss-120b"}},
            {"gpt-oss-120b": {"profile": "hosted", "backend": "other", "price": 1}},
        ),
        ({"small": WITH_SQL_ADAPTER}, {"sql": SQL_MODEL}),
        ({"small": WITH_SQL_ADAPTER}, {"SQL-Writer": SQL_MODEL}),
        ({"small": WITH_SQL_ADAPTER}, {"analyst": SQL_MODEL | {"profile": "3"}}),
        (
            {"small": WITH_SQL_ADAPTER, "other": URL | {"adapters": ["sql"]}},
            {"sql": SQL_MODEL | {"fallbacks": ["other"]}},
        ),
    ],
)
def test_models_whose_names_match_their_weights_are_published(write_backends, backends, models):
    assert (
        models.keys()
        <= get_models_published_on_aws(
            load_deployable_config(write_backends(backends, models))
        ).keys()
    )


@pytest.mark.parametrize(
    "modules",
    [
        "sql=acme/x",
        {"name": "sql", "path": "acme/x"},
        [{"name": "sql", "path": "acme/x"}],
        ['{"name": "sql", "path": "acme/x"}'],
        '{"name": "sql", "path": "acme/x"} {"name": "sql", "path": "acme/x"}',
    ],
)
def test_adapters_are_parsed_from_every_lora_modules_format(write_backends, modules):
    config = load_deployable_config(
        write_backends({"small": {"vllm": {"lora_modules": modules}}}, {"sql": SQL_MODEL})
    )
    assert list_vllm_servers(config)[0].build_vllm_environment()["SM_VLLM_ENABLE_LORA"] == "true"


@pytest.mark.parametrize(
    ("backends", "models", "message"),
    [
        ({"other": BEDROCK}, {"Qwen3.5-4B": {"fallbacks": ["other"]}}, "model's own weights"),
        ({"other": BEDROCK}, {"shannon-3": {"backend": "other"}}, 'add "image" to its accepts'),
        ({"other": URL | {"url": "http://127.0.0.1:1"}}, {}, "a URL that AWS can reach"),
        ({"small": {"warm_hours": WEEKDAYS | {"time_zone": "Berlin"}}}, {}, "time_zone: expected"),
        (
            {"small": {"warm_hours": WEEKDAYS | {"days": "Mon-Sun", "end": "07:45"}}},
            {},
            "min_instances = 1 keeps a replica all week",
        ),
        ({"small": {"instance_type": ["ml.g5.2xlarge", "ml.g5.12xlarge"]}}, {}, "number of GPUs"),
        ({"small": WITH_SQL_ADAPTER}, {}, 'backends.small: expected a model with adapter = "sql"'),
        ({}, {"sql": SQL_MODEL}, "loads the adapter 'sql', but backends.small loads none"),
        (
            {"small": WITH_SQL_ADAPTER},
            {"sql": SQL_MODEL, "sql-writer": {"profile": "3", "backend": "small", "price": 1}},
            'models."sql-writer".backend: expected adapter = "sql"',
        ),
        ({"small": WITH_SQL_ADAPTER}, {"Qwen3.5-4B": {"adapter": "sql"}}, "model's own adapter"),
        (
            {"small": WITH_SQL_ADAPTER, "other": BEDROCK},
            {"analyst": SQL_MODEL | {"profile": "3", "fallbacks": ["other"]}},
            "fallbacks: expected a backend that loads the adapter 'sql'",
        ),
        (
            {"small": WITH_SQL_ADAPTER, "other": URL | {"model": "a/b", "adapters": ["sql"]}},
            {"sql": SQL_MODEL | {"fallbacks": ["other"]}},
            "expected the base weights of backends.small",
        ),
    ],
)
def test_config_invalid_on_aws_loads_but_is_not_deployable(
    write_backends, backends, models, message
):
    path = write_backends(backends, models)
    load_config(path)
    with pytest.raises(ConfigError, match=re.escape(message)):
        load_deployable_config(path)


@pytest.mark.parametrize(
    ("options", "expected_limit"),
    [
        ({"max_num_seqs": 8}, "96"),
        ({"max_num_seqs": "128"}, "192"),
        ({"max_num_seqs": 128, "data_parallel_size": 2}, "384"),
        ({"max_num_queued_reqs": 70}, "70"),
        ({"max_num_queued_reqs": 0}, None),  # with 0, vLLM would reject every request
    ],
)
def test_vllm_queue_limit_is_derived_from_max_num_seqs(write_backends, options, expected_limit):
    [server] = list_vllm_servers(
        load_deployable_config(write_backends({"small": {"vllm": options}}))
    )
    assert server.build_vllm_environment().get("SM_VLLM_MAX_NUM_QUEUED_REQS") == expected_limit


def test_limits_that_dynamodb_would_throttle_are_not_deployable(tmp_path):
    limits = {"limits": {"requests_per_minute": 2400, "max_parallel": 400}}
    with pytest.raises(ConfigError, match="write units a second"):
        load_deployable_config(write_config(tmp_path / "gateway.toml", limits))


@pytest.mark.parametrize("days", ["Fri-Mon", "friday, Sat - Sun, MON", ["Mon", "Fri-Sun"]])
def test_warm_hours_days_accept_names_ranges_and_lists(days):
    hours = WarmHours(**WEEKDAYS | {"days": days, "start": time(8, 30)})
    assert (hours.days, hours.start) == ({4, 5, 6, 0}, 510)


@settings(max_examples=60)
@given(st.sets(st.integers(0, 6), min_size=1), st.integers(0, 23), st.integers(1, 23))
def test_intervals_cover_the_warm_hours_and_are_never_adjacent(days, start, hours):
    warm = WarmHours(
        days=[DAY_NAMES[day] for day in days],
        start=f"{start}:00",
        end=f"{(start + hours) % 24}:00",
        time_zone="UTC",
    )
    intervals = warm.compute_intervals(lead_minutes=0)
    covered = [
        minute % WEEK_MINUTES // 60 for interval in intervals for minute in range(*interval, 60)
    ]
    expected = {(day * 24 + start + hour) % 168 for day in days for hour in range(hours)}
    assert sorted(covered) == sorted(expected)
    assert not {interval_start for interval_start, _ in intervals} & {
        end % WEEK_MINUTES for _, end in intervals
    }
