"""The dependencies that the Lambda handler or the sandbox injects into the console."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from flask import current_app, request
from flask.typing import ResponseReturnValue

from shannon_gateway.accounts import AccountService
from shannon_gateway.config import GatewayConfig
from shannon_gateway.reports import ReportService

if TYPE_CHECKING:
    from shannon_gateway.payments import CheckoutService


@dataclass(frozen=True)
class User:
    """The signed-in user. Stored in the session cookie, which is signed but not encrypted."""

    account_id: str
    name: str
    subject: str = ""
    id_token: str | None = field(default=None, repr=False)


class SignInProvider(Protocol):
    """An identity provider.

    `start_sign_in` and `finish_sign_in` read the current request, and raise `HTTPException` to
    reject it.
    """

    def start_sign_in(self, callback_url: str) -> ResponseReturnValue: ...

    def finish_sign_in(self) -> User: ...

    def is_account_owner(self, user: User) -> bool: ...

    def get_sign_out_url(self, user: User, return_url: str) -> str: ...


@dataclass(frozen=True, kw_only=True)
class ConsoleContext:
    config: GatewayConfig
    backends: Collection[str]  # deployed backends; only their models are published
    accounts: AccountService
    reports: ReportService
    sign_in_provider: SignInProvider
    key_secret: bytes = field(repr=False)
    max_body_bytes: int  # body size limit of /v1 requests
    public_url: str | None = None  # defaults to the request's root URL
    checkout: "CheckoutService | None" = None  # set if gateway.toml has [payments]

    @property
    def base_url(self) -> str:
        return self.public_url or request.root_url.rstrip("/")

    @property
    def model_ids(self) -> list[str]:
        return list(self.config.get_published_models(self.backends))

    @property
    def default_model(self) -> str:
        default, published = self.config.default_model, self.model_ids
        return published[0] if published and default not in published else default


def get_context() -> ConsoleContext:
    context: ConsoleContext = current_app.extensions["context"]
    return context
