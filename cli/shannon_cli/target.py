"""The gateway that a command acts on: a sandbox's data directory or a deployed stack."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any

import click
from botocore.exceptions import BotoCoreError, ClientError

from shannon_cli.sandbox.data_directory import DataDirectory, get_default_data_dir
from shannon_gateway.clients import AwsClients, Client, SecretError
from shannon_gateway.config import ConfigError, GatewayConfig, load_config

_REQUIRED_OUTPUTS = ("ApiUrl", "TableName", "KeySecretArn", "CatalogUrl")


@dataclass(frozen=True, kw_only=True, repr=False)
class Target:
    aws: AwsClients
    table: str
    config: GatewayConfig
    key_secret: bytes
    url: str
    data_dir: Path | None = None  # None for a stack

    @property
    def table_id(self) -> str:
        """The table's name, or the path of a sandbox, since all sandboxes use one name."""
        return str(self.data_dir.resolve()) if self.data_dir else self.table


def pass_target(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--data-dir` and `--stack` to `command`, and pass it the resolved `target`."""

    @click.option(
        "--data-dir",
        type=click.Path(file_okay=False, path_type=Path),
        help="A sandbox's data directory.  [default: the one that `serve` uses]",
    )
    @click.option(
        "--stack", metavar="NAME", help="A stack on AWS, in AWS_REGION or your profile's."
    )
    @wraps(command)
    def run_with_target(
        *args: Any, data_dir: Path | None, stack: str | None, **kwargs: Any
    ) -> None:
        if data_dir is not None and stack is not None:
            raise click.UsageError("Give --data-dir or --stack, not both.")
        try:
            with (
                _open_sandbox_target(data_dir)
                if stack is None
                else _open_stack_target(stack) as target
            ):
                command(*args, target=target, **kwargs)
        except (BotoCoreError, ClientError, ConfigError, SecretError) as error:
            raise click.ClickException(str(error)) from None

    return run_with_target


@contextmanager
def open_other_table(target: Target, name: str) -> Iterator[Target]:
    """Yield `target` with the table `name`, which for a sandbox is another data directory."""
    if target.data_dir is None:
        yield replace(target, table=name)
        return
    with _open_sandbox_target(Path(name)) as other:
        yield replace(target, aws=other.aws, data_dir=other.data_dir)


@contextmanager
def _open_sandbox_target(data_dir: Path | None) -> Iterator[Target]:
    # Imported lazily: moto takes 0.3 s to import, and `--stack` and `--help` do not use it.
    from shannon_cli.sandbox.emulators.dynamodb import TABLE, DynamoDb
    from shannon_cli.sandbox.emulators.server import serve_emulators

    data_directory = DataDirectory.open_existing(data_dir or get_default_data_dir())
    with (
        DynamoDb(data_directory.database_path) as dynamodb,
        serve_emulators({"dynamodb": dynamodb}) as aws,
    ):
        yield Target(
            aws=aws,
            table=TABLE,
            config=load_config(data_directory.config_path),
            key_secret=data_directory.read_key_secret(),
            url=data_directory.read_url(),
            data_dir=data_directory.path,
        )


@contextmanager
def _open_stack_target(name: str) -> Iterator[Target]:
    # botocore reads only AWS_DEFAULT_REGION. The AWS CLI and the CDK prefer AWS_REGION.
    if region := os.environ.get("AWS_REGION"):
        os.environ["AWS_DEFAULT_REGION"] = region
    aws = AwsClients(boto3_only=True)
    stack = _describe_stack(aws.get_client("cloudformation"), name)
    outputs = {output["OutputKey"]: output["OutputValue"] for output in stack.get("Outputs", [])}
    if missing := [key for key in _REQUIRED_OUTPUTS if key not in outputs]:
        raise click.ClickException(
            f"The stack {name} ({stack['StackStatus']}) is not a deployed gateway: "
            f"it has no output {', '.join(missing)}."
        )
    # A command migrates each account that it accesses to a format that an older stack rejects.
    if "SettlementQueueUrl" not in outputs:
        raise click.ClickException(
            f"The stack {name} runs an older version of the gateway than this command. "
            "Deploy this version first, or use the command of the version that is deployed."
        )
    key_secret = aws.get_secret(outputs["KeySecretArn"], strip=False)
    yield Target(
        aws=aws,
        table=outputs["TableName"],
        config=_download_config(aws, outputs["CatalogUrl"]),
        key_secret=key_secret.encode(),
        url=outputs["ApiUrl"],
    )


def _describe_stack(cloudformation: Client, name: str) -> Any:
    try:
        return cloudformation.describe_stacks(StackName=name)["Stacks"][0]
    except ClientError as error:
        raise click.ClickException(f"In {cloudformation.meta.region_name}: {error}") from None


def _download_config(aws: AwsClients, url: str) -> GatewayConfig:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "gateway.toml")
        path.write_bytes(aws.get_client("s3").get_object(Bucket=bucket, Key=key)["Body"].read())
        return load_config(path)
