"""The synthesized template and the built bundles on MiniStack, under the template's roles."""

import pytest
from botocore.exceptions import ClientError
from httpx import HTTPStatusError

from tests.deploy import scenarios
from tests.deploy.account import Stack
from tests.deploy.emulator_limits import DEPLOYED_TYPES, OMITTED_TYPES
from tests.deploy.releases import synthesize_previous_release

_STORE_TYPES = (
    "AWS::Cognito::UserPool",
    "AWS::DynamoDB::Table",
    "AWS::S3::Bucket",
    "AWS::SecretsManager::Secret",
    "AWS::SQS::Queue",
)


@pytest.fixture(scope="module")
def api_client(stack):
    return stack.create_api_client("--plan", "pro")


def find_properties(template, resource_type, logical_id_prefix):
    return [
        resource["Properties"]
        for id, resource in template["Resources"].items()
        if resource["Type"] == resource_type and id.startswith(logical_id_prefix)
    ]


def remove_action(template, function, action):
    [policy] = find_properties(template, "AWS::IAM::Policy", f"Functions{function}Role")
    statements = policy["PolicyDocument"]["Statement"]
    [statement] = [each for each in statements if action in each["Action"]]
    if statement["Action"] == action:
        statements.remove(statement)
    else:
        statement["Action"].remove(action)
    return template


@pytest.mark.parametrize("scenario", scenarios.SCENARIOS)
def test_new_stack_passes_scenario(stack, api_client, vllm, scenario):
    scenario(stack, api_client, vllm)


def test_wrong_secret_access_key_is_rejected(aws_account):
    client = aws_account.create_client("dynamodb", aws_account.access_key_id, "wrong")
    with pytest.raises(ClientError, match="Signature"):
        client.list_tables()


def test_update_from_the_previous_release_keeps_its_data(aws_account, release, vllm):
    with Stack(aws_account, "shannon-updated") as stack:
        stack.deploy(synthesize_previous_release())
        api_client = stack.create_api_client("--plan", "prepaid", "--credit", 500_000)
        response_id = scenarios.store_response(api_client, vllm)
        balance, [record] = api_client.get_balance(), scenarios.list_usage_records(api_client)
        assert balance["balance"] == 500_000 - record["cost"] < 500_000
        store_ids = list(map(stack.list_physical_ids, _STORE_TYPES))
        assert "waived_cost" not in record

        stack.deploy(release)

        assert list(map(stack.list_physical_ids, _STORE_TYPES)) == store_ids
        assert api_client.get_balance().items() >= balance.items()
        [updated_record] = scenarios.list_usage_records(api_client)
        assert updated_record.items() >= record.items()
        assert updated_record["waived_cost"] == 0  # the alias now runs this release
        scenarios.check_continuation(api_client, vllm, response_id)
        for scenario in scenarios.SCENARIOS:
            scenario(stack, api_client, vllm)
        stack.run_command("audit")


def test_update_that_changes_the_rate_is_rolled_back(stack, release, api_client, vllm):
    assert api_client.post_chat().status_code == 200  # the rate of an unused table may change
    template = release.read_template()
    [check] = find_properties(template, "AWS::CloudFormation::CustomResource", "Preparation")
    check["Rate"] = "0.40"
    # CloudFormation updates this function before the custom resource, so it must be reverted.
    [function] = find_properties(template, "AWS::Lambda::Function", "FunctionsPrepare")
    memory_mb = function["MemorySize"]
    function["MemorySize"] *= 2

    stack.deploy(release, template, expected_status="UPDATE_ROLLBACK_COMPLETE")

    assert "Set it back to" in " ".join(stack.list_failure_reasons())
    name = stack.get_physical_id("AWS::Lambda::Function", "FunctionsPrepare")
    deployed = stack.account.get_client("lambda").get_function_configuration(FunctionName=name)
    assert deployed["MemorySize"] == memory_mb
    scenarios.check_streams(stack, api_client, vllm)
    stack.run_command("audit")


@pytest.mark.parametrize(
    ("action", "scenario"),
    [
        ("dynamodb:UpdateItem", scenarios.check_streams),
        ("s3:GetObject", scenarios.check_stored_response),
        ("lambda:InvokeFunction", scenarios.check_attachment),
    ],
)
def test_scenario_fails_without_one_iam_action(stack, release, api_client, vllm, action, scenario):
    stack.deploy(release, remove_action(release.read_template(), "Api", action))
    try:
        with pytest.raises((AssertionError, HTTPStatusError), match=r"(assert |error ')50\d"):
            scenario(stack, api_client, vllm)
    finally:
        stack.deploy(release)
    scenario(stack, api_client, vllm)


def test_creation_fails_without_one_iam_action(aws_account, release):
    template = remove_action(release.read_template(), "Prepare", "dynamodb:PutItem")
    with (
        Stack(aws_account, "shannon-denied") as stack,
        pytest.raises(AssertionError, match=r"not authorized to perform: dynamodb:PutItem"),
    ):
        stack.deploy(release, template)


def test_undecided_resource_type_fails_the_deployment(stack, release):
    template = release.read_template()
    template["Resources"]["Stream"] = {"Type": "AWS::Kinesis::Stream"}
    with pytest.raises(AssertionError, match="AWS::Kinesis::Stream"):
        stack.deploy(release, template)


def test_resource_type_lists_have_no_unused_entry(release):
    types = {resource["Type"] for resource in release.read_template()["Resources"].values()}
    assert types == DEPLOYED_TYPES | OMITTED_TYPES.keys()
