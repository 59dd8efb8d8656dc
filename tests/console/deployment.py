"""Runs the real console handler behind an emulated API Gateway stage, on the sandbox's table."""

import json
import runpy
import subprocess
from contextlib import contextmanager
from urllib.parse import parse_qs

import pytest
from werkzeug.wrappers import Request

from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.api.app import create_app
from shannon_runtime.request import to_environ
from tests.console.external_tools import TEST_DIRECTORY, install_node_modules
from tests.support import ROOT
from tests.support.gateway import write_config

STAGE = "/prod"


class Deployment:
    """`url` is the base URL including the stage, and `console_url` is the console's home page."""

    def __init__(self, gateway, directory):
        self.gateway = gateway
        self._directory = directory
        self._api_app = create_app(gateway.config, gateway.settings, gateway.aws)
        self._default_console_app = None
        self._secrets = {
            "keys": DataDirectory(gateway.data_dir).read_key_secret().decode(),
            "oidc": "the-client-secret\n",
        }

    @contextmanager
    def run_servers(self):
        with (
            serve_wsgi(self._emulate_api_gateway) as origin,
            serve_wsgi(self._emulate_secrets_manager) as self._secrets_url,
        ):
            self.url = origin + STAGE
            self.console_url = f"{self.url}/console/"
            with _run_oidc_provider(self.console_url) as self.issuer:
                yield self

    def reset(self):
        """Restore the default app (open sign-up), cached so that templates compile only once."""
        if not self._default_console_app:
            self.configure(open_sign_up=True)
            self._default_console_app = self._console_app
        self._console_app = self._default_console_app

    def configure(self, *, external_provider=True, issuer=None, **console):
        """Reload the handler with `console` settings; as for Cognito if not `external_provider`."""
        issuer = issuer or self.issuer
        if external_provider:
            console |= {"issuer": issuer, "client_id": "confidential", "client_secret": "oidc"}
        environment = {
            "AWS_ENDPOINT_URL_DYNAMODB": self.gateway.aws.get_client("dynamodb").meta.endpoint_url,
            "AWS_ENDPOINT_URL_SECRETS_MANAGER": self._secrets_url,
            "SHANNON_CATALOG": write_config(self._directory / "c.toml", {"console": console}),
            "SHANNON_TABLE": self.gateway.table,
            "SHANNON_ENDPOINTS": json.dumps({"small": ["small", None]}),
            "SHANNON_KEY_SECRET": "keys",
            "SHANNON_PUBLIC_URL": self.url,
            "SHANNON_OIDC_ISSUER": issuer,
            "SHANNON_OIDC_CLIENT_ID": console.get("client_id", "public"),
            "SHANNON_OIDC_CLIENT_SECRET": console.get("client_secret", ""),
        }
        with pytest.MonkeyPatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, str(value))
            self._console_app = runpy.run_path(
                ROOT / "functions/console/shannon_console/handler.py"
            )["app"]

    def _emulate_api_gateway(self, environ, start_response):
        request = Request(environ)
        if not request.path.startswith(f"{STAGE}/"):
            return send_json_response(start_response, 403, b'{"message": "Forbidden"}')
        path = request.path.removeprefix(STAGE)
        event = {
            "httpMethod": request.method,
            "path": path,
            "headers": dict(request.headers),
            "multiValueQueryStringParameters": parse_qs(environ["QUERY_STRING"]),
            "body": request.get_data(as_text=True),
            "requestContext": {"path": request.path},
        }
        app = self._console_app if path.startswith("/console") else self._api_app
        return app(to_environ(event), start_response)

    def _emulate_secrets_manager(self, environ, start_response):
        secret = self._secrets[json.loads(Request(environ).get_data())["SecretId"]]
        return send_json_response(
            start_response, 200, json.dumps({"SecretString": secret}).encode()
        )


@contextmanager
def _run_oidc_provider(console_url):
    install_node_modules()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        ["node", TEST_DIRECTORY / "provider.js", console_url], **pipes
    ) as process:
        try:
            yield next(line.split()[1] for line in process.stdout if line.startswith("issuer "))
        finally:
            process.kill()
