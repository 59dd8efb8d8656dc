"""The console's Flask app factory: session cookie, security headers and error handler."""

import hmac

from flask import Flask, Response, jsonify, render_template, request
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException, default_exceptions

from shannon_console import (
    account,
    assets,
    brand,
    credits,
    docs_pages,
    formatting,
    keys,
    playground,
    pricing,
    sessions,
    usage,
)
from shannon_console.context import ConsoleContext
from shannon_gateway import errors
from shannon_gateway.accounts import AccountError
from shannon_gateway.observability import log_failure

MAX_POST_BYTES = 4 * 2**20
# Part of the signing key, so that a cookie of another version fails verification.
_COOKIE_FORMAT_VERSION = 2
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Strict-Transport-Security": "max-age=31536000",
    "X-Content-Type-Options": "nosniff",
}


class _ConsoleApp(Flask):
    def log_exception(self, exc_info: tuple[object, BaseException | None, object]) -> None:
        """Log `exc_info` without the exception's message, which may quote a prompt.

        Flask calls this when an error handler raises.
        """
        log_failure(exc_info[1], metric="ConsoleFailures")


def create_app(context: ConsoleContext) -> Flask:
    app = _ConsoleApp(__name__, static_folder=None)
    app.extensions["context"] = context
    app.secret_key = hmac.digest(
        context.key_secret, b"console cookie %d" % _COOKIE_FORMAT_VERSION, "sha256"
    )
    app.config.update(
        MAX_CONTENT_LENGTH=MAX_POST_BYTES,
        PERMANENT_SESSION_LIFETIME=sessions.SESSION_SECONDS,
        SESSION_COOKIE_NAME="__Host-console",  # a sibling domain cannot set a `__Host-` cookie
        SESSION_COOKIE_SECURE=True,
        SESSION_COOKIE_SAMESITE="Lax",  # the OIDC callback redirect must include the cookie
        SESSION_REFRESH_EACH_REQUEST=False,
    )
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters |= formatting.FILTERS
    app.jinja_env.globals |= {
        "context": context,
        "brand": context.config.brand,
        "build_link_url": brand.build_link_url,
        "get_asset_url": assets.get_asset_url,
        "get_session_user": sessions.get_session_user,
        "build_sign_in_url": sessions.build_sign_in_url,
    }
    app.url_map.strict_slashes = False
    for module in (
        account,
        assets,
        credits,
        keys,
        docs_pages,
        playground,
        pricing,
        sessions,
        usage,
    ):
        app.register_blueprint(module.routes, url_prefix="/console")
    if context.checkout:
        from shannon_console import payments  # Stripe's library is slow to import

        app.register_blueprint(payments.routes, url_prefix="/console")
    app.register_error_handler(Exception, _render_error)
    app.after_request(_add_security_headers)
    return app


def _add_security_headers(response: Response) -> Response:
    for name, value in _SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _render_error(exception: Exception) -> ResponseReturnValue:
    error = _to_http_exception(exception)
    status = error.code or 500
    if request.method == "POST":
        return jsonify(error={"message": error.description}), status
    # `url_for` cannot build links for an untrusted Host header.
    if request.url_rule is None and status != 404:
        return error
    return render_template("error.html", error=error), status


def _to_http_exception(exception: Exception) -> HTTPException:
    if isinstance(exception, HTTPException):
        return exception
    if isinstance(exception, AccountError):
        return default_exceptions[409](f"{str(exception)[:1].upper()}{str(exception)[1:]}.")
    api_error = errors.to_api_error(exception)
    if api_error.status >= 500:
        log_failure(exception, "request failed", metric="ConsoleFailures", cause=api_error.cause)
    return default_exceptions[api_error.status](api_error.message)
