"""A CDK app that adds the gateway to its own stack. See docs/cdk.md.

Copy this file beside your gateway.toml, and run: npx aws-cdk deploy --app "python cdk_app.py"
"""

from pathlib import Path

from aws_cdk import App, RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam

from shannon_cdk import Gateway

app = App()
stack = Stack(app, "Platform")

# Optional: without `table`, the gateway creates its own.
table = dynamodb.Table(
    stack,
    "Ledger",
    partition_key=dynamodb.Attribute(name="pk", type=dynamodb.AttributeType.STRING),
    sort_key=dynamodb.Attribute(name="sk", type=dynamodb.AttributeType.STRING),
    billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
    deletion_protection=True,
    removal_policy=RemovalPolicy.RETAIN,
)
gateway = Gateway(stack, "Llm", config_path=Path(__file__).with_name("gateway.toml"), table=table)

# The gateway's resources are ordinary constructs.
auditor = iam.Role(stack, "Auditor", assumed_by=iam.AccountRootPrincipal())
gateway.table.grant_read_data(auditor)
gateway.functions["api"].metric_duration(statistic="p99").create_alarm(
    stack, "SlowRequests", threshold=300_000, evaluation_periods=3
)
gateway.api.metric_client_error().create_alarm(
    stack, "ClientErrors", threshold=1000, evaluation_periods=3
)

app.synth()
