"""The API's WSGI app: routing, authentication and HTTP errors."""

from shannon_gateway.api.app import create_app

__all__ = ["create_app"]
