"""Tags, the KMS key, the permissions boundary, the web ACL, the allow list and the VPC."""

import json
import re

import pytest
from cfnlint.schema import PROVIDER_SCHEMA_MANAGER
from click.testing import CliRunner

from shannon_cli.main import main
from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.clients import AwsClients
from shannon_prepare import custom_resource
from tests.infra.settings import COMPANY_SETTINGS, PRIVATE_API
from tests.infra.template import REGION, format_arn
from tests.support.gateway import write_config

KEY_ARN, TAGS, VPC = (COMPANY_SETTINGS[key] for key in ("kms_key_arn", "tags", "vpc"))
PRIVATE_VPC = PRIVATE_API["deployment"]["vpc"]
KEY_PROPERTY = r"(?i)kms(master)?key|encryption|^SSESpecification$|^KeyConfiguration$"
TYPES_WITHOUT_KEY = {
    "AWS::Lambda::EventSourceMapping",  # its key encrypts only filter criteria, and it has none
    "AWS::SageMaker::EndpointConfig",  # rejects a key for an instance type with local NVMe
}


@pytest.fixture
def private_template(load_template):
    return load_template("private-dev-stage")


@pytest.fixture(params=["existing-resources", "private-dev-stage"])
def company_template(request, load_template):
    return load_template(request.param)


def get_schema(resource):
    return PROVIDER_SCHEMA_MANAGER.get_resource_schema(REGION, resource["Type"]).schema


def find_property_values(template, name_pattern, excluded_types=()):
    """Return the value, or None, of each property in a resource's schema that matches."""
    values = {
        (id, name): resource.get("Properties", {}).get(name)
        for id, resource in template.resources.items()
        if resource["Type"] not in excluded_types
        for name in get_schema(resource)["properties"]
        if re.search(name_pattern, name)
    }
    assert len(values) > 5
    return values


def list_statements(template, role_arn, action):
    """Return (policy id, statement) for each statement of the role that names `action`."""
    return [
        (id, statement)
        for id, policy in template.get_policies().items()
        if role_arn.removesuffix(".Arn") in policy["Roles"]
        for statement in policy["PolicyDocument"]["Statement"]
        if action in statement["Action"]
    ]


def test_every_taggable_resource_has_the_tags(company_template):
    for location, tags in find_property_values(company_template, "Tags$").items():
        actual = {tag["Key"]: tag["Value"] for tag in tags} if isinstance(tags, list) else tags
        assert actual == TAGS, location


def test_every_resource_that_takes_a_key_has_it(company_template):
    values = find_property_values(company_template, KEY_PROPERTY, TYPES_WITHOUT_KEY)
    assert [location for location, value in values.items() if KEY_ARN not in str(value)] == []


def test_every_role_has_the_permissions_boundary(company_template):
    values = find_property_values(company_template, "^PermissionsBoundary$")
    assert set(values.values()) == {COMPANY_SETTINGS["permissions_boundary_arn"]}


def test_every_function_and_model_is_in_the_vpc(company_template):
    group = company_template.get_resource("EC2::SecurityGroup", VpcId=VPC["vpc_id"])
    assert "SecurityGroupIngress" not in group
    for location, value in find_property_values(company_template, "^VpcConfig$").items():
        subnets_key = "Subnets" if "Backends" in location[0] else "SubnetIds"
        assert value == {
            "SecurityGroupIds": [company_template.outputs["SecurityGroupId"]],
            subnets_key: VPC["subnet_ids"],
        }, location


def test_every_function_logs_to_a_group_of_the_stack(company_template):
    groups = company_template.find_resources("Logs::LogGroup")
    for function in company_template.find_resources("Lambda::Function").values():
        group = function["LoggingConfig"]["LogGroup"]
        assert group in groups
        assert group in str(
            list_statements(company_template, function["Role"], "logs:PutLogEvents")
        )


def test_roles_get_network_access_before_it_is_needed_and_code_gets_none(private_template):
    action = "ec2:CreateNetworkInterface"
    for id, function in private_template.find_resources("Lambda::Function").items():
        [(policy, allow), (_, deny)] = list_statements(private_template, function["Role"], action)
        assert policy in private_template.resources[id]["DependsOn"]
        assert (allow["Effect"], deny["Effect"]) == ("Allow", "Deny")
        assert deny["Condition"] == {"Null": {"lambda:SourceFunctionArn": "false"}}
    for kind in "Model", "EndpointConfig":
        [(id, properties)] = private_template.find_resources(f"SageMaker::{kind}").items()
        [(policy, _)] = list_statements(private_template, properties["ExecutionRoleArn"], action)
        assert policy in private_template.resources[id]["DependsOn"]


