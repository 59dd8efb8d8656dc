"""The tables for optional external services: `[search]` and `[console]` sign-in."""

import os
import re
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from shannon_gateway.config.base import ConfigSection

_AGENTCORE_USD_PER_SEARCH = Decimal("0.007")
_AGENTCORE_REGIONS = (
    *("us-east-1", "us-east-2", "us-west-2"),
    *("eu-west-1", "ap-northeast-1", "ap-southeast-2"),
)


class Search(ConfigSection):
    provider: Literal["agentcore", "brave", "searxng", "wikipedia", "none"] = "agentcore"
    url: str | None = None  # of the SearXNG instance, the wiki, or a proxy in front of Brave
    key_secret: str | None = None  # the Secrets Manager secret that holds Brave's key
    usd_per_search: Annotated[Decimal, Field(ge=0, le=100, decimal_places=6)] | None = None

    @property
    def price_usd(self) -> Decimal:
        """The price of one search: `usd_per_search`, or else the provider's default."""
        if self.usd_per_search is not None:
            return self.usd_per_search
        return _AGENTCORE_USD_PER_SEARCH if self.provider == "agentcore" else Decimal(0)

    @property
    def is_available(self) -> bool:
        return self.find_unavailable_reason() is None

    def find_unavailable_reason(self) -> str | None:
        """Return why this process cannot search, or None if it can."""
        if self.provider == "none":
            return "this gateway has no search provider configured"
        return self.find_region_error(os.environ.get("AWS_REGION"))

    def find_region_error(self, region: str | None) -> str | None:
        """Return what to configure if the default provider is not offered in `region`.

        An explicit `provider = "agentcore"` skips the check, since AWS adds regions.
        """
        if "provider" in self.model_fields_set or not region or region in _AGENTCORE_REGIONS:
            return None
        return (
            f"the default provider, AgentCore Web Search, is not offered in {region}. In "
            'gateway.toml, set [search] provider to "brave", "searxng", "wikipedia" or "none", '
            f"or deploy in one of {', '.join(_AGENTCORE_REGIONS)}"
        )

    @model_validator(mode="after")
    def _validate_provider_keys(self) -> Self:
        if self.provider == "searxng" and self.url is None:
            raise ValueError("expected the url of the SearXNG instance")
        if self.provider == "agentcore" and self.url is not None:
            raise ValueError('expected a provider for the url, since "agentcore" takes none')
        if self.provider not in ("brave", "none") and self.key_secret is not None:
            raise ValueError(f'expected no key_secret, since "{self.provider}" takes no key')
        if self.url is not None and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", self.url):
            raise ValueError("expected a url such as https://search.example.com, with no query")
        return self


class Console(ConfigSection):
    open_sign_up: bool = False
    assume_email_verified: bool = False  # for a provider that never sends `email_verified`
    issuer: str | None = None  # the operator's own OpenID provider; without one, Cognito
    client_id: str | None = None
    client_secret: str | None = None  # the name of a Secrets Manager secret

    @model_validator(mode="after")
    def _validate_issuer_url(self) -> Self:
        url_pattern = (
            r"(https://[^\s/?#@]+|http://127\.0\.0\.1:\d+)(/(?!\S*\.well-known/)[^\s?#]*)?"
        )
        if self.issuer is not None and not re.fullmatch(url_pattern, self.issuer):
            raise ValueError("expected an issuer like https://id.example.com, before /.well-known")
        return self
