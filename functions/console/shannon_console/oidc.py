"""Sign-in through OpenID Connect: the code flow with PKCE, a state and a nonce."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.common.urls import add_params_to_uri
from authlib.integrations.flask_client import FlaskIntegration, FlaskOAuth2App
from flask import abort, request
from flask.typing import ResponseReturnValue
from requests import RequestException
from werkzeug.exceptions import BadRequest, Forbidden

from shannon_console.context import User
from shannon_gateway.accounts import AccountService
from shannon_gateway.config import Console
from shannon_gateway.observability import log_failure, logger

_TIMEOUT_SECONDS = 8
_MAX_STORED_TOKEN_CHARS = 2200  # cookies are limited to 4,096 bytes
_COGNITO_ISSUER = re.compile(r"https://[\w-]*cognito-idp\.[\w-]+\.amazonaws\.com")
_ERROR_CODE = re.compile(r"[a-z_]{1,40}")
_CANCELLED_MESSAGE = "The sign-in was cancelled, or your sign-in provider did not let you in."
_STALE_MESSAGE = (
    "That sign-in took too long, was used already, or began in another browser. "
    "Sign in again, with cookies allowed for this site."
)
_PROVIDER_UNAVAILABLE_MESSAGE = "The sign-in provider did not answer. Try again in a moment."
_MISCONFIGURED_MESSAGE = (
    "The sign-in was refused. If that happens again, tell the gateway's operator."
)
_MESSAGES_BY_ERROR_CODE = {
    "access_denied": _CANCELLED_MESSAGE,
    **dict.fromkeys(("mismatching_state", "invalid_grant", "login_required"), _STALE_MESSAGE),
    **dict.fromkeys(("server_error", "temporarily_unavailable"), _PROVIDER_UNAVAILABLE_MESSAGE),
}


class SignInFailedError(BadRequest):
    name = "You are not signed in yet"


class NotInvitedError(Forbidden):
    name = "You need an invitation"
    offers_account_switch = True  # otherwise the provider would sign the same user in again


class OidcProvider:
    def __init__(
        self,
        accounts: AccountService,
        config: Console,
        *,
        issuer: str,
        client_id: str,
        read_client_secret: Callable[[], str | None],
    ) -> None:
        self._accounts = accounts
        self._config = config
        self._issuer = issuer.rstrip("/")
        self._read_client_secret = read_client_secret
        # Unless sign-up is open, the stack's Cognito user pool contains only invited users.
        self._is_stack_user_pool = config.issuer is None
        self._client = FlaskOAuth2App(
            FlaskIntegration("provider"),
            client_id=client_id,
            server_metadata_url=f"{self._issuer}/.well-known/openid-configuration",
            client_kwargs={
                "scope": "openid email",
                "code_challenge_method": "S256",
                "default_timeout": _TIMEOUT_SECONDS,
            },
        )

    def start_sign_in(self, callback_url: str) -> ResponseReturnValue:
        options = {"prompt": "login"} if "switch" in request.args else {}
        with _translate_provider_errors():
            return self._client.authorize_redirect(callback_url, **options)

    def finish_sign_in(self) -> User:
        with _translate_provider_errors():
            self._client.client_secret = self._read_client_secret()
            token = self._client.authorize_access_token()
            claims = token.get("userinfo") or abort(502, "The provider sent no ID token.")
            if self._should_fetch_userinfo(claims):
                claims = self._client.userinfo(token=token)
        id_token = token["id_token"]
        return User(
            self._resolve_account_id(claims),
            name=str(claims.get("email") or claims["sub"])[:254],
            subject=claims["sub"],
            id_token=id_token if len(id_token) <= _MAX_STORED_TOKEN_CHARS else None,
        )

    def is_account_owner(self, user: User) -> bool:
        return self._accounts.find_user_account(self._issuer, user.subject, None) == user.account_id

    def get_sign_out_url(self, user: User, return_url: str) -> str:
        endpoint = None
        with suppress(RequestException):  # the console session has already ended
            endpoint = self._client.load_server_metadata().get("end_session_endpoint")
        if not endpoint:
            return return_url
        if self._is_stack_user_pool or _COGNITO_ISSUER.match(self._issuer):
            query = {"logout_uri": return_url}  # Cognito ignores `post_logout_redirect_uri`
        else:
            query = {"post_logout_redirect_uri": return_url}
            if user.id_token:
                query["id_token_hint"] = user.id_token
        return add_params_to_uri(endpoint, {"client_id": str(self._client.client_id), **query})

    def _should_fetch_userinfo(self, claims: Mapping[str, Any]) -> bool:
        """Return whether `claims` lacks email claims that the UserInfo endpoint may provide."""
        has_email_claims = "email" in claims and "email_verified" in claims
        return not has_email_claims and "userinfo_endpoint" in self._client.server_metadata

    def _resolve_account_id(self, claims: Mapping[str, Any]) -> str:
        # Cognito's UserInfo endpoint sends this boolean as a string.
        verified = claims.get("email_verified", self._config.assume_email_verified)
        email = claims.get("email") if verified in (True, "true") else None
        # In the stack's pool, an unverified email is an operator error. Create no account for it,
        # because one may already exist for that email.
        can_sign_up = bool(email) if self._is_stack_user_pool else self._config.open_sign_up
        if can_sign_up:
            return self._accounts.ensure_user_account(self._issuer, claims["sub"], email)
        if account_id := self._accounts.find_user_account(self._issuer, claims["sub"], email):
            return account_id
        if email:
            raise NotInvitedError(
                f"{email} has no account here. Ask the gateway's operator for one."
            )
        raise NotInvitedError(
            "Invitations go by email address, and your sign-in provider has not verified yours. "
            "Verify it there, or ask the gateway's operator."
        )


@contextmanager
def _translate_provider_errors() -> Iterator[None]:
    """Convert Authlib and network errors to HTTP errors with fixed messages.

    The provider's `error_description` is never shown, because anyone can forge it in a URL.
    """
    try:
        yield
    except AuthlibBaseError as error:
        code = str(error.error) if _ERROR_CODE.fullmatch(error.error or "") else "error"
        logger.warning("sign-in failed", reason=code)
        raise SignInFailedError(_MESSAGES_BY_ERROR_CODE.get(code, _MISCONFIGURED_MESSAGE)) from None
    except RequestException as error:
        log_failure(error, "the sign-in provider failed", metric="ConsoleFailures")
        abort(502, _PROVIDER_UNAVAILABLE_MESSAGE)