def test_functions_can_use_the_key_before_a_store_switches_to_it(private_template):
    template = private_template
    for name in "api", "console", "media", "prepare", "settle":
        role = template.get_function(name)["Role"]
        [(policy, statement)] = list_statements(template, role, "kms:Decrypt")
        assert statement["Resource"] == KEY_ARN
        assert "kms:GenerateDataKey" in statement["Action"]
        services = {action.partition(":")[0] for action, _ in template.get_grants(name)}
        assert {
            f"{service}.{REGION}.amazonaws.com"
            for service in services & {"dynamodb", "logs", "s3", "secretsmanager", "sqs"}
        } <= set(statement["Condition"]["StringEquals"]["kms:ViaService"])
        for id, _ in find_property_values(template, KEY_PROPERTY, TYPES_WITHOUT_KEY):
            assert policy in template.resources[id]["DependsOn"]


def test_model_can_decrypt_only_its_weights_without_any_setting(full_template):
    [role] = [
        model["ExecutionRoleArn"]
        for model in full_template.find_resources("SageMaker::Model").values()
        if "ModelDataSource" in model["PrimaryContainer"]
    ]
    [(_, statement)] = list_statements(full_template, role, "kms:Decrypt")
    bucket = "arn:aws:s3:::example-weights"
    assert statement["Condition"] == {
        "StringEquals": {"kms:ViaService": f"s3.{REGION}.amazonaws.com"},
        "StringLike": {"kms:EncryptionContext:aws:s3:arn": [bucket, f"{bucket}/Qwen3.5-4B/*"]},
    }


def test_web_acl_covers_the_stage_and_the_user_pool(private_template):
    [api], [stage], [pool] = map(
        private_template.find_resources,
        ("ApiGateway::RestApi", "ApiGateway::Stage", "Cognito::UserPool"),
    )
    associations = private_template.find_resources("WAFv2::WebACLAssociation").values()
    assert {item["ResourceArn"]: item["WebACLArn"] for item in associations} == dict.fromkeys(
        [f"arn:aws:apigateway:{REGION}::/restapis/{api}/stages/{stage}", f"{pool}.Arn"],
        COMPANY_SETTINGS["web_acl_arn"],
    )


def list_policy_conditions(template):
    statements = template.get_resource("ApiGateway::RestApi")["Policy"]["Statement"]
    assert {(s["Action"], s["Resource"]) for s in statements} == {
        ("execute-api:Invoke", "execute-api:/*")
    }
    return [(statement["Effect"], statement.get("Condition")) for statement in statements]


def test_public_api_denies_other_addresses(existing_resources_template, default_template):
    assert list_policy_conditions(existing_resources_template) == [
        ("Allow", None),
        ("Deny", {"NotIpAddress": {"aws:SourceIp": COMPANY_SETTINGS["allowed_cidrs"]}}),
    ]
    assert "Policy" not in default_template.get_resource("ApiGateway::RestApi")


def test_private_api_denies_other_endpoints_and_addresses(private_template):
    endpoint = PRIVATE_VPC["api_endpoint_id"]
    [(id, api)] = private_template.find_resources("ApiGateway::RestApi").items()
    assert api["EndpointConfiguration"] == {"Types": ["PRIVATE"], "VpcEndpointIds": [endpoint]}
    assert list_policy_conditions(private_template) == [
        ("Allow", None),
        ("Deny", {"StringNotEquals": {"aws:SourceVpce": endpoint}}),
        ("Deny", {"NotIpAddress": {"aws:VpcSourceIp": COMPANY_SETTINGS["allowed_cidrs"]}}),
    ]
    expected_url = f"https://{id}-{endpoint}.execute-api.{REGION}.amazonaws.com/dev"
    assert private_template.outputs["ApiUrl"] == expected_url


def test_enabling_every_setting_replaces_no_store(default_template, private_template):
    store_types = "Table", "Secret", "UserPool", "Bucket", "Queue", "LogGroup", "Topic", "RestApi"
    stores = {
        id: resource
        for id, resource in default_template.resources.items()
        if resource["Type"].rpartition("::")[2] in store_types
    }
    assert len({store["Type"] for store in stores.values()}) == len(store_types)
    for id, before in stores.items():
        schema, after = get_schema(before), private_template.resources[id]
        paths = schema.get("createOnlyProperties", []) + schema.get(
            "conditionalCreateOnlyProperties", []
        )
        # A change to GenerateSecretString keeps the secret, but replaces its value.
        for name in {path.split("/")[2] for path in paths} | {"GenerateSecretString"}:
            assert before.get("Properties", {}).get(name) == after["Properties"].get(name), id


