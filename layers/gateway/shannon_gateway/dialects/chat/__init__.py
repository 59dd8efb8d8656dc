"""OpenAI's Chat Completions format."""

from shannon_gateway.dialects import Dialect
from shannon_gateway.dialects.chat.request import ChatRequest, convert_request
from shannon_gateway.dialects.chat.response import ChatRenderer

DIALECT = Dialect(
    "Chat Completions", ChatRequest, lambda body: (convert_request(body), ChatRenderer())
)
