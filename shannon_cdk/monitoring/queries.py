"""Saved Logs Insights queries over the api function's request log."""

from aws_cdk import Stack
from aws_cdk import aws_logs as logs
from constructs import Construct

TOP_ACCOUNTS_QUERY = [
    "filter ispresent(Cost)",
    "stats sum(Cost) as balance_tokens, sum(PromptTokens) as prompt_tokens,"
    " sum(CompletionTokens) as completion_tokens, count(*) as replies by account_id",
    "sort balance_tokens desc",
    "limit 20",
]
_QUERIES = {
    "Find a request": ["fields @timestamp, @message", 'filter request_id = "PASTE THE ID HERE"'],
    "Top accounts": TOP_ACCOUNTS_QUERY,
    "Recent failures": [
        "fields @timestamp, request_id, account_id, model, backend, cause, backend_errors.0",
        'filter outcome = "failed" and cause != "model_starting"',
        "sort @timestamp desc",
        "limit 100",
    ],
}


def add_saved_queries(
    scope: Construct, api_logs: logs.ILogGroup, access_logs: logs.ILogGroup | None
) -> None:
    """Create the saved queries. `access_logs` has the request ids of API Gateway's own errors."""
    for title, lines in _QUERIES.items():
        logs.CfnQueryDefinition(
            scope,
            title,
            name=f"{Stack.of(scope).stack_name}/{title}",
            query_string="\n| ".join(lines),
            log_group_names=[group.log_group_name for group in (api_logs, access_logs) if group],
        )
