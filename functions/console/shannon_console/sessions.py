"""Session handling. No route takes an account id: it comes only from the signed cookie.

The table stores one random session nonce per account, and a cookie is valid only while its `stamp`
field equals that nonce. Sign-out and key rotation replace the nonce, which invalidates every
session on every instance. The browser that rotates the key first receives the next nonce in
`next_stamp`, which no earlier copy of its cookie contains.
"""

import hmac
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from urllib.parse import urlencode

from flask import Blueprint, Response, abort, jsonify, redirect, request, session, url_for
from flask.typing import ResponseReturnValue

from shannon_console.context import User, get_context
from shannon_gateway import errors
from shannon_gateway.conversation import JsonObject

SESSION_SECONDS = 12 * 3600
_SIGNED_OUT_MESSAGE = "You are signed out. Reload the page and sign in again."
# A page's path after /console/. Lengths are bounded because the cookie stores the return path.
_PAGE_PATH = re.compile(r"(?!sign-in|callback)[a-z][a-z/-]{0,40}|", re.ASCII)
_RETURN_PATH = re.compile(
    rf"({_PAGE_PATH.pattern})(\?[\w=&%+.*~:@/-]{{0,400}})?(#[\w-]{{0,80}})?", re.ASCII
)

routes = Blueprint("sessions", __name__)


def get_session_user() -> User | None:
    """Return the cookie's user, or None if there is none or the session has expired.

    Expiry uses the `until` field, because each cookie update renews the signature's timestamp.
    """
    return User(**session["user"]) if session.get("until", 0) > time.time() else None


def load_session_account() -> JsonObject | None:
    """Return the session user's account summary, or None if there is no active session.

    Ownership and suspension are checked on each call, since the operator can change them at any
    time. Abort with 403 if the account is suspended.
    """
    if (user := get_session_user()) is None:
        return None
    if not _is_session_active(user):
        session.clear()
        return None
    account = get_context().accounts.get_summary(user.account_id)
    if account["suspended"]:
        contact = get_context().config.brand.support or "the gateway's operator"
        abort(403, f"This account is suspended. Ask {contact} to restore it.")
    return account


def require_account() -> JsonObject:
    """Return the session's account. Without one, redirect a page to sign-in, or abort with 401."""
    account = load_session_account()
    is_page = request.method == "GET" and _PAGE_PATH.fullmatch(
        request.path.removeprefix("/console/")
    )
    if account is None and is_page:
        abort(redirect(build_sign_in_url(), 303))
    return account or abort(401, _SIGNED_OUT_MESSAGE)


def require_active_session() -> None:
    if not ((user := get_session_user()) and _is_session_active(user)):
        abort(401, _SIGNED_OUT_MESSAGE)


def prepare_next_nonce() -> None:
    session["next_stamp"] = secrets.token_urlsafe(16)


@contextmanager
def rotate_session_nonce() -> Iterator[str]:
    """Yield the new session nonce, and make it this session's nonce on success.

    On failure it stays in `next_stamp`, in case the write was applied.
    """
    if "next_stamp" not in session:
        prepare_next_nonce()
    yield session["next_stamp"]
    session["stamp"] = session.pop("next_stamp")


def build_sign_in_url(**options: str) -> str:
    """Return the sign-in URL, with `options` and the return path in its query string.

    It uses the public base URL, so that the cookie is set on the host of the OIDC callback.
    """
    current_path = request.full_path.removeprefix("/console").removeprefix("/").removesuffix("?")
    is_signing_in = request.blueprint == routes.name
    return_path = (
        session.get("next", "") if is_signing_in else current_path if request.url_rule else ""
    )
    return f"{get_context().base_url}/console/sign-in?{urlencode(options | {'next': return_path})}"


@routes.before_app_request
def _check_csrf_token() -> None:
    # The webhook is authenticated by its Stripe signature.
    if request.method == "POST" and request.endpoint != "payments.handle_webhook":
        if get_session_user() is None:
            abort(401, _SIGNED_OUT_MESSAGE)
        token = request.headers.get("X-CSRF-Token", "")
        if not hmac.compare_digest(token.encode(), session["csrf"].encode()):
            abort(403, "This page is out of date. Reload it and try again.")


@routes.get("/sign-in")
def sign_in() -> ResponseReturnValue:
    return_path = request.args.get("next", "")
    session["next"] = return_path if _RETURN_PATH.fullmatch(return_path) else ""
    return get_context().sign_in_provider.start_sign_in(
        f"{get_context().base_url}/console/callback"
    )


@routes.get("/callback")
def handle_callback() -> ResponseReturnValue:
    user = get_context().sign_in_provider.finish_sign_in()
    return_path, session_nonce = (
        session.get("next", ""),
        get_context().accounts.get_session_nonce(user.account_id),
    )
    session.clear()
    session.permanent = True
    session.update(
        user=asdict(user),
        until=int(time.time()) + SESSION_SECONDS,
        csrf=secrets.token_urlsafe(24),
        stamp=session_nonce,
    )
    return redirect(url_for("account.show_home_page") + return_path, 303)


@routes.post("/sign-out")
def sign_out() -> Response:
    user = User(**session["user"])
    try:
        if _has_current_nonce(user):  # an invalidated session must not end newer sessions
            get_context().accounts.end_sessions(user.account_id)
    except errors.ApiError:
        abort(
            503,
            "You are signed out in this browser, but your other sessions could not be ended. "
            "To end them, sign in and out again later.",
        )
    finally:
        session.clear()
    return jsonify(
        next=get_context().sign_in_provider.get_sign_out_url(
            user, f"{get_context().base_url}/console/"
        )
    )


def _is_session_active(user: User) -> bool:
    return _has_current_nonce(user) and get_context().sign_in_provider.is_account_owner(user)


def _has_current_nonce(user: User) -> bool:
    session_nonce = get_context().accounts.get_session_nonce(user.account_id)
    # The key rotation succeeded, but its response was lost.
    if session_nonce == session.get("next_stamp"):
        session["stamp"] = session.pop("next_stamp")
    return bool(session_nonce == session["stamp"])
