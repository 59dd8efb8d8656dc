"""Anthropic's Messages format."""

from shannon_gateway.dialects import Dialect
from shannon_gateway.dialects.messages.request import MessagesRequest, convert_request
from shannon_gateway.dialects.messages.response import MessagesRenderer, build_messages_error_body

DIALECT = Dialect(
    "Messages",
    MessagesRequest,
    lambda body: (convert_request(body), MessagesRenderer()),
    build_messages_error_body,
)
