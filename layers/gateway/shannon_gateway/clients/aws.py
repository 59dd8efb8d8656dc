"""Access to AWS: our own transport for the calls of a plain request, and boto3 for the rest.

Importing boto3 and creating a client would add over half to a cold start. On Lambda the credentials
and the region are in the environment, so a plain request needs neither.
"""

import os
import re
import threading
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from botocore.exceptions import NoCredentialsError

from shannon_gateway.clients.aws_service import USER_AGENT, AwsService
from shannon_gateway.clients.dynamodb import DynamoDbClient, parse_items_as_json
from shannon_gateway.clients.http import CONNECT_TIMEOUT_SECONDS, Transport
from shannon_gateway.clients.retries import RetryPolicy, get_retry_policy
from shannon_gateway.clients.signing import Signer

if TYPE_CHECKING:
    import boto3  # type: ignore[import-untyped]
    from botocore.session import Session

    from shannon_gateway.clients.secrets import SecretReader

LOCAL_REGION = "us-east-1"

# boto3 builds its clients' methods at run time, so they have no static type.
Client = Any

_HOST_PREFIXES = {"sagemaker-runtime": "runtime.sagemaker"}
_STANDARD_REGION = re.compile(r"(af|ap|ca|eu|il|me|mx|sa|us|us-gov)-[a-z]+-\d+")  # at amazonaws.com


class AwsClients:
    """Creates each AWS client on first use, since each adds milliseconds to a cold start.

    With `local_urls` (service name to URL), clients connect only to those emulators, with dummy
    credentials, regardless of the machine's AWS settings. A process that serves no API requests
    passes `boto3_only`.
    """

    def __init__(
        self, local_urls: Mapping[str, str] | None = None, *, boto3_only: bool = False
    ) -> None:
        self._local_urls = local_urls
        self._boto3_only = boto3_only
        self._clients: dict[str, Client] = {}
        self._lock = threading.Lock()

    def get_client(self, name: str) -> Client:
        """Return boto3's client for the service `name`."""
        with self._lock:
            if name not in self._clients:
                self._clients[name] = self._create_client(name)
            return self._clients[name]

    def create_service(self, name: str) -> AwsService:
        signing_name, policy = name.removesuffix("-runtime"), self._get_retry_policy(name)
        if self._local_urls is not None:
            signer = Signer(lambda: ("sandbox", "sandbox", None), signing_name, LOCAL_REGION)
            return AwsService(self._local_urls[name], signer, Transport(), policy)
        service = _create_service_from_lambda_env(name, signing_name, policy)
        return service or self._resolve_service(name, signing_name, policy)

    @cached_property
    def dynamodb(self) -> Client:
        """The DynamoDB client for item operations and queries."""
        if self._boto3_only:
            return self.get_client("dynamodb")
        return DynamoDbClient(self.create_service("dynamodb"), partial(self.get_client, "dynamodb"))

    def get_secret(self, name: str, *, strip: bool = True) -> str:
        """Return the text of a secret in Secrets Manager, or raise `SecretError`.

        Key material needs `strip=False`: removing its whitespace would change every derived key.
        """
        text = self._secret_reader.read_text(name)
        return text.strip() if strip else text

    @cached_property
    def _secret_reader(self) -> "SecretReader":
        from shannon_gateway.clients.secrets import SecretReader

        return SecretReader(self.get_client("secretsmanager"))

    @cached_property
    def _boto3_session(self) -> "boto3.Session":
        import boto3

        return boto3.Session(botocore_session=self._session)

    @cached_property
    def _session(self) -> "Session":
        from botocore.session import Session

        if self._local_urls is None:
            return Session()
        session = Session({"profile": (None, None, None, None)})
        session.set_credentials("sandbox", "sandbox")
        return session

    def _get_retry_policy(self, name: str) -> RetryPolicy:
        return get_retry_policy(name, is_emulated=self._local_urls is not None)

    def _create_client(self, name: str) -> Client:
        from botocore.config import Config

        policy = self._get_retry_policy(name)
        local_options: dict[str, Any] = {}
        if self._local_urls is not None:
            local_options = {"region_name": LOCAL_REGION, "endpoint_url": self._local_urls[name]}
        config = Config(
            connect_timeout=CONNECT_TIMEOUT_SECONDS,
            read_timeout=policy.read_timeout_seconds,
            retries={"mode": "standard", "total_max_attempts": policy.max_attempts},
            parameter_validation=False,
            max_pool_connections=256,
            user_agent=USER_AGENT,
            proxies={} if local_options else None,
        )
        client: Client = self._boto3_session.client(name, config=config, **local_options)
        if name == "dynamodb":
            for operation in ("BatchGetItem", "Query"):
                client.meta.events.register(f"before-parse.*.{operation}", parse_items_as_json)
        return client

    def _resolve_service(self, name: str, signing_name: str, policy: RetryPolicy) -> AwsService:
        """Create the service `name` with botocore's endpoint and refreshable credentials."""
        from botocore.httpsession import get_cert_path

        def get_credentials() -> tuple[str, str, str | None]:
            if not (resolved := self._session.get_credentials()):
                raise NoCredentialsError
            frozen = resolved.get_frozen_credentials()
            return str(frozen.access_key), str(frozen.secret_key), frozen.token

        meta = self.get_client(name).meta
        ca_bundle = self._session.get_config_variable("ca_bundle") or get_cert_path(True)
        signer = Signer(get_credentials, signing_name, meta.region_name)
        return AwsService(meta.endpoint_url.rstrip("/"), signer, Transport(str(ca_bundle)), policy)


def _create_service_from_lambda_env(
    name: str, signing_name: str, policy: RetryPolicy
) -> AwsService | None:
    env = os.environ
    region = env.get("AWS_DEFAULT_REGION", "")
    if not ("AWS_LAMBDA_FUNCTION_NAME" in env and _STANDARD_REGION.fullmatch(region)):
        return None
    default_url = f"https://{_HOST_PREFIXES.get(name, name)}.{region}.amazonaws.com"
    service_url = env.get(f"AWS_ENDPOINT_URL_{name.upper().replace('-', '_')}")
    url = service_url or env.get("AWS_ENDPOINT_URL") or default_url
    keys = env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"], env.get("AWS_SESSION_TOKEN")
    signer = Signer(lambda: keys, signing_name, region)
    return AwsService(url.rstrip("/"), signer, Transport(env.get("AWS_CA_BUNDLE")), policy)
