"""Runs the template's functions as Lambda would, against emulators that enforce their IAM roles."""

import io
import json
import platform
import re
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial
from wsgiref.util import shift_path_info

from shannon_cdk.packaging import Bundles
from shannon_cdk.packaging.bundles import BUILD
from shannon_cdk.packaging.interpreter import ensure_lambda_python
from shannon_cli.sandbox.emulators.dynamodb import TABLE, DynamoDb
from shannon_cli.sandbox.emulators.s3 import BUCKET, S3
from shannon_cli.sandbox.emulators.sagemaker import SageMaker
from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_cli.sandbox.emulators.sqs import QUEUE_URL, Sqs
from shannon_cli.sandbox.upstream import ModelServer
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.clients.aws import AwsClients
from tests.infra.template import REGION, format_arn
from tests.runtime.runtime_api import make_lambda_environment, run_function
from tests.support.agentcore import FakeAgentCore
from tests.support.aws_faults import AwsFaults

SECRET = "the value of every other secret"
BUNDLES = Bundles("aarch64" if platform.machine() == "aarch64" else "x86_64")
_ENDPOINT_VARIABLES = {
    "bedrock-agentcore": "AWS_ENDPOINT_URL_BEDROCK_AGENTCORE",
    "bedrock-runtime": "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "dynamodb": "AWS_ENDPOINT_URL_DYNAMODB",
    "lambda": "AWS_ENDPOINT_URL_LAMBDA",
    "s3": "AWS_ENDPOINT_URL_S3",
    "sagemaker-runtime": "AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME",
    "secretsmanager": "AWS_ENDPOINT_URL_SECRETS_MANAGER",
    "sqs": "AWS_ENDPOINT_URL_SQS",
}
_STRIPE_SECRETS = {"stripe-key": "sk_test_none", "stripe-webhook-secret": "whsec_none"}
_INVOKE_HANDLER_SCRIPT = (
    "import json, sys; replies, sys.stdout = sys.stdout, sys.stderr;"
    "from shannon_{}.handler import handle;"
    "json.dump(handle(json.load(sys.stdin), 0), replies)"
)


class LocalAccount:
    """An emulated AWS account.

    A function's access key id is its name; any other key is an admin's.
    """

    def __init__(self, template, config_path, directory):
        self.template = template
        self.calls = set()  # (function, action, resource)
        self.denied = set()
        self.faults = AwsFaults()
        self.queue = Sqs(directory / "queue")
        self._config_path = config_path
        self._directory = directory

    @contextmanager
    def run_emulators(self, vllm):
        with ExitStack() as stack:
            table = stack.enter_context(DynamoDb(self._directory / "table.sqlite"))
            sagemaker = SageMaker(stack.enter_context(ModelServer(vllm.url)))
            self._services = {
                "dynamodb": self.faults.wrap_app("dynamodb", table),
                "sqs": self.queue,
                "sagemaker-runtime": self.faults.wrap_app("sagemaker-runtime", sagemaker),
                "bedrock-agentcore": FakeAgentCore(),
                "bedrock-runtime": _serve_fake_bedrock,
                "s3": stack.enter_context(S3(self._directory, days=30)),
                "secretsmanager": _serve_fake_secrets,
                "lambda": self._invoke_media,
            }
            url = stack.enter_context(serve_wsgi(self._authorize_request))
            self._urls = {service: f"{url}/{service}" for service in self._services}
            self.aws = AwsClients(self._urls)
            yield self

    def make_function_clients(self, name):
        """Return in-process AWS clients whose calls are authorized as the function `name`."""
        return AwsClients({service: f"{url}/as/{name}" for service, url in self._urls.items()})

    def start_function(self, name):
        environment = self._build_environment(name)
        wrapper = self._ensure_opt_directory(name) / environment[
            "AWS_LAMBDA_EXEC_WRAPPER"
        ].removeprefix("/opt/")
        handler = self.template.get_function(name)["Handler"]
        code = BUNDLES.build_function_code(name, self._config_path)
        return run_function(
            wrapper, code, handler, environment, [ensure_lambda_python(BUILD / "python")]
        )

    def invoke_function(self, name, event):
        """Invoke the non-streaming function `name` with `event`, and return its result."""
        stdin, variables = json.dumps(event).encode(), self._build_environment(name)
        return json.loads(
            self.run_python(name, _INVOKE_HANDLER_SCRIPT.format(name), stdin, variables)
        )

    def _build_environment(self, name):
        urls = {_ENDPOINT_VARIABLES[service]: url for service, url in self._urls.items()}
        # Never called; keeps requests away from the real Stripe.
        urls["SHANNON_STRIPE_URL"] = self._urls["sqs"]
        return self.template.get_environment(name) | urls | {"AWS_ACCESS_KEY_ID": name}

    def run_python(self, name, program, stdin=b"", variables=None):
        """Run `program` with only the function `name`'s code and layers, and return its stdout."""
        code = BUNDLES.build_function_code(name, self._config_path)
        environment = make_lambda_environment(code, "") | {
            "PYTHONPATH": str(self._ensure_opt_directory(name) / "python")
        }
        environment |= variables or {}
        command = [ensure_lambda_python(BUILD / "python"), "-S", "-B", "-c", program]
        run = partial(subprocess.run, stdout=subprocess.PIPE, check=True)
        return run(command, cwd=code, env=environment, input=stdin).stdout

    def _ensure_opt_directory(self, name):
        opt = self._directory / f"opt-{name}"
        if not opt.exists():
            (opt / "python").mkdir(parents=True)
            for layer in build_layers(name, BUNDLES):
                for entry in (*layer.glob("*-runtime"), *layer.glob("python/*")):
                    link = opt / entry.relative_to(layer)
                    if not link.exists():  # each layer may have a __pycache__
                        link.symlink_to(entry)
        return opt

    def _invoke_media(self, environ, start_response):
        response = self.run_python(
            "media", _INVOKE_HANDLER_SCRIPT.format("media"), environ["wsgi.input"].read()
        )
        return send_json_response(start_response, 200, response)

    def _authorize_request(self, environ, start_response):
        service, body = shift_path_info(environ), environ["wsgi.input"].read()
        principal = re.search(r"Credential=(\w+)", environ["HTTP_AUTHORIZATION"])[1]
        if environ["PATH_INFO"].startswith("/as/"):
            principal = environ["PATH_INFO"].split("/")[2]
        if principal in ("api", "console", "settle"):
            calls = {
                (principal, *permission)
                for permission in _iter_required_permissions(service, environ, body)
            }
            self.calls |= calls
            if denied := {call for call in calls if not self.template.is_allowed(*call)}:
                self.denied |= denied
                return send_json_response(start_response, 400, b"{}", "AccessDeniedException")
        if service == "dynamodb":  # the emulator's table has a fixed name
            table = self.template.outputs["TableName"]
            body = body.replace(json.dumps(table).encode(), json.dumps(TABLE).encode())
        if service == "sqs":  # the emulator's queue has a fixed URL
            body = json.dumps(json.loads(body) | {"QueueUrl": QUEUE_URL}).encode()
        if service == "s3":  # the emulator's bucket has a fixed name
            environ["PATH_INFO"] = re.sub(r"^/\w+", f"/{BUCKET}", environ["PATH_INFO"])
        environ["wsgi.input"] = io.BytesIO(body)
        return self._services[service](environ, start_response)


