"""Calls a Bedrock or URL backend for one token, through the gateway's own client."""

import time
from contextlib import closing

from shannon_cli.preflight.result import CheckResult
from shannon_gateway.backends import (
    BackendError,
    ContextOverflowError,
    Prompt,
    create_backends,
    is_always_reasoning,
)
from shannon_gateway.clients import AwsClients, SecretError
from shannon_gateway.config import BackendConfig
from shannon_gateway.config.environment import ResourceSettings
from shannon_gateway.conversation import Message
from shannon_gateway.errors import ApiError

_TIMEOUT_SECONDS = 60


def check_model_call(
    name: str, backend: BackendConfig, aws: AwsClients, region: str
) -> CheckResult:
    try:
        if backend.key_secret:
            aws.get_secret(backend.key_secret)
        _generate_token(name, backend, aws)
    except SecretError as error:
        return CheckResult("unknown", str(error))
    except (BackendError, ApiError, ContextOverflowError) as error:
        detail = error.message if isinstance(error, ApiError) else str(error)
        if backend.bedrock and "status 403" in detail:  # the function's role may be allowed
            return CheckResult("unknown", "these credentials may not invoke the model (status 403)")
        return CheckResult("failed", detail, _suggest_fix(name, backend, detail, region))
    return CheckResult("passed", f"{backend.bedrock or backend.model} responded")


def _generate_token(name: str, backend: BackendConfig, aws: AwsClients) -> None:
    # At effort "off", such a model's limit would be raised by an allowance for hidden reasoning.
    must_reason = is_always_reasoning(backend) or "gpt-oss" in str(backend.bedrock or backend.model)
    prompt = Prompt(
        messages=[Message("user", ["Hi"])],
        tools=[],
        tool_choice="auto",
        json_format=None,
        max_tokens=1,
        effort="low" if must_reason else "off",
        reasoning_budget_tokens=0,
        temperature=None,
        top_p=None,
        seed=None,
        cache_salt="preflight",
    )
    settings = ResourceSettings(table="", endpoints={}, media_function="")
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with closing(
        create_backends({name: backend}, settings, aws)[name].stream_response(prompt)
    ) as steps:
        for _ in steps:
            if time.monotonic() > deadline:
                raise BackendError(f"no response within {_TIMEOUT_SECONDS} s")


def _suggest_fix(name: str, backend: BackendConfig, detail: str, region: str) -> str:
    if backend.bedrock and "status 429" in detail:
        return (
            "request more tokens for this model, in the quotas listed by: "
            f"aws service-quotas list-service-quotas --region {region} --service-code bedrock"
        )
    if backend.bedrock:
        return (
            f"set backends.{name}.bedrock to a model listed by: aws bedrock list-foundation-models "
            f"--region {region} --by-inference-type ON_DEMAND"
        )
    if backend.key_secret and ("status 401" in detail or "status 403" in detail):
        return (
            f"aws secretsmanager put-secret-value --region {region} "
            f"--secret-id {backend.key_secret} --secret-string file://secret.txt"
        )
    return f"start the server, or correct url, model and key_secret in backends.{name}"
