"""A regional or private streaming REST API, with errors in our format and an optional domain."""

import json

from aws_cdk import Aws, CfnOutput, Duration, RemovalPolicy, Stack
from aws_cdk import aws_apigateway as apigateway
from aws_cdk import aws_certificatemanager as acm
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_route53 as route53
from constructs import Construct

from shannon_cdk.common import acknowledge_finding, create_log_group
from shannon_gateway.config import Deployment

# API Gateway response type: (HTTP status or None for the default, error type, message).
_ERRORS = {
    "DEFAULT_4XX": (None, "invalid_request_error", "API Gateway refused the request."),
    "DEFAULT_5XX": (None, "server_error", "The gateway failed or is at capacity. Please retry."),
    "INTEGRATION_TIMEOUT": (504, "api_error", "The gateway took too long. Please retry."),
    "MISSING_AUTHENTICATION_TOKEN": (404, "not_found_error", "No such path. The API is at /v1."),
    "REQUEST_TOO_LARGE": (413, "invalid_request_error", "The body may be at most 6 MiB."),
    "RESOURCE_NOT_FOUND": (404, "not_found_error", "No such path. The API is at /v1."),
    "THROTTLED": (429, "rate_limit_error", "Too many requests. Retry in 1s."),
}
_ERROR_HEADERS = {
    "access-control-allow-origin": "'*'",
    "access-control-expose-headers": "'*'",
    "x-request-id": "context.requestId",
    "request-id": "context.requestId",
}
# Excludes headers, query strings and bodies, which may contain keys, sign-in codes and prompts.
_ACCESS_LOG_FORMAT = {
    "request_id": "$context.requestId",
    "function_request_id": "$context.integration.requestId",
    "method": "$context.httpMethod",
    "route": "$context.resourcePath",
    "http_status": "$context.status",
    "error": "$context.error.responseType",
    "first_byte_ms": "$context.integration.timeToFirstContent",
    "duration_ms": "$context.responseLatency",
}
_ACKNOWLEDGED_FINDINGS = {
    "APIG2": "The function validates each body, and names the field that is wrong.",
    "APIG3": "A web ACL has a monthly fee, and its managed rules block prompts that contain code.",
    "APIG4": "The functions check keys and sessions against the ledger.",
    "APIG6": "The functions log requests. Execution logs with data tracing would contain prompts.",
    "COG4": "Clients have API keys, and the console signs users in itself.",
}
_LOG_POLICY = (
    "arn:<AWS::Partition>:iam::aws:policy/service-role/AmazonAPIGatewayPushToCloudWatchLogs"
)


