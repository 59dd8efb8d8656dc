"""Assertions on the synthesized CloudFormation templates."""

import json
import re
import subprocess
import sys
from pathlib import Path

from shannon_gateway.attachments import limits as media_limits
from shannon_gateway.config import load_config
from tests.contracts.snapshot import assert_matches_snapshot
from tests.infra.template import format_arn
from tests.support import ROOT

URL = "https://{}.execute-api.us-east-1.amazonaws.com/prod"


def test_cfn_lint_reports_no_findings(load_template):
    # W3005: the CDK lists in DependsOn a role that the resource already references.
    options = ["--ignore-checks", "W3005", "--regions", "us-east-1", "--"]
    command = [Path(sys.executable).with_name("cfn-lint"), *options]
    names = "default", "full", "existing-resources", "private-dev-stage"
    paths = [load_template(name).path for name in names]
    lint = subprocess.run([*command, *paths], capture_output=True, text=True)
    assert (lint.returncode, lint.stdout) == (0, "")


def test_cdk_nag_findings_equal_the_acknowledged_ones(load_template):
    """Without acknowledgments, cdk-nag reports exactly the acknowledged findings: none is stale."""
    directory = load_template("unacknowledged").path.parent
    reports = json.loads((directory / "validation-report.json").read_bytes())["pluginReports"]
    found = {finding["ruleName"] for report in reports for finding in report["violations"]}
    reasons = json.loads((directory / "accepted.json").read_bytes())
    assert found == set(reasons)
    assert all(len(reason.split()) > 5 for reason in reasons.values())


def test_stateful_resources_keep_their_logical_ids_and_are_retained(
    default_template, full_template
):
    """If a logical id changed, CloudFormation would create a new, empty resource."""
    for template in (default_template, full_template):
        for id in ("StorageTableB43FDCE7", "StorageKeySecretC6A533CD", "SignInUsers1801E146"):
            resource = template.resources[id]
            assert resource["DeletionPolicy"] == resource["UpdateReplacePolicy"] == "Retain"
    table = default_template.get_resource("DynamoDB::Table")
    assert table["DeletionProtectionEnabled"]
    assert table["PointInTimeRecoverySpecification"] == {"PointInTimeRecoveryEnabled": True}
    assert [key["AttributeName"] for key in table["KeySchema"]] == ["pk", "sk"]
    secret = default_template.get_resource("SecretsManager::Secret")["GenerateSecretString"]
    assert secret == {"ExcludePunctuation": True, "PasswordLength": 64}


def test_a_model_that_fails_to_start_leaves_nothing_retained(default_template):
    [component] = default_template.find_resources("SageMaker::InferenceComponent")
    retained = [
        r for r in default_template.resources.values() if r.get("DeletionPolicy") == "Retain"
    ]
    assert len(retained) == 3
    assert all(component in resource["DependsOn"] for resource in retained)


def test_the_regions_logging_role_is_replaced_only_on_request(default_template, full_template):
    assert not default_template.find_resources("ApiGateway::Account")
    assert full_template.find_resources("ApiGateway::Account")
    assert full_template.get_resource("ApiGateway::Stage")["AccessLogSetting"]


def test_every_route_streams_to_its_function(default_template):
    assert default_template.get_resource("ApiGateway::RestApi")["EndpointConfiguration"] == {
        "Types": ["REGIONAL"]
    }
    resources = default_template.find_resources("ApiGateway::Resource")

    def get_route_path(id):
        return (
            f"{get_route_path(resources[id]['ParentId'])}/{resources[id]['PathPart']}"
            if id in resources
            else ""
        )

    routes = {
        get_route_path(method["ResourceId"]): method["Integration"]
        for method in default_template.find_resources("ApiGateway::Method").values()
    }
    [redirect] = routes.pop("")["IntegrationResponses"]
    location = redirect["ResponseParameters"]["method.response.header.Location"]
    assert location == f"'{default_template.outputs['ApiUrl']}/console/'"
    expected = {"/{proxy+}": "api", "/console": "console", "/console/{proxy+}": "console"}
    assert set(routes) == set(expected)
    for route, name in expected.items():
        integration = routes[route]
        *_, alias, action = integration["Uri"].split("/")
        assert action == "response-streaming-invocations"
        assert default_template.find_resources("Lambda::Alias")[alias][
            "FunctionName"
        ] == default_template.get_function_id(name)
        assert integration["ResponseTransferMode"] == "STREAM"
        assert (
            integration["TimeoutInMillis"] > default_template.get_function(name)["Timeout"] * 1000
        )