def build_layers(name, bundles):
    return [
        bundles.build_library_layer("api" if name == "settle" else name),
        bundles.build_gateway_layer(),
        bundles.build_runtime_layer(),
    ]


def _iter_required_permissions(service, environ, body):
    """Yield the (action, resource) pairs that IAM would check for a request to `service`."""
    operation = environ.get("HTTP_X_AMZ_TARGET", "").partition(".")[2]
    path = environ["PATH_INFO"].split("/")
    match service:
        case "dynamodb":
            request = json.loads(body)
            for table in request.get("RequestItems") or [request["TableName"]]:
                yield f"dynamodb:{operation}", format_arn(service, f"table/{table}")
        case "secretsmanager":
            id = json.loads(body)["SecretId"]
            secret = id if id.startswith("arn:") else format_arn(service, f"secret:{id}-a1B2c3")
            yield f"secretsmanager:{operation}", secret
        case "bedrock-agentcore" | "bedrock-runtime":
            yield _get_bedrock_permission(service, path, body)
        case "s3":
            yield from _iter_s3_permissions(environ["REQUEST_METHOD"].title(), path)
        case "sqs":
            yield f"sqs:{operation}", f"{json.loads(body)['QueueUrl']}.Arn"
        case "lambda":
            yield "lambda:InvokeFunction", format_arn(service, f"function:{path[3]}")
        case "sagemaker-runtime":
            component = environ["HTTP_X_AMZN_SAGEMAKER_INFERENCE_COMPONENT"]
            for resource in (f"endpoint/{path[2]}", f"inference-component/{component}"):
                yield "sagemaker:InvokeEndpoint", format_arn("sagemaker", resource)


def _get_bedrock_permission(service, path, body):
    if service == "bedrock-agentcore":
        return f"{service}:InvokeWebSearch", f"arn:aws:{service}:{REGION}:aws:tool/{path[2]}"
    model = f"arn:aws:bedrock:{REGION}::foundation-model/{json.loads(body)['model']}"
    return "bedrock:InvokeModelWithResponseStream", model


def _iter_s3_permissions(verb, path):
    bucket = f"{path[1]}.Arn"
    yield f"s3:{verb}Object", "/".join([bucket, *path[2:]])
    if verb == "Get":  # without ListBucket, a missing object returns 403
        yield "s3:ListBucket", bucket


def _serve_fake_bedrock(environ, start_response):
    choice = {"index": 0, "delta": {"content": "From Bedrock."}, "finish_reason": "stop"}
    start_response("200 OK", [("Content-Type", "text/event-stream")])
    return [f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode()]


def _serve_fake_secrets(environ, start_response):
    name = json.load(environ["wsgi.input"])["SecretId"].rpartition("/")[2]
    secret = _STRIPE_SECRETS.get(name, SECRET)
    return send_json_response(start_response, 200, json.dumps({"SecretString": secret}).encode())
