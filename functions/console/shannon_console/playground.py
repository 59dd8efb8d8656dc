"""The playground page and its rendering routes. The browser sends chat requests directly to /v1."""

from hashlib import sha256
from typing import Annotated

from flask import (
    Blueprint,
    Response,
    abort,
    get_template_attribute,
    jsonify,
    render_template,
)
from pydantic import BaseModel, Field, JsonValue

from shannon_console import markup, quota_notices, snippets
from shannon_console.context import get_context
from shannon_console.json_body import parse_json_body
from shannon_console.pricing import list_published_models
from shannon_console.sessions import get_session_user, require_account
from shannon_gateway.config import Plan

MAX_MARKDOWN_CHARS = 500_000

routes = Blueprint("playground", __name__)


class _MarkdownBody(BaseModel):
    text: str = Field(max_length=MAX_MARKDOWN_CHARS)


class _SnippetBody(BaseModel):
    body: dict[Annotated[str, Field(pattern="^[a-z_]+$")], JsonValue]
    files: dict[str, str]


@routes.get("/playground")
def show_playground_page() -> str:
    account = require_account()
    plan = get_context().config.plans.get(account["plan"]) or Plan()
    models = [
        model for model in list_published_models() if not plan.models or model["id"] in plan.models
    ]
    if not models:
        abort(409, "No model is published for your plan, so there is nothing to chat with.")
    return render_template(
        "playground.html",
        account=account,
        quota_notices=quota_notices.build_notices(account),
        models=models,
        database_name=_get_database_name(),
    )


@routes.post("/standing")
def get_quota_status() -> Response:
    account = require_account()
    render_notices = get_template_attribute("macros.html", "notices")
    return jsonify(
        balance=account["balance"], html=render_notices(quota_notices.build_notices(account))
    )


@routes.post("/markdown")
def render_markdown() -> Response:
    return jsonify(html=markup.render_markdown(parse_json_body(_MarkdownBody).text))


@routes.post("/code")
def render_snippets() -> Response:
    payload = parse_json_body(_SnippetBody)
    render_tabs = get_template_attribute("macros.html", "code_tabs")
    return jsonify(
        html=render_tabs(
            "request",
            snippets.build_chat_snippets(get_context().base_url, payload.body, payload.files),
        )
    )


def _get_database_name() -> str:
    """Return the user's IndexedDB database name.

    It hashes the account id and the OIDC subject, so an account's next owner gets an empty
    database.
    """
    user = get_session_user() or abort(401)
    return f"chats-{sha256(f'{user.account_id} {user.subject}'.encode()).hexdigest()[:32]}"
