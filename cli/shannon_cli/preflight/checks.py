"""Lists and implements the checks of an AWS account. Every AWS call here is read-only."""

import shlex
from collections.abc import Iterator
from functools import cached_property, partial

import boto3  # type: ignore[import-untyped]
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from shannon_cli.preflight.model_call import check_model_call
from shannon_cli.preflight.quotas import iter_quota_checks
from shannon_cli.preflight.result import Check, CheckResult
from shannon_gateway.clients import AwsClients, Client, get_error_code
from shannon_gateway.config import GatewayConfig, SecretNames
from shannon_gateway.config.vllm_image import AWS_REPOSITORY, ECR_URI_PATTERN, IMAGE_ACCOUNTS
from shannon_gateway.config.vllm_server import VllmServer, list_vllm_servers

_BOOTSTRAP_PARAMETER = "/cdk-bootstrap/hnb659fds/version"
_MIN_BOOTSTRAP_VERSION = 6  # required by the CDK's default synthesizer
_REGIONS_WITHOUT_SCALE_TO_ZERO = ("eu-west-3",)  # reported by users; no API lists them
# Listing SageMaker's quotas takes tens of calls, which Service Quotas throttles.
_CLIENT_CONFIG = Config(connect_timeout=10, retries={"mode": "standard", "total_max_attempts": 6})


