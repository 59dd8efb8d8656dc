"""Pydantic models of the API's responses and URL parameters.

They are never instantiated: the renderers write plain dicts, which is faster.
tests/api/test_openapi.py fails if a renderer and its model differ.
"""
