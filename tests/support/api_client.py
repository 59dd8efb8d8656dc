"""The httpx, OpenAI and Anthropic clients of one account."""

from contextlib import ExitStack
from functools import cached_property

import httpx

TIMEOUT_SECONDS = 60


def create_http_client(url, headers=None):
    limits = httpx.Limits(max_connections=None)
    # No test URL uses TLS, and loading CA certificates dominates the client's construction time.
    return httpx.Client(
        base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, limits=limits, verify=False
    )


class ApiClient:
    def __init__(self, url, api_key, account_id=None):
        self.url = url
        self.api_key = api_key
        self.account_id = account_id
        self._exit_stack = ExitStack()
        self.http = self._exit_stack.enter_context(
            create_http_client(url, {"Authorization": f"Bearer {api_key}"})
        )

    def close(self):
        self._exit_stack.close()

    @cached_property
    def openai(self):
        import openai

        return self._create_sdk_client(openai.OpenAI, openai.DefaultHttpxClient, f"{self.url}/v1")

    @cached_property
    def anthropic(self):
        import anthropic

        return self._create_sdk_client(anthropic.Anthropic, anthropic.DefaultHttpxClient, self.url)

    def post_chat(self, text="Hi", **fields):
        """Send a Chat Completions request with `text`, and return the httpx response."""
        body = {"messages": [{"role": "user", "content": text}], **fields}
        return self.http.post("/v1/chat/completions", json=body)

    def get_balance(self):
        return self.http.get("/v1/balance").raise_for_status().json()

    def _create_sdk_client(self, sdk_class, http_client_class, url):
        sdk = sdk_class(
            base_url=url,
            api_key=self.api_key,
            max_retries=0,
            timeout=TIMEOUT_SECONDS,
            http_client=http_client_class(verify=False),
        )
        return self._exit_stack.enter_context(sdk)
