"""The api function: /v1, /health and /openapi.json."""

import os
from pathlib import Path

from shannon_gateway.api import create_app
from shannon_gateway.clients import AwsClients
from shannon_gateway.config import load_config
from shannon_gateway.config.environment import ResourceSettings

config = load_config(Path(os.environ["SHANNON_CATALOG"]))
app = create_app(config, ResourceSettings.from_environment(), AwsClients())
