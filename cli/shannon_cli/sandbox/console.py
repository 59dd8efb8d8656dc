"""The sandbox's console, in which a printed sign-in link replaces the OpenID provider."""

import hmac
import secrets
from collections.abc import Iterable
from typing import TYPE_CHECKING, NoReturn
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, request
from flask.sessions import SecureCookieSessionInterface
from werkzeug.exceptions import Forbidden
from werkzeug.utils import redirect

from shannon_console import ConsoleContext, User, create_app
from shannon_gateway.accounts import AccountService
from shannon_gateway.clients import AwsClients
from shannon_gateway.config import GatewayConfig
from shannon_gateway.config.environment import MAX_BODY_BYTES, ResourceSettings
from shannon_gateway.reports import ReportService

if TYPE_CHECKING:
    from shannon_gateway.payments import CheckoutService


class _SignInLinkRequired(Forbidden):
    name = "Use the printed link"
    description = (
        "This is a sandbox. To sign in, open the Console link that “shannon-gateway serve” "
        "printed when it last started."
    )


class LinkSignIn:
    """Signs in to the first account with a token that exists only in this process's memory."""

    def __init__(self, accounts: AccountService) -> None:
        self._accounts = accounts
        self._token = secrets.token_hex(16)
        self.path = f"/console/callback?token={self._token}"

    def start_sign_in(self, callback_url: str) -> NoReturn:
        raise _SignInLinkRequired

    def finish_sign_in(self) -> User:
        if not hmac.compare_digest(request.args.get("token", "").encode(), self._token.encode()):
            raise _SignInLinkRequired
        account_id = self._accounts.list_account_ids()[0]
        return User(account_id, name=account_id)

    def is_account_owner(self, user: User) -> bool:
        return True

    def get_sign_out_url(self, user: User, return_url: str) -> str:
        return return_url


class Console:
    def __init__(
        self,
        config: GatewayConfig,
        settings: ResourceSettings,
        aws: AwsClients,
        key_secret: bytes,
        checkout: "CheckoutService | None" = None,
    ) -> None:
        accounts = AccountService(aws, settings.table, config, key_secret)
        self.sign_in = LinkSignIn(accounts)
        self._app = create_app(
            ConsoleContext(
                config=config,
                backends=settings.endpoints,
                accounts=accounts,
                reports=ReportService(aws, settings.table, config.billing),
                sign_in_provider=self.sign_in,
                key_secret=key_secret,
                max_body_bytes=MAX_BODY_BYTES,
                checkout=checkout,
            )
        )
        # Prevents DNS rebinding: any web page can resolve its own host name to loopback.
        self._app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
        self._app.config["SESSION_COOKIE_PATH"] = "/console"
        self._app.session_interface = _LoopbackSessionInterface()

    def combine_with_api(self, api: WSGIApplication) -> WSGIApplication:
        """Return a WSGI app that routes /console to the console and other paths to `api`."""

        def route_request(
            environ: WSGIEnvironment, start_response: StartResponse
        ) -> Iterable[bytes]:
            path = environ.get("PATH_INFO") or "/"
            if path == "/" and environ["REQUEST_METHOD"] in ("GET", "HEAD"):
                return redirect("/console/")(environ, start_response)
            app = self._app if f"{path}/".startswith("/console/") else api
            return app(environ, start_response)

        return route_request


class _LoopbackSessionInterface(SecureCookieSessionInterface):
    def get_cookie_name(self, app: Flask) -> str:
        """Return a name that includes the port, because browsers share cookies across ports."""
        return f"shannon-{request.environ['SERVER_PORT']}"

    def get_cookie_secure(self, app: Flask) -> bool:
        """Return True for Chrome and Firefox.

        Other clients drop a Secure cookie on HTTP loopback.
        """
        agent = request.user_agent.string
        return "Chrome/" in agent or "Firefox/" in agent
