"""Serves the api function's app on threads, which simulate concurrent Lambda instances.

Arguments: the path of gateway.toml, the table name and the DynamoDB URL.
"""

import signal
import sys
from pathlib import Path

from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.api import create_app
from shannon_gateway.clients import AwsClients
from shannon_gateway.config import load_config
from shannon_gateway.config.environment import ResourceSettings


def main(config_path: str, table: str, table_url: str) -> None:
    settings = ResourceSettings(table=table, endpoints={}, media_function="media")
    app = create_app(load_config(Path(config_path)), settings, AwsClients({"dynamodb": table_url}))
    with serve_wsgi(app) as url:
        print("Serving at", url, flush=True)
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
