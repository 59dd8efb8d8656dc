"""Reads secrets through Powertools. Importing this module imports boto3."""

from typing import Any

from aws_lambda_powertools.utilities.parameters import GetParameterError, SecretsProvider

from shannon_gateway.clients.errors import SecretError, get_error_code

_MAX_AGE_SECONDS = 300  # how long a replaced secret may stay in use


class SecretReader:
    """Reads secrets with a cache per instance, unlike Powertools' module-level `get_secret`."""

    def __init__(self, boto3_client: Any) -> None:
        self._provider = SecretsProvider(boto3_client=boto3_client)

    def read_text(self, name: str) -> str:
        try:
            value = self._provider.get(name, max_age=_MAX_AGE_SECONDS)
        except GetParameterError as error:  # its message may quote the response's body
            raise SecretError(name, get_error_code(error.__context__)) from None
        if not isinstance(value, str):
            raise SecretError(name, "SecretStringMissing")
        return value
