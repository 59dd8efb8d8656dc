"""`Bucket` requests match botocore's, and the S3 emulator serves both clients."""

from io import BytesIO
from types import SimpleNamespace

import botocore.session
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest, AWSResponse
from urllib3 import HTTPResponse

from shannon_cli.sandbox.emulators.s3 import BUCKET
from shannon_gateway.clients.aws import AwsClients
from shannon_gateway.clients.http import Transport
from shannon_gateway.response_store import Bucket

KEY = "acct_1/abc"


class NotSentError(Exception):
    pass


def make_botocore_client(**options):
    return botocore.session.Session().create_client("s3", **options)


@pytest.mark.parametrize("region", ["eu-west-1", "us-east-1", "us-gov-west-1", "cn-north-1"])
def test_request_url_and_signature_match_botocore(monkeypatch, region):
    """Requests are intercepted before they are sent."""
    sent = []

    def capture_transport_request(_self, method, url, headers, body, _seconds):
        sent.append(AWSRequest(method, url, headers, body))
        return SimpleNamespace(status=200), b""

    def capture_boto3_request(request, **_):
        headers = {
            name: value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
        }
        signed_names = headers["Authorization"].split("SignedHeaders=")[1].split(",")[0]
        names = {"authorization", *signed_names.split(";")}
        signed = {name: value for name, value in headers.items() if name.lower() in names}
        sent.append(AWSRequest(request.method, request.url, signed))
        return AWSResponse(request.url, 200, {}, HTTPResponse(BytesIO(), preload_content=False))

    def capture_reference_url(request, **_):
        raise NotSentError(request.url)

    monkeypatch.setattr(Transport, "fetch", capture_transport_request)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_DEFAULT_REGION", region)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "token")
    aws = AwsClients()
    bucket, client = Bucket(aws, "responses-1"), make_botocore_client()
    client.meta.events.register("before-send", capture_reference_url)
    bucket.put_object(KEY, b"data")
    aws.get_client("s3").meta.events.register("before-send", capture_boto3_request)
    bucket.get_object_range(KEY, 0, 9), bucket.delete_object(KEY)
    with pytest.raises(NotSentError) as reference:
        client.get_object(Bucket="responses-1", Key=KEY)

    auth = S3SigV4Auth(botocore.session.Session().get_credentials(), "s3", region)
    assert [(r.method, r.url) for r in sent] == [
        (method, str(reference.value)) for method in ("PUT", "GET", "DELETE")
    ]
    for request in sent:
        signed = request.headers["Authorization"]
        del request.headers["Authorization"]
        request.context["timestamp"] = request.headers["X-Amz-Date"]
        text = auth.string_to_sign(request, auth.canonical_request(request))
        assert signed.endswith(f"Signature={auth.signature(text, request)}")


def test_s3_emulator_serves_the_botocore_client(gateway):
    client = make_botocore_client(endpoint_url=gateway.aws.get_client("s3").meta.endpoint_url)
    location, bucket = {"Bucket": BUCKET, "Key": KEY}, Bucket(gateway.aws, BUCKET)
    client.put_object(**location, Body=b"0123456789")
    assert (bucket.get_object_range(KEY, 2, 5), bucket.get_object_range(KEY, 8, 99)) == (
        b"234",
        b"89",
    )
    part = client.get_object(**location, Range="bytes=8-98")
    assert (part["ContentRange"], part["Body"].read()) == ("bytes 8-9/10", b"89")
    bucket.delete_object(KEY)
    with pytest.raises(client.exceptions.NoSuchKey):
        client.get_object(**location)
