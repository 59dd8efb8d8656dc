"""Static assets, served under a content-hashed path so that browsers can cache them."""

import hashlib
from functools import cache
from pathlib import Path

from flask import Blueprint, Response, abort, url_for

from shannon_console import brand
from shannon_console.context import get_context
from shannon_gateway.config import Brand

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_BILLING_STATIC_DIRECTORY = Path(__file__).with_name("payments") / "static"

routes = Blueprint("assets", __name__)


def get_asset_url(name: str) -> str:
    return url_for(
        "assets.serve_asset", version=_compute_content_hash(get_context().config.brand), name=name
    )


@routes.get("/static/<version>/<path:name>")
def serve_asset(version: str, name: str) -> Response:
    media_type, content = _load_assets(get_context().config.brand).get(name) or abort(404)
    response = Response(content, mimetype=media_type)
    # During a deployment, two versions run at once.
    if version == _compute_content_hash(get_context().config.brand):
        response.headers["Cache-Control"] = "public, max-age=31536000, immutable"
    return response


@cache
def _load_assets(brand_config: Brand) -> dict[str, tuple[str, bytes]]:
    """Return the media type and content of each asset, by name.

    The style sheets are concatenated, because each parallel request may cause a Lambda cold start.
    """
    scripts = {
        path.relative_to(_STATIC_DIRECTORY).as_posix(): ("text/javascript", path.read_bytes())
        for path in sorted(_STATIC_DIRECTORY.rglob("*.js"))
    }
    styles = b"".join(path.read_bytes() for path in sorted(_STATIC_DIRECTORY.glob("styles/*.css")))
    styles += (_BILLING_STATIC_DIRECTORY / "billing.css").read_bytes()
    return scripts | {
        "console.css": ("text/css", styles + brand.build_accent_css(brand_config)),
        "billing.js": ("text/javascript", (_BILLING_STATIC_DIRECTORY / "billing.js").read_bytes()),
        "logo": brand.load_logo(brand_config),
    }


@cache
def _compute_content_hash(brand_config: Brand) -> str:
    return hashlib.sha256(
        b"".join(content for _, content in _load_assets(brand_config).values())
    ).hexdigest()[:12]
