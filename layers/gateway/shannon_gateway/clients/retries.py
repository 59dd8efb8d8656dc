"""The timeouts and retries of every AWS call, whether boto3 or our own transport sends it."""

import random
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from botocore.exceptions import BotoCoreError, ClientError, ConnectionClosedError, SSLError

Result = TypeVar("Result")


class RetryPolicy(NamedTuple):
    read_timeout_seconds: int
    max_attempts: int  # above 1 only where a call is safe to repeat


_POLICIES = {
    "bedrock-agentcore": RetryPolicy(10, 1),  # AWS bills each search
    "dynamodb": RetryPolicy(2, 3),
    "lambda": RetryPolicy(70, 1),
    "s3": RetryPolicy(2, 3),  # three attempts fit between a response's deadline and API Gateway's
    "secretsmanager": RetryPolicy(2, 2),
    "sqs": RetryPolicy(2, 3),
}
_DEFAULT_POLICY = RetryPolicy(10, 3)
_EMULATOR_READ_TIMEOUT_SECONDS = 60  # one process serves every call, so hundreds may be queued
_FIRST_BACKOFF_SECONDS = 0.1
_BACKOFF_FACTOR = 4
_RETRYABLE_CODES = (
    "OperationAborted",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestTimeout",
    "ThrottlingException",
)


def get_retry_policy(service_name: str, *, is_emulated: bool) -> RetryPolicy:
    policy = _POLICIES.get(service_name, _DEFAULT_POLICY)
    if not is_emulated:
        return policy
    timeout_seconds = max(policy.read_timeout_seconds, _EMULATOR_READ_TIMEOUT_SECONDS)
    return policy._replace(read_timeout_seconds=timeout_seconds)


def call_with_retries(policy: RetryPolicy, send: Callable[[int], Result]) -> Result:
    """Call `send(retry_count)`, which raises botocore's errors, up to `policy.max_attempts` times.

    For calls over our own transport. boto3's clients apply `policy` themselves.
    """
    for retry_count in range(policy.max_attempts - 1):
        try:
            return send(retry_count)
        except ClientError as error:
            is_server_error = error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500
            if not (is_server_error or error.response["Error"]["Code"] in _RETRYABLE_CODES):
                raise
        except BotoCoreError:
            pass
        time.sleep(_FIRST_BACKOFF_SECONDS * _BACKOFF_FACTOR**retry_count * random.uniform(0.5, 1))
    return send(policy.max_attempts - 1)


def retry_closed_connection(send: Callable[[], Result]) -> Result:
    """Repeat a single-attempt boto3 call once if the server had closed its pooled connection.

    A timeout is not retried, since the server may still be processing the first attempt.
    """
    try:
        return send()
    except (ConnectionClosedError, SSLError):  # under TLS, a closed connection raises either
        return send()
