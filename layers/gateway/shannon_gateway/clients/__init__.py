"""Clients for HTTP servers and AWS services. Importing this package does not import boto3."""

from shannon_gateway.clients.aws import LOCAL_REGION, AwsClients, Client
from shannon_gateway.clients.aws_service import AwsService
from shannon_gateway.clients.dynamodb_table import (
    FORMAT,
    MAX_BATCH_KEYS,
    MAX_SORT_KEY,
    USAGE_INDEX,
    Index,
    Item,
    Key,
    Page,
    Table,
    WriteResult,
    encode_number,
)
from shannon_gateway.clients.errors import SecretError, get_error_code
from shannon_gateway.clients.http import (
    ConnectFailedError,
    HttpResponse,
    HttpStatusError,
    Transport,
    is_readable,
)
from shannon_gateway.clients.retries import call_with_retries, retry_closed_connection
from shannon_gateway.clients.update_builder import UpdateBuilder

__all__ = [
    "FORMAT",
    "LOCAL_REGION",
    "MAX_BATCH_KEYS",
    "MAX_SORT_KEY",
    "USAGE_INDEX",
    "AwsClients",
    "AwsService",
    "Client",
    "ConnectFailedError",
    "HttpResponse",
    "HttpStatusError",
    "Index",
    "Item",
    "Key",
    "Page",
    "SecretError",
    "Table",
    "Transport",
    "UpdateBuilder",
    "WriteResult",
    "call_with_retries",
    "encode_number",
    "get_error_code",
    "is_readable",
    "retry_closed_connection",
]