def test_api_gateway_errors_use_the_gateway_error_format(default_template):
    responses = {
        item["ResponseType"]: item
        for item in default_template.find_resources("ApiGateway::GatewayResponse").values()
    }
    assert {"DEFAULT_4XX", "DEFAULT_5XX", "INTEGRATION_TIMEOUT"} < set(responses)
    assert responses["MISSING_AUTHENTICATION_TOKEN"]["StatusCode"] == "404"
    assert "gatewayresponse.header.retry-after" in responses["THROTTLED"]["ResponseParameters"]
    for response in responses.values():
        body = json.loads(response["ResponseTemplates"]["application/json"])
        assert set(body["error"]) == {"type", "message"}
        headers = response["ResponseParameters"]
        assert headers["gatewayresponse.header.x-request-id"] == "context.requestId"
        assert headers["gatewayresponse.header.access-control-allow-origin"] == "'*'"


def test_function_timeouts_and_memory_match_the_limits_in_code(default_template):
    api, media = default_template.get_function("api"), default_template.get_function("media")
    assert (api["Runtime"], api["Architectures"], api["MemorySize"]) == (
        "python3.13",
        ["arm64"],
        256,
    )
    assert api["Timeout"] == load_config(ROOT / "gateway.toml").limits.function_timeout_seconds
    assert media["MemorySize"] == media_limits.MEMORY_MB
    assert media["Timeout"] == media_limits.TIMEOUT_SECONDS


def test_the_media_function_can_only_write_its_own_log(full_template):
    log_group = format_arn(
        "logs", f"log-group:{full_template.get_function('media')['LoggingConfig']['LogGroup']}"
    )
    assert full_template.get_grants("media") == {
        ("logs:CreateLogStream", log_group),
        ("logs:PutLogEvents", log_group),
    }
    assert list(full_template.get_environment("media")) == [
        "SHANNON_SERVICE"
    ]  # the name in its log lines


def test_exchange_rate_is_checked_before_functions_are_updated(
    default_template, existing_resources_template
):
    for template, is_existing in (
        (default_template, "false"),
        (existing_resources_template, "true"),
    ):
        [(id, check)] = template.find_resources("CloudFormation::CustomResource").items()
        assert (float(check["Rate"]), check["IsExisting"]) == (0.2, is_existing)
        assert check["Table"] == template.outputs["TableName"]
        for name in ("api", "console"):
            assert id in template.resources[template.get_function_id(name)]["DependsOn"]


def test_every_log_group_has_a_retention(full_template):
    # The models' log groups are not stack resources, so they survive a rollback.
    retained_groups = [
        r["Properties"]
        for r in full_template.resources.values()
        if r["Type"] == "Custom::LogRetention"
    ]
    groups = [*full_template.find_resources("Logs::LogGroup").values(), *retained_groups]
    assert {group["RetentionInDays"] for group in groups} == {30}
    names = {group["LogGroupName"] for group in retained_groups if "RemovalPolicy" not in group}
    for endpoint, component in json.loads(
        full_template.get_environment("api")["SHANNON_ENDPOINTS"]
    ).values():
        assert f"/aws/sagemaker/Endpoints/{endpoint}" in names
        assert f"/aws/sagemaker/InferenceComponents/{component}" in names


def test_console_uses_an_invitation_only_user_pool(default_template):
    [api_id], [pool_id] = (
        default_template.find_resources("ApiGateway::RestApi"),
        default_template.find_resources("Cognito::UserPool"),
    )
    environment, client = (
        default_template.get_environment("console"),
        default_template.get_resource("Cognito::UserPoolClient"),
    )
    assert (
        environment["SHANNON_PUBLIC_URL"]
        == default_template.outputs["ApiUrl"]
        == URL.format(api_id)
    )
    assert environment["SHANNON_OIDC_ISSUER"] == f"{pool_id}.ProviderURL"
    assert client["CallbackURLs"] == [URL.format(api_id) + "/console/callback"]
    assert client["LogoutURLs"] == [URL.format(api_id) + "/console/"]
    assert client["AllowedOAuthFlows"] == ["code"]
    assert not client.get("GenerateSecret")
    invitations = default_template.get_resource("Cognito::UserPool")["AdminCreateUserConfig"]
    assert invitations["AllowAdminCreateUserOnly"]
    for substring in (URL.format(api_id) + "/console/", "{username}", "{####}"):
        assert substring in invitations["InviteMessageTemplate"]["EmailMessage"]
    assert default_template.outputs["UserPoolId"] == pool_id
    assert {"TableName", "KeySecretArn", "CatalogUrl"} < set(default_template.outputs)
    assert default_template.outputs["CatalogUrl"].startswith("s3://")


