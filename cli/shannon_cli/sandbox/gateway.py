"""The production app, connected to the emulators and served on loopback."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self
from wsgiref.types import WSGIApplication

from shannon_cli.sandbox.console import Console
from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.emulators.dynamodb import TABLE, DynamoDb
from shannon_cli.sandbox.emulators.media_lambda import MediaLambda
from shannon_cli.sandbox.emulators.s3 import BUCKET, S3
from shannon_cli.sandbox.emulators.sagemaker import SageMaker
from shannon_cli.sandbox.emulators.secrets_manager import SecretsManager
from shannon_cli.sandbox.emulators.server import serve_emulators
from shannon_cli.sandbox.emulators.sqs import QUEUE_URL, Sqs
from shannon_cli.sandbox.exchange_rate import enforce_exchange_rate
from shannon_cli.sandbox.search import localize_search
from shannon_cli.sandbox.upstream import API_KEY_SECRET_NAME, ModelServer, localize_config
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.accounts import AccountService
from shannon_gateway.api import create_app
from shannon_gateway.clients import Table
from shannon_gateway.config import GatewayConfig
from shannon_gateway.config.environment import Endpoint, ResourceSettings
from shannon_gateway.ledger import Ledger
from shannon_runtime.connection import SEND_TIMEOUT_SECONDS
from shannon_settle.batch import SettleFunction

if TYPE_CHECKING:
    from shannon_cli.sandbox.payments import SandboxStripe

# Takes a service name and its emulator, and returns the WSGI app to serve.
Middleware = Callable[[str, WSGIApplication], WSGIApplication]

# Shutdown abandons the open requests only if none of them settles for this long.
_SETTLEMENT_TIMEOUT_SECONDS = 20


class Sandbox:
    """A context manager that runs the gateway. The caller must hold `data_directory`'s lock."""

    def __init__(
        self,
        data_directory: DataDirectory,
        config: GatewayConfig,
        model_server: ModelServer,
        *,
        port: int = 0,
        middleware: Middleware = lambda _service, app: app,
        stripe: "SandboxStripe | None" = None,
        bedrock: WSGIApplication | None = None,
        agentcore: WSGIApplication | None = None,
    ) -> None:
        config = config if agentcore else localize_search(config)
        self.config = localize_config(config, model_server, has_bedrock=bedrock is not None)
        sagemaker_backends = [
            name
            for name, backend in self.config.backends.items()
            if not (backend.url or backend.bedrock)
        ]
        self.settings = ResourceSettings(
            table=TABLE,
            endpoints={backend: Endpoint(backend) for backend in sagemaker_backends},
            media_function="media",
            response_bucket=BUCKET,
            settlement_queue=QUEUE_URL,
        )
        self._data_directory = data_directory
        self._model_server = model_server
        self._bedrock = bedrock
        self._agentcore = agentcore
        self._port = port
        self._middleware = middleware
        self._stripe = stripe

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            queue = Sqs(self._data_directory.settlements_path)
            emulators: dict[str, WSGIApplication] = {
                "dynamodb": stack.enter_context(DynamoDb(self._data_directory.database_path)),
                "sagemaker-runtime": SageMaker(self._model_server),
                "lambda": stack.enter_context(MediaLambda(allows_large_attachment=True)),
                "s3": stack.enter_context(
                    S3(self._data_directory.path, self.config.stored_responses.days)
                ),
                "secretsmanager": SecretsManager({API_KEY_SECRET_NAME: self._model_server.api_key}),
                "sqs": queue,
            }
            if self._bedrock:
                emulators["bedrock-runtime"] = self._bedrock
            if self._agentcore:
                emulators["bedrock-agentcore"] = self._agentcore
            wrapped = {name: self._middleware(name, app) for name, app in emulators.items()}
            self.aws = stack.enter_context(serve_emulators(wrapped))
            enforce_exchange_rate(Table(self.aws, TABLE), self.config, self._data_directory)
            self.accounts = AccountService(
                self.aws, TABLE, self.config, self._data_directory.read_key_secret()
            )
            settle = SettleFunction(Ledger(self.aws, TABLE, self.config))
            stack.enter_context(queue.run_poller(settle))
            # We hold the directory's lock, so the processes that own them have exited.
            self.accounts.release_reservations()
            checkout = (
                self._stripe.create_checkout(self.aws, self.accounts, self.config)
                if self._stripe
                else None
            )
            console = Console(
                self.config,
                self.settings,
                self.aws,
                self._data_directory.read_key_secret(),
                checkout,
            )
            wsgi_app = console.combine_with_api(create_app(self.config, self.settings, self.aws))
            # Lambda's send timeout. With a longer one, a running request's lease could expire.
            self.url = stack.enter_context(
                serve_wsgi(wsgi_app, self._port, SEND_TIMEOUT_SECONDS, _SETTLEMENT_TIMEOUT_SECONDS)
            )
            self.sign_in_link = self.url + console.sign_in.path
            if self._stripe:
                self._stripe.send_events_to(self.url)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()
