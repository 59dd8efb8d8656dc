"""A MiniStack account and its stacks. Does the work of `cdk bootstrap` and `cdk deploy`."""

import hashlib
import io
import json
import shlex
import shutil
import zipfile
from contextlib import ExitStack

import boto3
from botocore.config import Config

from shannon_cli.sandbox.wsgi_server import serve_wsgi
from tests.deploy.api_proxy import create_api_proxy
from tests.deploy.emulator_limits import adapt_template
from tests.deploy.ministack import ACCOUNT, REGION
from tests.support import wait_until
from tests.support.api_client import ApiClient

_ASSET_BUCKET = f"cdk-hnb659fds-assets-{ACCOUNT}-{REGION}"
_COMMAND_SCRIPT = "from shannon_cli.main import main; main()"


def make_policy(effect, action):
    statement = {"Effect": effect, "Action": action, "Resource": "*"}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


class Account:
    """Acts as an administrator's IAM user: MiniStack does not check the root user's signatures."""

    def __init__(self, url, sagemaker_url, python, directory):
        self.url = url
        self._sagemaker_url = sagemaker_url
        self._python = python
        self._directory = directory
        self._uploaded_keys = set()
        self._session = boto3.Session(region_name=REGION)
        self._exit_stack = ExitStack()
        self._clients = {}

    def __enter__(self):
        iam = self.create_client("iam", "test", "test")
        iam.create_user(UserName="operator")
        iam.put_user_policy(
            UserName="operator", PolicyName="admin", PolicyDocument=make_policy("Allow", "*")
        )
        key = iam.create_access_key(UserName="operator")["AccessKey"]
        self.access_key_id, self.secret_access_key = key["AccessKeyId"], key["SecretAccessKey"]
        self.get_client("s3").create_bucket(Bucket=_ASSET_BUCKET)
        self.get_client("ssm").put_parameter(
            Name="/cdk-bootstrap/hnb659fds/version", Value="30", Type="String"
        )
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def create_client(self, service, access_key_id, secret_access_key):
        client = self._session.client(
            service,
            endpoint_url=self.url,
            aws_access_key_id=access_key_id,
            aws_secret_access_key=secret_access_key,
            config=Config(retries={"total_max_attempts": 1}, read_timeout=300, proxies={}),
        )
        self._exit_stack.callback(client.close)
        return client

    def get_client(self, service):
        if service not in self._clients:
            keys = self.access_key_id, self.secret_access_key
            self._clients[service] = self.create_client(service, *keys)
        return self._clients[service]

    def publish_template(self, release, template):
        """Upload `release`'s assets and the adapted `template`, and return the template's URL."""
        assets = release.read_assets()
        for key, path in assets.items():
            if key not in self._uploaded_keys:
                self._upload(key, _zip_directory(path) if path.is_dir() else path.read_bytes())

        def package_custom_runtime(function):
            layers = [template["Resources"][layer["Ref"]] for layer in function["Layers"]]
            paths = [assets[layer["Properties"]["Content"]["S3Key"]] for layer in layers]
            return self._upload_with_bootstrap(assets[function["Code"]["S3Key"]], paths)

        body = json.dumps(adapt_template(template, self._sagemaker_url, package_custom_runtime))
        key = f"{_hash_text(body)}.json"
        self._upload(key, body)
        return f"{self.url}/{_ASSET_BUCKET}/{key}"

    def _upload_with_bootstrap(self, code, layers):
        """Upload `code` with a `bootstrap` that runs the wrapper from the merged `layers`."""
        root = self._directory / _hash_text(repr(layers))
        if not root.exists():
            for layer in layers:
                shutil.copytree(layer, root / "opt", dirs_exist_ok=True)
        wrapper = f'{shlex.quote(str(root))}"$AWS_LAMBDA_EXEC_WRAPPER"'
        bootstrap = f"#!/bin/sh\nexec {wrapper} {shlex.quote(str(self._python))}\n"
        key = f"{_hash_text(code.name + bootstrap)}.zip"
        self._upload(key, _zip_directory(code, bootstrap))
        return key

    def _upload(self, key, body):
        self.get_client("s3").put_object(Bucket=_ASSET_BUCKET, Key=key, Body=body)
        self._uploaded_keys.add(key)


class Stack:
    def __init__(self, account, name):
        self.account = account
        self.name = name
        self.release = None
        self.url = None  # of the API's proxy
        self._cloudformation = account.get_client("cloudformation")
        self._exit_stack = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def deploy(self, release, template=None, expected_status=None):
        """Create or update the stack from `release`, with `template` in place of its own if set."""
        operation = "update" if self.release else "create"
        getattr(self._cloudformation, f"{operation}_stack")(
            StackName=self.name,
            TemplateURL=self.account.publish_template(release, template or release.read_template()),
            Capabilities=["CAPABILITY_IAM"],
        )
        wait_until(lambda: not self._describe()["StackStatus"].endswith("IN_PROGRESS"), 300)
        expected_status = expected_status or f"{operation.upper()}_COMPLETE"
        assert self._describe()["StackStatus"] == expected_status, self.list_failure_reasons()
        if not self.release:
            [api_id] = self.list_physical_ids("AWS::ApiGateway::RestApi").values()
            proxy = create_api_proxy(self.account, api_id)
            self.url = self._exit_stack.enter_context(serve_wsgi(proxy))
        self.release = release

    def list_failure_reasons(self):
        pages = self._cloudformation.get_paginator("describe_stack_events")
        return [
            f"{event['LogicalResourceId']}: {event.get('ResourceStatusReason')}"
            for event in pages.paginate(StackName=self.name).search("StackEvents")
            if event["ResourceStatus"].endswith("FAILED")
        ]

    def list_physical_ids(self, resource_type):
        """Return the physical id of each resource of `resource_type`, by logical id."""
        pages = self._cloudformation.get_paginator("list_stack_resources")
        return {
            resource["LogicalResourceId"]: resource["PhysicalResourceId"]
            for resource in pages.paginate(StackName=self.name).search("StackResourceSummaries")
            if resource["ResourceType"] == resource_type
        }

    def get_physical_id(self, resource_type, logical_id_prefix):
        ids = self.list_physical_ids(resource_type)
        [physical_id] = [ids[id] for id in ids if id.startswith(logical_id_prefix)]
        return physical_id

    def run_command(self, *args):
        """Run the deployed release's `shannon-gateway` with `--stack`, and return its stdout."""
        variables = {
            "AWS_ENDPOINT_URL": self.account.url,
            "AWS_ACCESS_KEY_ID": self.account.access_key_id,
            "AWS_SECRET_ACCESS_KEY": self.account.secret_access_key,
        }
        return self.release.run_python(
            _COMMAND_SCRIPT, *args, "--stack", self.name, variables=variables
        )

    def create_api_client(self, *options):
        """Run `accounts create` with `options`, and return the new account's client."""
        created = json.loads(self.run_command("accounts", "create", "--json", *options))
        api_client = ApiClient(self.url, created["api_key"], created["account_id"])
        self._exit_stack.callback(api_client.close)
        return api_client

    def _describe(self):
        return self._cloudformation.describe_stacks(StackName=self.name)["Stacks"][0]


def _zip_directory(directory, bootstrap=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in directory.rglob("*"):
            archive.write(path, path.relative_to(directory))
        if bootstrap:
            archive.writestr("bootstrap", bootstrap)
    return buffer.getvalue()


def _hash_text(text):
    return hashlib.sha256(text.encode()).hexdigest()
