"""`check`'s estimate of GPU memory, from the configuration and from a mock hub."""

import json

import pytest
from click.testing import CliRunner
from huggingface_hub import constants, hf_api
from werkzeug.wrappers import Request, Response

from shannon_cli.main import main
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from tests.support import ROOT
from tests.support.gateway import write_config

DENSE = {"num_hidden_layers": 32, "num_attention_heads": 32, "hidden_size": 4096}
GROUPED = DENSE | {"num_key_value_heads": 2}
LAYER_TYPES = ["linear_attention"] * 24 + ["full_attention"] * 8


@pytest.fixture
def run_check(tmp_path):
    def invoke_check(backend, *options):
        # `small` moves to S3, so that only `extra` is looked up on the hub.
        backends = {
            "small": {"weights": "s3://weights/Qwen3.5-4B/"},
            "extra": {"weights": "acme/model", "context_window": 8192} | backend,
        }
        path = write_config(tmp_path / "gateway.toml", {"backends": backends})
        return CliRunner().invoke(main, ["check", str(path), *options], catch_exceptions=False)

    return invoke_check


def get_record(result):
    assert result.exit_code == 0, result.output
    return next(r for r in json.loads(result.stdout)["gpu_memory"] if r["backend"] == "extra")


class MockHub:
    def __init__(self):
        self.paths, self.config, self.files = [], DENSE, {"model.safetensors": 8 * 10**9}

    def __call__(self, environ, start_response):
        self.paths.append(path := Request(environ).path)
        response = Response(status=404, headers={"X-Error-Code": "RepoNotFound"})
        if path.startswith("/api/models/acme/model/"):
            files = self.files | {"config.json": 1}
            siblings = [{"rfilename": name, "size": size} for name, size in files.items()]
            response = Response(json.dumps({"id": "acme/model", "siblings": siblings}))
        elif path.endswith("/config.json"):
            headers = {"ETag": '"etag"', "X-Repo-Commit": "a" * 40}
            response = Response(json.dumps(self.config), headers=headers)
        return response(environ, start_response)


@pytest.fixture
def hub(monkeypatch):
    with serve_wsgi(mock := MockHub()) as url:
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        yield mock


@pytest.mark.parametrize("name", ["gateway.toml", "examples/full.toml", "examples/reference.toml"])
def test_default_and_example_configurations_pass(name):
    result = CliRunner().invoke(main, ["check", str(ROOT / name), "--json"])
    statuses = {record["status"] for record in json.loads(result.stdout)["gpu_memory"]}
    assert statuses <= ({"fits"} if name == "gateway.toml" else {"fits", "unknown"})


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        ({"weights_gb": 54}, "extra.instance_type: expected GPU memory for 54 GB of weights"),
        ({"weights_gb": 30, "instance_type": ["ml.g6e.xlarge", "ml.g6.xlarge"]}, "ml.g6.xlarge"),
        ({"weights_gb": 54, "instance_type": "ml.g5.12xlarge", "gpus": 2}, "44.5 GB"),
        ({"weights_gb": 15, "vllm": {"gpu_memory_utilization": 0.5}}, "12.1 GB"),
        ({"weights_gb": 16, "kv_cache_kb_per_token": 1000}, "got 8192, which needs 8.2 GB"),
        ({"weights_gb": 0}, "extra.weights_gb: expected greater than 0"),
    ],
)
def test_backend_that_cannot_fit_is_rejected(run_check, backend, message):
    result = run_check(backend)
    assert result.exit_code == 1
    assert message in result.output


@pytest.mark.parametrize(
    ("backend", "status"),
    [
        (
            {"weights_gb": 54, "kv_cache_kb_per_token": 64, "instance_type": "ml.g5.12xlarge"},
            "fits",
        ),
        ({"weights_gb": 21, "kv_cache_kb_per_token": 64}, "marginal"),
        ({"weights_gb": 8}, "unknown"),
        ({"weights_gb": 54, "vllm": {"cpu_offload_gb": 40}}, "unknown"),
        ({"weights_gb": 54, "instance_type": "ml.g9.xlarge", "gpus": 1}, "unknown"),
    ],
)
def test_status_is_reported_without_calling_the_hub(run_check, hub, backend, status):
    assert get_record(run_check(backend, "--json"))["status"] == status
    assert hub.paths == []


@pytest.mark.parametrize(
    ("config", "backend", "kilobytes"),
    [
        (DENSE, {}, 524.288),
        (GROUPED, {}, 32.768),
        (GROUPED, {"vllm": {"kv_cache_dtype": "fp8"}}, 16.384),
        (GROUPED, {"instance_type": "ml.g5.12xlarge"}, 65.536),  # two heads on four GPUs
        ({"text_config": GROUPED | {"head_dim": 256, "layer_types": LAYER_TYPES}}, {}, 16.384),
        (DENSE | {"kv_lora_rank": 512, "qk_rope_head_dim": 64}, {}, 36.864),
        (DENSE | {"sliding_window": 4096}, {}, None),
    ],
)
def test_hub_determines_the_kv_cache_size(run_check, hub, config, backend, kilobytes):
    hub.config = config
    record = get_record(run_check(backend, "--hub", "--json"))
    assert (record["weights_gb"], record["kv_cache_kb_per_token"]) == (8, kilobytes)


def test_hub_size_of_the_pinned_revision_overrides_weights_gb(run_check, hub):
    names = ["model-1", "model-2", "consolidated", "original/model"]
    hub.files = {f"{name}.safetensors": 27 * 10**9 for name in names}
    result = run_check({"weights_gb": 8, "vllm": {"revision": "v2"}}, "--hub")
    assert (result.exit_code, "for 54 GB of weights" in result.output) == (1, True)
    assert hub.paths[0] == "/api/models/acme/model/revision/v2"


def test_model_that_the_hub_lacks_is_an_error(run_check, hub):
    result = run_check({"weights": "acme/missing"}, "--hub")
    assert result.exit_code == 1
    assert "extra.weights: could not read the metadata of acme/missing" in result.output
