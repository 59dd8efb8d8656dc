"""Selects the sandbox's web search provider. The sandbox calls no AWS service."""

import os

from shannon_gateway.config import GatewayConfig
from shannon_gateway.search.providers import WIKIPEDIA_URL


def localize_search(config: GatewayConfig) -> GatewayConfig:
    """Return `config` with Wikipedia replacing AgentCore, and with the wiki's URL resolved."""
    search = config.search
    if search.provider not in ("agentcore", "wikipedia"):
        return config
    url = search.url or os.environ.get("SHANNON_WIKIPEDIA_URL") or WIKIPEDIA_URL
    search = search.model_copy(update={"provider": "wikipedia", "url": url})
    return config.model_copy(update={"search": search})


def describe_search(config: GatewayConfig) -> str:
    """Return the startup banner's line about the search provider of a localized `config`."""
    search = config.search
    if search.provider == "none":
        return "Off"
    name = {"brave": "Brave", "searxng": "SearXNG", "wikipedia": "Wikipedia"}[search.provider]
    location = f" at {search.url}" if search.url else ""
    return f"{name}{location}, only for a request that asks for a web search"
