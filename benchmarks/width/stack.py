"""Stubs the AWS calls with which an operator command discovers a deployed stack."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import http1
from benchmarks.stubs import serve_stub
from benchmarks.width.costs import build_minimal_environment
from infra import ROOT
from shannon_gateway.clients import LOCAL_REGION

OPTIONS = ("--stack", "benchmark")


@contextmanager
def serve_stack_stub(home: Path, table: str, dynamodb_url: str) -> Iterator[dict[str, str]]:
    """Yield environment variables with which `OPTIONS` resolves to `table` at `dynamodb_url`."""
    with serve_stub(partial(_handle_request, table)) as port:
        yield build_minimal_environment(
            home,
            AWS_DEFAULT_REGION=LOCAL_REGION,
            AWS_ACCESS_KEY_ID="benchmark",
            AWS_SECRET_ACCESS_KEY="benchmark",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_ENDPOINT_URL=f"http://{http1.HOST}:{port}",
            AWS_ENDPOINT_URL_DYNAMODB=dynamodb_url,
        )


def _handle_request(
    table: str, request_line: str, headers: http1.Headers, _body: bytes
) -> Iterator[bytes]:
    """Yield the S3, Secrets Manager or CloudFormation response that `--stack` needs."""
    if request_line.startswith("GET"):
        response = (ROOT / "gateway.toml").read_bytes()
    elif "x-amz-target" in headers:
        response = b'{"SecretString": "benchmark"}'
    else:
        values = {
            "ApiUrl": f"http://{http1.HOST}",
            "TableName": table,
            "KeySecretArn": "secret",
            "CatalogUrl": "s3://assets/gateway.toml",
            "SettlementQueueUrl": "unused",
        }
        outputs = "".join(
            f"<member><OutputKey>{key}</OutputKey><OutputValue>{value}</OutputValue></member>"
            for key, value in values.items()
        )
        stacks = f"<Stacks><member><Outputs>{outputs}</Outputs></member></Stacks>"
        response = (
            f"<Response><DescribeStacksResult>{stacks}</DescribeStacksResult></Response>".encode()
        )
    yield http1.encode_message(http1.OK, {}, response)
