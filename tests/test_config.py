"""Tests of `gateway.toml` validation and its error messages."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shannon_gateway.config import BackendConfig, ConfigError, GatewayConfig, Vpc, load_config
from shannon_gateway.config.aws_validation import (
    get_models_published_on_aws,
    load_deployable_config,
)
from shannon_gateway.config.base import ConfigSection
from shannon_gateway.config.vllm_server import VllmServer
from tests.support import ROOT
from tests.support.gateway import write_config

DEFAULT_CONFIG_PATH = ROOT / "gateway.toml"
DEEPSEEK = "DeepSeek-V4-Flash-0731-W4A16-AUTOROUND-REAP"
OTHER_BACKEND = {"weights": "Qwen/Qwen3.5-9B", "context_window": 8192}


@pytest.fixture
def write_edited_config(tmp_path):
    return lambda overrides: write_config(tmp_path / "gateway.toml", overrides)


def override_small_backend(**keys):
    return {"backends": {"small": keys}}


def make_server(name="small", **keys):
    return VllmServer(name, BackendConfig(**{"weights": "a/b", "context_window": 8192} | keys))


def list_hosted_models(config, models):
    return [id for id, model in models.items() if not config.profiles[model.profile].tier]


def test_default_config_publishes_nine_tiers_and_one_hosted_model_on_aws():
    config = load_deployable_config(DEFAULT_CONFIG_PATH)
    published = get_models_published_on_aws(config)
    assert list_hosted_models(config, published) == ["Qwen3.5-4B"]
    assert set(config.models) - set(published) == {DEEPSEEK}
    assert len(published) == 10


def test_full_example_publishes_twelve_hosted_models():
    config = load_deployable_config(ROOT / "examples/full.toml")
    assert len(list_hosted_models(config, get_models_published_on_aws(config))) == 12


@pytest.mark.parametrize(
    "keys",
    [
        {"weights": f"owner/{DEEPSEEK}"},
        {"weights": f"s3://bucket/models/{DEEPSEEK.lower()}/"},
        {"weights": "s3://bucket/v4", "weights_name": DEEPSEEK},
        {"endpoint": "ours", "weights_name": DEEPSEEK},
    ],
)
def test_hosted_model_is_published_when_backend_has_its_weights(write_edited_config, keys):
    assert DEEPSEEK in get_models_published_on_aws(
        load_deployable_config(write_edited_config({"backends": {"deepseek": keys}}))
    )


def test_tier_may_fall_back_to_other_weights(write_edited_config):
    overrides = {
        "backends": {"other": OTHER_BACKEND},
        "models": {"shannon-3": {"fallbacks": ["other"]}},
    }
    assert load_deployable_config(write_edited_config(overrides)).models["shannon-3"].fallbacks == (
        "other",
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format": 2}, "format: expected 1; got 2"),
        ({"billing": None}, "billing: expected a value"),
        ({"default_model": "gpt"}, "default_model: expected one of shannon-1.6-lite"),
        ({"models": {"shannon-3.1": {"price": -1}}}, 'models."shannon-3.1".price.input: expected'),
        ({"models": {"shannon-3": {"backend": "big"}}}, "backend: expected one of small, "),
        ({"models": {"shannon-3": {"aliases": ["SHANNON-2-PRO"]}}}, "expected a unique name"),
        (override_small_backend(gpu=1), "backends.small.gpu: unknown key"),
        (
            override_small_backend(context_window="128k"),
            "backends.small.context_window: expected a valid integer",
        ),
        (
            override_small_backend(weights="https://huggingface.co/a/b"),
            "weights: expected a Hugging Face id",
        ),
        (
            override_small_backend(weights="s3://bucket/model.tar.gz"),
            "weights: expected a Hugging Face id",
        ),
        (
            override_small_backend(instance_type="g6.xlarge"),
            "instance_type: expected a GPU instance type",
        ),
        (
            override_small_backend(endpoint="theirs"),
            "backends.small: expected weights or an endpoint, not both",
        ),
        (override_small_backend(component="part"), "backends.small: expected the endpoint"),
        (
            override_small_backend(min_instances=2),
            "expected max_instances to be at least min_instances",
        ),
        (override_small_backend(vllm={"--max-model-len": 5}), "vllm: expected no 'max_model_len'"),
        (override_small_backend(vllm={"a b": 5}), "vllm: expected an option of `vllm serve`"),
        ({"deployment": {"domain": "llm.example.com"}}, "deployment: expected a domain together"),
        ({"deployment": {"domain": "https://a.com"}}, "deployment.domain: expected a lower-case"),
        ({"deployment": {"api_memory_mb": 128}}, "deployment.api_memory_mb: expected"),
    ],
)
def test_validation_error_names_config_key(write_edited_config, overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load_config(write_edited_config(overrides))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"default_model": DEEPSEEK}, "default_model: expected a deployed model"),
        ({"models": {DEEPSEEK: {"backend": "small"}}}, "backends.small has Qwen/Qwen3.5-4B"),
        (
            override_small_backend(weights="Qwen/Qwen3.5-4B-FP8"),
            '"Qwen3.5-4B".backend: expected a backend with',
        ),
        ({"backends": {"deepseek": {"endpoint": "theirs"}}}, "weights of no known name"),
        (
            {
                "backends": {"other": OTHER_BACKEND},
                "models": {"Qwen3.5-4B": {"fallbacks": ["other"]}},
            },
            '"Qwen3.5-4B".fallbacks: expected a backend with this hosted model\'s own weights',
        ),
        ({"models": {"shannon-3": {"fallbacks": ["deepseek"]}}}, "expected a deployed backend"),
        (override_small_backend(gpus=2), "backends.small.gpus: expected at most 1"),
        (
            override_small_backend(instance_type="ml.g9.xlarge"),
            "backends.small.gpus: expected a value",
        ),
        (
            override_small_backend(vllm={"chat_template": "x" * 1025}),
            "expected values of at most 1024 bytes",
        ),
        ({"backends": {"a b": OTHER_BACKEND}}, "backends: expected a name of"),
        (
            {"backends": {f"b{n}": OTHER_BACKEND for n in range(20)}},
            "backends: expected at most 20",
        ),
        ({"deployment": {"log_days": 10}}, "deployment.log_days: expected one of 1, 3"),
        ({"search": {"provider": "brave"}}, "search.key_secret: expected"),
        ({"console": {"issuer": "https://id.example.com"}}, "client_id"),
    ],
)
def test_undeployable_config_is_rejected(write_edited_config, overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load_deployable_config(write_edited_config(overrides))


def test_token_in_place_of_secret_name_is_rejected_and_not_printed(write_edited_config):
    token = "hf_" + "a" * 34
    with pytest.raises(ConfigError, match="token_secret: expected the name") as exception_info:
        load_config(write_edited_config(override_small_backend(token_secret=token)))
    assert token not in str(exception_info.value)


def test_utf8_bom_and_crlf_are_accepted_and_utf16_is_rejected(tmp_path):
    path = tmp_path / "gateway.toml"
    path.write_text(DEFAULT_CONFIG_PATH.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_config(path) == load_config(DEFAULT_CONFIG_PATH)
    path.write_text(DEFAULT_CONFIG_PATH.read_text(), encoding="utf-16")
    with pytest.raises(ConfigError, match="expected UTF-8"):
        load_config(path)


def test_vllm_options_accept_any_toml_value():
    options = {"--kv-cache-dtype": "fp8", "enforce_eager": True, "async_scheduling": False}
    options["limit_mm_per_prompt"] = {"image": 4}
    assert make_server(vllm=options).build_vllm_environment().items() >= {
        ("SM_VLLM_KV_CACHE_DTYPE", "fp8"),
        ("SM_VLLM_ENFORCE_EAGER", "true"),
        ("SM_VLLM_NO_ASYNC_SCHEDULING", "true"),
        ("SM_VLLM_LIMIT_MM_PER_PROMPT", '{"image": 4}'),
    }


@pytest.mark.parametrize("disabled_value", [0, False])
def test_sse_keep_alive_option_can_be_disabled(disabled_value):
    assert "KEEP_ALIVE" in str(make_server().build_vllm_environment())
    assert "KEEP_ALIVE" not in str(
        make_server(vllm={"sse-keep-alive-interval": disabled_value}).build_vllm_environment()
    )


def test_endpoint_name_changes_only_with_replacement_settings():
    name = make_server().build_endpoint_name("shannon-prod")
    assert name == "shannon-prod-small-3d35de32"  # a change would replace every endpoint
    for keys in (
        {"min_instances": 2},
        {"max_instances": 9},
        {"concurrent_requests": 4},
        {"idle_minutes": 20},
    ):
        assert make_server(**keys).build_endpoint_name("shannon-prod") == name
    for keys in (
        {"weights": "a/c"},
        {"instance_type": "ml.g5.xlarge"},
        {"context_window": 4096},
        {"image": "newer"},
        {"start_minutes": 45},
        {"vllm": {"revision": "abc"}},
    ):
        assert make_server(**keys).build_endpoint_name("shannon-prod") != name
    vpc = Vpc(vpc_id="vpc-0a1b2c3d", subnet_ids=["subnet-0a1b2c3d"])
    assert replace(make_server(), vpc=vpc).build_endpoint_name("shannon-prod") != name


@settings(max_examples=50)
@given(st.sets(st.from_regex(r"[aA0._-]{1,32}", fullmatch=True), min_size=20, max_size=20))
def test_endpoint_names_are_distinct_valid_and_fit_lambda_environment(backends):
    names = {
        name: make_server(name).build_endpoint_name("shannon-" + "s" * 16) for name in backends
    }
    assert len(set(names.values())) == len(backends)
    assert all(re.fullmatch(r"[a-z0-9](-*[a-z0-9]){0,62}", name) for name in names.values())
    assert sum(len(f'"{key}":["{name}","{name}"],') for key, name in names.items()) < 3200


def test_docs_mention_every_config_key():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    keys = {key for section in ConfigSection.__subclasses__() for key in section.model_fields}
    assert GatewayConfig.model_fields.keys() < keys
    assert not {key for key in keys if not re.search(rf"[`\[]{key}\b", manual)}