def test_prepare_function_sets_the_key_and_tags_of_model_log_groups(private_template, monkeypatch):
    template, calls = private_template, []
    properties = template.get_resource("CloudFormation::CustomResource")

    def serve_aws(environ, start_response):
        body = environ["wsgi.input"].read()
        if operation := environ.get("HTTP_X_AMZ_TARGET", "").partition(".")[2]:
            calls.append((operation, json.loads(body)))
        elif environ["REQUEST_METHOD"] == "PUT":
            calls.append(json.loads(body)["Status"])
        else:
            stacks = (
                "<Stacks><member><StackStatus>CREATE_IN_PROGRESS</StackStatus></member></Stacks>"
            )
            result = f"<R><DescribeStacksResult>{stacks}</DescribeStacksResult></R>"
            return send_json_response(start_response, 200, result.encode())
        return send_json_response(start_response, 200, b"{}")

    monkeypatch.setattr(custom_resource, "enforce_rate", lambda *_: None)
    with serve_wsgi(serve_aws) as url:
        event = dict.fromkeys(("StackId", "RequestId", "LogicalResourceId"), "id")
        event |= {"RequestType": "Create", "ResponseURL": url, "ResourceProperties": properties}
        aws = AwsClients(dict.fromkeys(("cloudformation", "dynamodb", "logs"), url))
        custom_resource.handle_event(aws, event)
    expected = []
    endpoint = template.get_resource("SageMaker::Endpoint")["EndpointName"]
    for kind in "Endpoints", "InferenceComponents":
        name = f"/aws/sagemaker/{kind}/{endpoint}"
        arn = format_arn("logs", f"log-group:{name}")
        expected += [
            ("AssociateKmsKey", {"logGroupName": name, "kmsKeyId": KEY_ARN}),
            ("TagResource", {"resourceArn": arn, "tags": TAGS}),
        ]
        assert template.is_allowed("prepare", "logs:AssociateKmsKey", arn)
        assert template.is_allowed("prepare", "logs:TagResource", arn)
    assert calls == [*expected, "SUCCESS"]


def run_check(tmp_path, overrides, *options, region=REGION):
    path = write_config(tmp_path / "gateway.toml", overrides)
    return CliRunner().invoke(main, ["check", str(path), *options], env={"AWS_REGION": region})


def test_check_lists_the_endpoints_and_egress_of_the_configuration(tmp_path):
    def get_network(overrides):
        network = json.loads(run_check(tmp_path, overrides, "--json").stdout)["network"]
        return network and (
            {endpoint["service"] for endpoint in network["endpoints"]},
            {item["host"] for item in network["egress"]} - {"any public host"},
        )

    shared = {"dynamodb", "s3", "cloudformation", "lambda", "secretsmanager", "sqs", "logs"}
    shared |= {"sagemaker.runtime", "bedrock-runtime"}
    assert get_network({}) is None
    assert get_network(PRIVATE_API) == (
        shared | {"bedrock-agentcore", "execute-api"},
        {"cognito-idp.REGION.amazonaws.com", "*.auth.REGION.amazoncognito.com"},
    )
    public = {
        "deployment": {"vpc": VPC},
        "payments": {},
        "search": {"provider": "brave", "key_secret": "brave"},
        "console": {"issuer": "https://id.example.com/realm", "client_id": "ours"},
        "backends": {"remote": {"url": "https://a.example/v1", "model": "m", "context_window": 8}},
    }
    hosts = "api.stripe.com api.search.brave.com id.example.com a.example huggingface.co *.hf.co"
    assert get_network(public) == (shared, set(hosts.split()))
    assert re.search(r"execute-api +interface", run_check(tmp_path, PRIVATE_API).stdout)


def test_check_warns_about_stripe_addresses_and_another_region(tmp_path):
    overrides = {"deployment": COMPANY_SETTINGS, "payments": {}}
    output = run_check(tmp_path, overrides, region="eu-west-1").stdout
    assert "must include the addresses of Stripe's webhooks" in output
    assert "deployment.kms_key_arn is in us-east-1, so a deployment to eu-west-1" in output


@pytest.mark.parametrize(
    ("deployment", "message"),
    [
        ({"vpc": PRIVATE_VPC}, "Stripe's webhook cannot reach a private API"),
        (
            {"vpc": PRIVATE_VPC, "domain": "llm.example.com", "hosted_zone_id": "Z1"},
            "cannot map to a private API",
        ),
        ({"vpc": VPC | {"subnet_ids": ["subnet-0a1b2c3d"]}}, "two availability zones"),
        ({"vpc": {"api_endpoint_id": "vpce-0a1b2c3d"}}, "deployment.vpc.vpc_id"),
        ({"allowed_cidrs": ["10.0.0.0/16", "2001:db8::/32"]}, "expected a public IPv4 range"),
        ({"allowed_cidrs": ["203.0.113.7/24"]}, "no host bits"),
        ({"allowed_cidrs": []}, "deployment.allowed_cidrs"),
        ({"kms_key_arn": KEY_ARN.replace(":key/", ":alias/")}, "not of an alias"),
        (
            COMPANY_SETTINGS | {"kms_key_arn": KEY_ARN.replace(REGION, "eu-west-1")},
            "kms_key_arn in eu-west-1, web_acl_arn in us-east-1",
        ),
        (
            {"web_acl_arn": COMPANY_SETTINGS["web_acl_arn"].replace("regional", "global")},
            "a regional web ACL",
        ),
        ({"permissions_boundary_arn": "boundary"}, "the ARN of a managed IAM policy"),
        ({"tags": {"aws:team": "a"}}, "without the prefix aws:"),
        ({"tags": {"team": "R&D"}}, "expected a tag value"),
    ],
)
def test_check_rejects_settings_that_cannot_work(tmp_path, deployment, message):
    result = run_check(tmp_path, {"deployment": deployment, "payments": {}})
    assert result.exit_code == 1
    assert message in result.output
