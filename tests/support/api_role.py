"""Records each AWS call of the in-process api function that its IAM role would deny.

tests/infra asserts that ALLOWED_ACTIONS equals the actions that the synthesized role grants.
"""

from copy import copy

from shannon_gateway.api.app import create_app

ALLOWED_ACTIONS = {
    *(f"dynamodb:{verb}" for verb in ("GetItem", "PutItem", "Query", "UpdateItem")),
    "dynamodb:BatchGetItem",
    *(f"s3:{verb}" for verb in ("DeleteObject", "GetObject", "ListBucket", "PutObject")),
    "lambda:InvokeFunction",
    "sagemaker:InvokeEndpoint",
    "secretsmanager:GetSecretValue",
    "sqs:SendMessage",
}
_ACTIONS_BY_OPERATION = {"Invoke": "InvokeFunction"}
# Granted only if AgentCore is the search provider.
SEARCH_ACTION = "bedrock-agentcore:InvokeWebSearch"
denied_actions = []


def create_iam_checked_app(config, settings, aws):
    checked_aws = copy(aws)
    checked_aws.get_client = lambda service: _IamCheckedClient(aws.get_client(service))
    checked_aws.dynamodb = _IamCheckedClient(aws.dynamodb, aws.get_client("dynamodb").meta)
    return create_app(config, settings, checked_aws)


class _IamCheckedClient:
    def __init__(self, client, meta=None):
        self._client = client
        self._meta = meta or client.meta

    def __getattr__(self, name):
        meta = self._meta
        if operation := meta.method_to_api_mapping.get(name):
            action_name = _ACTIONS_BY_OPERATION.get(operation, operation)
            action = f"{meta.service_model.signing_name}:{action_name}"
            if action not in {*ALLOWED_ACTIONS, SEARCH_ACTION}:
                denied_actions.append(action)
        return getattr(self._client, name)