class AccountChecks:
    def __init__(self, config: GatewayConfig, stack: str, region: str) -> None:
        self._config = config
        self._stack = stack
        self._region = region
        self._account_id = ""

    def check_credentials(self) -> CheckResult:
        """Identify the account. This must pass before `iter_checks` is used."""
        try:
            identity = self._create_client("sts").get_caller_identity()
        except (BotoCoreError, ClientError) as error:
            return CheckResult("failed", str(error), "aws configure  # or: aws sso login")
        self._account_id = identity["Account"]
        return CheckResult("passed", f"{identity['Arn']} in {self._region}")

    def iter_checks(self) -> Iterator[Check]:
        config, servers = self._config, list_vllm_servers(self._config)
        yield "bootstrap", self._check_bootstrap
        yield from iter_quota_checks(config, self._create_client)
        for image in dict.fromkeys(server.backend.image for server in servers):
            yield f"image {image}", partial(self._check_image, image)
        for server in servers:
            if server.has_s3_weights:
                yield f"weights {server.name}", partial(self._check_s3_weights, server)
        yield from self._iter_regional_failures(servers)
        for name, fix in self._list_secrets().items():
            yield f"secret {name}", partial(self._check_secret, name, fix)
        aws = AwsClients(boto3_only=True)
        for name, backend in config.backends.items():
            if backend.bedrock or backend.url:
                yield f"backend {name}", partial(check_model_call, name, backend, aws, self._region)
            elif backend.endpoint:  # not invoked, since a call could start an instance
                yield f"backend {name}", partial(self._check_endpoint, name, backend.endpoint)

    @cached_property
    def _session(self) -> boto3.Session:
        return boto3.Session()

    def _create_client(self, service: str, region: str | None = None) -> Client:
        return self._session.client(
            service, region_name=region or self._region, config=_CLIENT_CONFIG
        )

    def _check_bootstrap(self) -> CheckResult:
        fix = f"npx aws-cdk bootstrap aws://{self._account_id}/{self._region}"
        ssm = self._create_client("ssm")
        try:
            version = ssm.get_parameter(Name=_BOOTSTRAP_PARAMETER)["Parameter"]["Value"]
        except ssm.exceptions.ParameterNotFound:
            return CheckResult("failed", f"{self._region} is not bootstrapped", fix)
        if version.isdecimal() and int(version) >= _MIN_BOOTSTRAP_VERSION:
            return CheckResult("passed", f"version {version}")
        return CheckResult(
            "failed", f"expected version {_MIN_BOOTSTRAP_VERSION}; got {version}", fix
        )

    def _check_image(self, image: str) -> CheckResult:
        if match := ECR_URI_PATTERN.fullmatch(image):
            account, region, repository, reference = match.groups()
        elif self._region in IMAGE_ACCOUNTS:
            account, region = IMAGE_ACCOUNTS[self._region], self._region
            repository, reference = AWS_REPOSITORY, f":{image}"
        else:
            detail = f"the account that hosts AWS's image in {self._region} is unknown"
            return CheckResult("failed", detail, "set the backend's image to a full ECR URI")
        ecr = self._create_client("ecr", region)
        image_id = {"imageDigest" if reference[0] == "@" else "imageTag": reference[1:]}
        location = f"{account}/{repository} in {region}"
        try:
            response = ecr.batch_get_image(
                registryId=account, repositoryName=repository, imageIds=[image_id]
            )
        except ecr.exceptions.RepositoryNotFoundException:
            detail = f"there is no repository {location}"
            return CheckResult("failed", detail, "set the backend's image to a full ECR URI")
        if response["images"]:
            return CheckResult("passed", f"is in {location}")
        codes = [failure["failureCode"] for failure in response["failures"]]
        if codes != ["ImageNotFound"]:
            return CheckResult("unknown", f"BatchGetImage returned {', '.join(codes)}")
        fix = (
            f"set the backend's image to a tag listed by: aws ecr list-images --region {region} "
            f"--registry-id {account} --repository-name {repository}"
        )
        return CheckResult("failed", f"is not in {location}", fix)

    def _check_s3_weights(self, server: VllmServer) -> CheckResult:
        url = str(server.backend.weights).rstrip("/") + "/"
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        s3, fix = self._create_client("s3"), f"aws s3 sync MODEL_DIRECTORY {url}"
        try:
            response = s3.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1)
        except s3.exceptions.NoSuchBucket:
            fix = f"aws s3 mb s3://{bucket} --region {self._region} && {fix}"
            return CheckResult("failed", f"the bucket {bucket} does not exist", fix)
        region = response["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        if region not in (None, self._region):
            fix = f"aws s3 sync {url} s3://BUCKET_IN_{self._region}/{prefix}"
            return CheckResult("failed", f"expected a bucket in {self._region}; got {region}", fix)
        if not response["KeyCount"]:
            return CheckResult("failed", f"{url} is empty", fix)
        return CheckResult("passed", f"{url} has objects")

    def _iter_regional_failures(self, servers: list[VllmServer]) -> Iterator[Check]:
        """Yield the features that the region is known to lack. No API confirms their presence."""
        if error := self._config.search.find_region_error(self._region):
            detail, _, fix = error.partition(". ")
            yield "web search", partial(CheckResult, "failed", detail, fix)
        for server in servers:
            if self._region in _REGIONS_WITHOUT_SCALE_TO_ZERO and not server.backend.min_instances:
                detail = f"{self._region} is reported to reject it"
                fix = f"set backends.{server.name}.min_instances = 1, or use another region"
                yield f"scale to zero {server.name}", partial(CheckResult, "failed", detail, fix)

    def _list_secrets(self) -> dict[str, str]:
        """Map each secret that the deployment reads to the command that creates it."""
        config = self._config
        names = [
            *(backend.token_secret for backend in config.backends.values() if backend.weights),
            *(backend.key_secret for backend in config.backends.values()),
            config.search.key_secret if config.search.provider == "brave" else None,
            config.console.client_secret,
        ]
        special_fixes = {}
        if config.payments:
            stripe_names = SecretNames.from_stack_name(self._stack)
            names.append(stripe_names.api_key)
            special_fixes[stripe_names.webhook_secret] = (
                "deploy without [payments], and then run: shannon-gateway payments setup "
                f"--stack {self._stack} --config FILE"
            )
        if arn := config.deployment.existing_key_secret:
            special_fixes[arn] = (
                "set deployment.existing_key_secret to an ARN listed by: "
                f"aws secretsmanager list-secrets --region {self._region}"
            )
        return {
            name: f"aws secretsmanager create-secret --region {self._region} "
            f"--name {shlex.quote(name)} --secret-string file://secret.txt"
            for name in names
            if name
        } | special_fixes

    def _check_secret(self, name: str, fix: str) -> CheckResult:
        client, options = (
            self._create_client("secretsmanager"),
            f"--region {self._region} --secret-id {shlex.quote(name)}",
        )
        try:
            secret = client.describe_secret(SecretId=name)
        except client.exceptions.ResourceNotFoundException:
            return CheckResult("failed", "does not exist", fix)
        if secret.get("DeletedDate"):
            fix = f"aws secretsmanager restore-secret {options}"
            return CheckResult("failed", "is scheduled for deletion", fix)
        if not any("AWSCURRENT" in s for s in secret.get("VersionIdsToStages", {}).values()):
            fix = f"aws secretsmanager put-secret-value {options} --secret-string file://secret.txt"
            return CheckResult("failed", "has no value", fix)
        return CheckResult("passed", "exists")

    def _check_endpoint(self, name: str, endpoint: str) -> CheckResult:
        fix = (
            f"set backends.{name}.endpoint to a name listed by: aws sagemaker list-endpoints "
            f"--region {self._region} --status-equals InService"
        )
        try:
            response = self._create_client("sagemaker").describe_endpoint(EndpointName=endpoint)
        except ClientError as error:
            if get_error_code(error) != "ValidationException":  # SageMaker's code for not found
                raise
            return CheckResult("failed", f"the endpoint {endpoint} does not exist", fix)
        detail = f"the endpoint {endpoint} is {response['EndpointStatus']}"
        if response["EndpointStatus"] in ("InService", "Updating", "SystemUpdating"):
            return CheckResult("passed", detail)
        return CheckResult("failed", detail, fix)