class RestApi(Construct):
    def __init__(self, scope: Construct, stage: str, deployment: Deployment) -> None:
        super().__init__(scope, "RestApi")
        self.access_logs = (
            create_log_group(self, "AccessLogs", deployment.log_days)
            if deployment.access_logs
            else None
        )
        self.api = self._create_api(stage, deployment)
        self.api.node.try_remove_child("Endpoint")  # an output that ApiUrl replaces
        self._add_gateway_responses()
        # `api.url` depends on the stage, which depends on the console, which needs this URL.
        # The host name with the endpoint's id resolves even if the endpoint has no private DNS.
        suffix = f"-{deployment.api_endpoint_id}" if deployment.api_endpoint_id else ""
        host = f"{self.api.rest_api_id}{suffix}.execute-api.{Aws.REGION}.{Aws.URL_SUFFIX}"
        self.url = f"https://{deployment.domain or f'{host}/{stage}'}"
        if deployment.domain:
            self._add_domain(deployment.domain, deployment)
        for rule, reason in _ACKNOWLEDGED_FINDINGS.items():
            acknowledge_finding(self, rule, reason)
        if self.access_logs:
            acknowledge_finding(
                self, f"IAM4[Policy::{_LOG_POLICY}]", "API Gateway needs these rights to log."
            )
        else:
            acknowledge_finding(
                self, "APIG1", "An access log replaces the logging role of the region's APIs."
            )

    def add_routes(self, api: lambda_.IFunction, console: lambda_.IFunction) -> None:
        root = self.api.root
        root.add_resource("{proxy+}").add_method("ANY", _make_streaming_integration(api))
        console_resource = root.add_resource("console")
        for resource in (console_resource, console_resource.add_resource("{proxy+}")):
            resource.add_method("ANY", _make_streaming_integration(console))
        self._redirect_root(f"{self.url}/console/")

    def _create_api(self, stage: str, deployment: Deployment) -> apigateway.RestApi:
        logs = self.access_logs
        log_format = apigateway.AccessLogFormat.custom(json.dumps(_ACCESS_LOG_FORMAT))
        return apigateway.RestApi(
            self,
            "Api",
            rest_api_name=Stack.of(self).stack_name,
            endpoint_configuration=self._make_endpoint_configuration(deployment.api_endpoint_id),
            policy=_make_resource_policy(deployment),
            deploy_options=apigateway.StageOptions(
                stage_name=stage,
                access_log_destination=apigateway.LogGroupLogDestination(logs) if logs else None,
                access_log_format=log_format if logs else None,
            ),
            # All APIs in a region share one logging role, so other stages may be using this one.
            cloud_watch_role=bool(logs),
            cloud_watch_role_removal_policy=RemovalPolicy.RETAIN if logs else None,
        )

    def _make_endpoint_configuration(
        self, endpoint_id: str | None
    ) -> apigateway.EndpointConfiguration:
        if not endpoint_id:
            return apigateway.EndpointConfiguration(types=[apigateway.EndpointType.REGIONAL])
        endpoint = ec2.InterfaceVpcEndpoint.from_interface_vpc_endpoint_attributes(
            self, "VpcEndpoint", vpc_endpoint_id=endpoint_id, port=443
        )
        return apigateway.EndpointConfiguration(
            types=[apigateway.EndpointType.PRIVATE], vpc_endpoints=[endpoint]
        )

    def _add_gateway_responses(self) -> None:
        """Give API Gateway's own errors our error format.

        A template cannot depend on the path, so all have the top-level `type` that Messages
        requires.
        """
        for name, (status, kind, message) in _ERRORS.items():
            body = {"type": "error", "error": {"type": kind, "message": message}}
            self.api.add_gateway_response(
                name,
                type=apigateway.ResponseType.of(name),
                status_code=str(status) if status else None,
                response_headers=_ERROR_HEADERS | ({"retry-after": "'1'"} if status == 429 else {}),
                templates={"application/json": json.dumps(body)},
            )

    def _redirect_root(self, location: str) -> None:
        header = "method.response.header.Location"
        redirect_response = apigateway.IntegrationResponse(
            status_code="302", response_parameters={header: f"'{location}'"}
        )
        self.api.root.add_method(
            "GET",
            apigateway.MockIntegration(
                request_templates={"application/json": '{"statusCode": 302}'},
                integration_responses=[redirect_response],
            ),
            method_responses=[
                apigateway.MethodResponse(status_code="302", response_parameters={header: True})
            ],
        )

    def _add_domain(self, host: str, deployment: Deployment) -> None:
        domain = apigateway.DomainName(
            self,
            "Domain",
            domain_name=host,
            certificate=self._resolve_certificate(host, deployment),
            security_policy=apigateway.SecurityPolicy.TLS_1_2,
            mapping=self.api,
        )
        target = domain.domain_name_alias_domain_name
        CfnOutput(self, "DomainTarget", key="DomainTarget", value=target)
        if deployment.hosted_zone_id:
            route53.CfnRecordSet(
                self,
                "Record",
                hosted_zone_id=deployment.hosted_zone_id,
                name=host,
                type="A",
                alias_target=route53.CfnRecordSet.AliasTargetProperty(
                    dns_name=target, hosted_zone_id=domain.domain_name_alias_hosted_zone_id
                ),
            )

    def _resolve_certificate(self, host: str, deployment: Deployment) -> acm.ICertificate:
        if arn := deployment.certificate_arn:
            return acm.Certificate.from_certificate_arn(self, "Certificate", arn)
        zone = route53.HostedZone.from_hosted_zone_id(self, "Zone", str(deployment.hosted_zone_id))
        validation = acm.CertificateValidation.from_dns(zone)
        return acm.Certificate(self, "Certificate", domain_name=host, validation=validation)


def _make_resource_policy(deployment: Deployment) -> iam.PolicyDocument | None:
    """Return a policy that denies other VPC endpoints and addresses, or None if all are allowed."""
    deny_conditions: list[dict[str, object]] = []
    if deployment.api_endpoint_id:
        deny_conditions.append({"StringNotEquals": {"aws:SourceVpce": deployment.api_endpoint_id}})
    if deployment.allowed_cidrs:
        key = "aws:VpcSourceIp" if deployment.api_endpoint_id else "aws:SourceIp"
        deny_conditions.append({"NotIpAddress": {key: list(deployment.allowed_cidrs)}})
    if not deny_conditions:
        return None
    statements = [
        iam.PolicyStatement(
            effect=iam.Effect.DENY if conditions else iam.Effect.ALLOW,
            principals=[iam.AnyPrincipal()],
            actions=["execute-api:Invoke"],
            resources=["execute-api:/*"],
            conditions=conditions,
        )
        for conditions in (None, *deny_conditions)
    ]
    return iam.PolicyDocument(statements=statements)


def _make_streaming_integration(function: lambda_.IFunction) -> apigateway.LambdaIntegration:
    return apigateway.LambdaIntegration(
        function,
        response_transfer_mode=apigateway.ResponseTransferMode.STREAM,
        timeout=Duration.minutes(15),  # the default is 29 seconds; the function times out first
        allow_test_invoke=False,
    )
