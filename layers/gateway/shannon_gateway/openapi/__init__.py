"""The OpenAPI document. Importing this package loads every dialect, so `api` does it on demand."""

from shannon_gateway.openapi.builder import build_openapi_document

__all__ = ["build_openapi_document"]
