"""Entry point of the console Lambda function, which serves every path under /console."""

import os
from pathlib import Path

import orjson

from shannon_console import ConsoleContext, create_app
from shannon_console.oidc import OidcProvider
from shannon_gateway.accounts import AccountService
from shannon_gateway.clients import AwsClients
from shannon_gateway.config import load_config
from shannon_gateway.config.environment import LAMBDA_PAYLOAD_BYTES
from shannon_gateway.reports import ReportService

aws = AwsClients(boto3_only=True)
config = load_config(Path(os.environ["SHANNON_CATALOG"]))
table = os.environ["SHANNON_TABLE"]
key_secret = aws.get_secret(os.environ["SHANNON_KEY_SECRET"], strip=False).encode()
client_secret_name = os.environ.get("SHANNON_OIDC_CLIENT_SECRET")
accounts = AccountService(aws, table, config, key_secret)
sign_in_provider = OidcProvider(
    accounts,
    config.console,
    issuer=os.environ["SHANNON_OIDC_ISSUER"],
    client_id=os.environ["SHANNON_OIDC_CLIENT_ID"],
    read_client_secret=lambda: aws.get_secret(client_secret_name) if client_secret_name else None,
)
checkout = None
if config.payments:
    from shannon_gateway.payments import create_checkout_service

    stripe_key = aws.get_secret(os.environ["SHANNON_STRIPE_KEY_NAME"])
    webhook_secret = aws.get_secret(os.environ["SHANNON_STRIPE_WEBHOOK_SECRET_NAME"])
    checkout = create_checkout_service(stripe_key, webhook_secret, aws, table, accounts, config)
app = create_app(
    ConsoleContext(
        config=config,
        backends=orjson.loads(os.environ["SHANNON_ENDPOINTS"]),
        accounts=accounts,
        reports=ReportService(aws, table, config.billing),
        sign_in_provider=sign_in_provider,
        key_secret=key_secret,
        max_body_bytes=LAMBDA_PAYLOAD_BYTES,
        public_url=os.environ["SHANNON_PUBLIC_URL"],
        checkout=checkout,
    )
)
