"""The default configuration, and the variants that benchmarks use."""

import tomllib
from pathlib import Path

import tomli_w

from infra import ROOT
from shannon_gateway.conversation import JsonObject


def load_default_config() -> JsonObject:
    return tomllib.loads((ROOT / "gateway.toml").read_text(encoding="utf-8"))


def build_url_backend_config(url: str) -> JsonObject:
    """Return the default configuration with vLLM at `url` as its backend, and no fallbacks."""
    config = load_default_config()
    small = config["backends"]["small"]
    shared_settings = {
        key: small[key] for key in ("context_window", "tool_parser", "reasoning_parser")
    }
    config["backends"]["small"] = shared_settings | {
        "url": url,
        "model": small["weights"],
        "server": "vllm",
    }
    for model in config["models"].values():
        model.pop("fallbacks", None)
    return config


def write_config(config: JsonObject, directory: Path) -> Path:
    (path := directory / "gateway.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
    return path
