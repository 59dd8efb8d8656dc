"""Emulates Secrets Manager's GetSecretValue with environment variables."""

import os
import re
from collections.abc import Iterable, Mapping
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson

from shannon_cli.sandbox.emulators.server import send_json_response


class SecretsManager:
    def __init__(self, static_secrets: Mapping[str, str]) -> None:
        self._static_secrets = static_secrets

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        name = orjson.loads(environ["wsgi.input"].read())["SecretId"]
        if text := self._static_secrets.get(name) or os.environ.get(get_variable_name(name)):
            return send_json_response(
                start_response, 200, orjson.dumps({"Name": name, "SecretString": text})
            )
        missing = orjson.dumps({"__type": "ResourceNotFoundException"})
        return send_json_response(start_response, 400, missing, "ResourceNotFoundException")


def get_variable_name(secret_name: str) -> str:
    """Return the variable for `secret_name`: SHANNON_SECRET_PROD_LLM_KEY for `prod/llm-key`."""
    return "SHANNON_SECRET_" + re.sub(r"\W", "_", secret_name).upper()
