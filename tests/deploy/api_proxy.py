"""Replaces API Gateway, which cannot stream on MiniStack. Each response arrives complete."""

import json
import re

from werkzeug import Request, Response

from tests.runtime.runtime_api import make_proxy_event


def create_api_proxy(account, rest_api_id):
    """Return a WSGI app that invokes the aliases that the deployed API's routes integrate with."""
    apigateway, lambda_ = account.get_client("apigateway"), account.get_client("lambda")
    resources = apigateway.get_resources(restApiId=rest_api_id)["items"]
    resource_ids = {resource["path"]: resource["id"] for resource in resources}

    @Request.application
    def forward_request(request):
        route = "/console/{proxy+}" if request.path.startswith("/console/") else "/{proxy+}"
        integration = apigateway.get_integration(
            restApiId=rest_api_id, resourceId=resource_ids[route], httpMethod="ANY"
        )
        [alias_arn] = re.findall(r"/functions/(.+)/response-streaming-", integration["uri"])
        body = request.get_data(as_text=True) or None
        event = make_proxy_event(request.method, request.full_path, body, dict(request.headers))
        result = lambda_.invoke(FunctionName=alias_arn, Payload=json.dumps(event))
        payload = result["Payload"].read()
        if "FunctionError" in result:
            return Response(payload, 502)
        # MiniStack returns a custom runtime's stream as one JSON string.
        prelude, _, response_body = json.loads(payload).partition("\0" * 8)
        metadata = json.loads(prelude)
        headers = metadata.get("headers", {}) | metadata.get("multiValueHeaders", {})
        return Response(response_body, metadata["statusCode"], headers)

    return forward_request
