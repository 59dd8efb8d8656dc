"""Compares the quotas that `check` lists with the account's."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial

from shannon_cli.estimate import estimate_deployment
from shannon_cli.preflight.result import Check, CheckResult
from shannon_gateway.clients import Client
from shannon_gateway.config import GatewayConfig
from shannon_gateway.conversation import JsonObject

_SAGEMAKER_LABEL = re.compile(r"SageMaker: (.+?)( \(L-\w+\))?")
_LAMBDA_LABEL = "Lambda: concurrent executions"
_LAMBDA_QUOTA_CODE = "L-B99A9384"
_MIN_LAMBDA_REQUEST = 1001  # Service Quotas rejects a request that does not exceed the default


def iter_quota_checks(
    config: GatewayConfig, get_client: Callable[[str], Client]
) -> Iterator[Check]:
    @cache
    def list_quotas(operation: str) -> dict[str, JsonObject]:
        paginator = get_client("service-quotas").get_paginator(operation)
        pages = paginator.paginate(ServiceCode="sagemaker", PaginationConfig={"PageSize": 100})
        return {quota["QuotaName"]: quota for page in pages for quota in page["Quotas"]}

    def check_sagemaker_quota(name: str, required: int) -> CheckResult:
        region = get_client("service-quotas").meta.region_name
        # ListServiceQuotas omits a quota that has no applied value.
        quota = list_quotas("list_service_quotas").get(name) or list_quotas(
            "list_aws_default_service_quotas"
        ).get(name)
        if quota is None or "Value" not in quota:
            return CheckResult("unknown", f"has no value in {region}, which may not offer it")
        fix = _format_increase_command(region, "sagemaker", quota["QuotaCode"], required)
        return _compare_quota(int(quota["Value"]), required, fix)

    def check_lambda_quota(required: int) -> CheckResult:
        client = get_client("lambda")
        limits = client.get_account_settings()["AccountLimit"]
        available = limits["UnreservedConcurrentExecutions"]
        desired = max(limits["ConcurrentExecutions"] - available + required, _MIN_LAMBDA_REQUEST)
        region = client.meta.region_name
        fix = _format_increase_command(region, "lambda", _LAMBDA_QUOTA_CODE, desired)
        return _compare_quota(available, required, fix)

    quotas = estimate_deployment(config)["quotas"]
    for label, required in quotas.items():
        if match := _SAGEMAKER_LABEL.fullmatch(label):
            yield f"quota {match[1]}", partial(check_sagemaker_quota, match[1], required)
    yield "quota Lambda concurrency", partial(check_lambda_quota, quotas[_LAMBDA_LABEL])


def _compare_quota(available: int, required: int, fix: str) -> CheckResult:
    detail = f"is {available}, and {required} is required"
    return (
        CheckResult("passed", detail)
        if available >= required
        else CheckResult("failed", detail, fix)
    )


def _format_increase_command(region: str, service: str, quota_code: str, value: int) -> str:
    return (
        f"aws service-quotas request-service-quota-increase --region {region} "
        f"--service-code {service} --quota-code {quota_code} --desired-value {value}"
    )
