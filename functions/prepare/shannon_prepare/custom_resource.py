"""Prepares the table during a deployment, before any function gets the new configuration.

CloudFormation invokes this as a custom resource, and rolls the deployment back if it fails.
"""

import json
from decimal import Decimal

from shannon_gateway.clients import USAGE_INDEX, AwsClients, Table
from shannon_gateway.conversation import JsonObject
from shannon_gateway.observability import log_failure, log_uncaught_errors
from shannon_gateway.reports import enforce_rate, store_rate
from shannon_prepare.response import send_response


@log_uncaught_errors
def handle_invocation(event: JsonObject, _context: object) -> None:
    handle_event(AwsClients(boto3_only=True), event)


def handle_event(aws: AwsClients, event: JsonObject) -> None:
    """Process a custom resource `event`, and send SUCCESS or FAILED to its `ResponseURL`.

    Respond after any exception too: CloudFormation would otherwise wait until its timeout.
    """
    reason = None
    try:
        if event["RequestType"] != "Delete":
            _prepare_table(aws, event["StackId"], event["ResourceProperties"])
    except Exception as error:
        log_failure(error, "deployment check failed", metric="FailedDeploymentChecks")
        reason = f"{error} {error.__cause__ or ''}".strip()
    send_response(event, reason)


def _prepare_table(aws: AwsClients, stack_id: str, properties: JsonObject) -> None:
    [stack] = aws.get_client("cloudformation").describe_stacks(StackName=stack_id)["Stacks"]
    table_name, rate = properties["Table"], Decimal(properties["Rate"])
    table = Table(aws, table_name)
    if "ROLLBACK" in stack["StackStatus"]:  # restore the previous rate; a rollback must not fail
        store_rate(table, rate)
        return
    enforce_rate(table, rate, lambda: _fetch_deployed_config(aws, stack, table_name))
    if properties["IsExisting"] == "true":
        _add_usage_index(aws, table_name)
    if "LogGroups" in properties:
        _configure_log_groups(aws, json.loads(properties["LogGroups"]))


def _configure_log_groups(aws: AwsClients, settings: JsonObject) -> None:
    """Set the KMS key and the tags of the models' log groups, which are not stack resources."""
    client = aws.get_client("logs")
    for arn in settings["Arns"]:
        if key_arn := settings["KmsKeyArn"]:
            client.associate_kms_key(logGroupName=arn.rpartition(":")[2], kmsKeyId=key_arn)
        if tags := settings["Tags"]:
            client.tag_resource(resourceArn=arn, tags=tags)


def _fetch_deployed_config(aws: AwsClients, stack: JsonObject, table: str) -> bytes | None:
    """Return the previous deployment's gateway.toml, or None if it did not use `table`.

    Until a deployment completes, the outputs of `stack` are those of the previous one.
    """
    outputs = {output["OutputKey"]: output["OutputValue"] for output in stack.get("Outputs", [])}
    if outputs.get("TableName") != table:
        return None
    bucket, _, key = outputs["CatalogUrl"].removeprefix("s3://").partition("/")
    return bytes(aws.get_client("s3").get_object(Bucket=bucket, Key=key)["Body"].read())


def _add_usage_index(aws: AwsClients, table: str) -> None:
    """Create the usage index on `table` if missing. CloudFormation does so only for its own."""
    client = aws.get_client("dynamodb")
    indexes = client.describe_table(TableName=table)["Table"].get("GlobalSecondaryIndexes", [])
    if any(index["IndexName"] == USAGE_INDEX.name for index in indexes):
        return
    keys = {USAGE_INDEX.partition_key: "HASH", "sk": "RANGE"}
    index = {
        "IndexName": USAGE_INDEX.name,
        "KeySchema": [
            {"AttributeName": name, "KeyType": key_type} for name, key_type in keys.items()
        ],
        "Projection": {"ProjectionType": "ALL"},
    }
    client.update_table(
        TableName=table,
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in keys],
        GlobalSecondaryIndexUpdates=[{"Create": index}],
    )