def test_invitation_subject_contains_the_brand_name(full_template):
    name = load_config(ROOT / "examples/full.toml").brand.name
    invitation = full_template.get_resource("Cognito::UserPool")["AdminCreateUserConfig"][
        "InviteMessageTemplate"
    ]
    assert invitation["EmailSubject"] == f"Your invitation to {name}"


def test_a_domain_in_route_53_gets_its_certificate_and_record(full_template):
    assert full_template.outputs["ApiUrl"] == "https://llm.example.com"
    assert (
        full_template.get_resource("CertificateManager::Certificate")["ValidationMethod"] == "DNS"
    )
    assert (
        full_template.get_resource("Route53::RecordSet")["AliasTarget"]["DNSName"]
        == full_template.outputs["DomainTarget"]
    )
    assert "BasePath" not in full_template.get_resource("ApiGateway::BasePathMapping")


def test_stack_uses_existing_resources_instead_of_creating_them(existing_resources_template):
    for kind in (
        "DynamoDB::Table",
        "SecretsManager::Secret",
        "Cognito::UserPool",
        "CertificateManager::Certificate",
    ):
        assert not existing_resources_template.find_resources(kind)
    assert len(existing_resources_template.find_resources("SageMaker::Endpoint")) == 1
    environment = existing_resources_template.get_environment("console")
    assert json.loads(environment["SHANNON_ENDPOINTS"])["theirs"] == ["Their-Endpoint", "part"]
    assert environment["SHANNON_OIDC_CLIENT_SECRET"] == "oidc"
    read_secret, invoke = "secretsmanager:GetSecretValue", "sagemaker:InvokeEndpoint"
    assert existing_resources_template.is_allowed(
        "console", read_secret, format_arn("secretsmanager", "secret:oidc-a1B2c3")
    )
    assert existing_resources_template.is_allowed(
        "console", read_secret, environment["SHANNON_KEY_SECRET"]
    )
    assert not existing_resources_template.is_allowed(
        "api", read_secret, environment["SHANNON_KEY_SECRET"]
    )
    assert existing_resources_template.is_allowed(
        "api", "dynamodb:GetItem", format_arn("dynamodb", "table/restored")
    )
    assert existing_resources_template.is_allowed(
        "api", invoke, format_arn("sagemaker", "endpoint/their-endpoint")
    )
    assert existing_resources_template.is_allowed(
        "api", invoke, format_arn("sagemaker", "inference-component/part")
    )


def test_logical_ids_outputs_and_alarm_names_match_snapshots(default_template, full_template):
    """CloudFormation replaces a resource whose logical id changes."""
    for name, template in {"default": default_template, "full": full_template}.items():
        # The CDK appends a content hash to these ids, so that a change does replace the resource.
        resources = sorted(
            f"{re.sub(r'(?<=[0-9A-F]{8})[0-9a-f]{32}$', '<hash>', logical_id)} {resource['Type']}"
            for logical_id, resource in template.resources.items()
        )
        alarms = {
            logical_id: alarm.get("AlarmName")
            for logical_id, alarm in template.find_resources("CloudWatch::Alarm").items()
        }
        contract = {"resources": resources, "outputs": sorted(template.outputs), "alarms": alarms}
        assert_matches_snapshot(f"cloudformation_{name}", contract)


def test_custom_resource_times_out_soon_after_its_function(default_template):
    resource = default_template.get_resource("CloudFormation::CustomResource")
    function_timeout = default_template.get_function("prepare")["Timeout"]
    assert function_timeout < int(resource["ServiceTimeout"]) <= function_timeout + 60
