"""Routes for the main key and named keys. Pages never embed a key: scripts fetch it on demand."""

from datetime import date

from flask import Blueprint, Response, jsonify
from pydantic import BaseModel, Field

from shannon_console import sessions
from shannon_console.context import get_context
from shannon_console.json_body import parse_json_body

routes = Blueprint("keys", __name__)


class _KeyNameBody(BaseModel):
    name: str = Field(max_length=1000)


class _CreateKeyBody(_KeyNameBody):
    monthly_tokens: int | None = None
    models: list[str] | None = Field(default=None, max_length=1000)
    expires: date | None = None


@routes.post("/key")
def get_main_key() -> Response:
    return _make_key_response(
        get_context().accounts.get_main_key(sessions.require_account()["account_id"])
    )


@routes.post("/key/prepare")
def prepare_key_rotation() -> Response:
    """Store the next session nonce in the cookie, before the `rotate_main_key` request.

    This browser then stays signed in even if the rotation's response is lost.
    """
    sessions.require_account()
    sessions.prepare_next_nonce()
    return jsonify()


@routes.post("/key/replace")
def rotate_main_key() -> Response:
    account_id = sessions.require_account()["account_id"]
    with sessions.rotate_session_nonce() as session_nonce:
        key = get_context().accounts.rotate_key(account_id, session_nonce).api_key
    return _make_key_response(key)


@routes.post("/keys")
def create_named_key() -> Response:
    account_id, body = sessions.require_account()["account_id"], parse_json_body(_CreateKeyBody)
    return _make_key_response(get_context().accounts.create_key(account_id, **body.model_dump()))


@routes.post("/keys/revoke")
def revoke_named_key() -> Response:
    get_context().accounts.revoke_key(
        sessions.require_account()["account_id"], parse_json_body(_KeyNameBody).name
    )
    return jsonify()


def _make_key_response(key: str) -> Response:
    """Return `key` as JSON, or abort with 401 if the session is no longer active.

    During the request, the session may have ended or the account been linked to another user.
    """
    sessions.require_active_session()
    return jsonify(key=key)
