"""The OpenAPI document, the CLI's commands and output, and the keys of gateway.toml."""

import json

import click
from click.testing import CliRunner

from shannon_cli.main import main
from tests.contracts.operations import post_request, run_cli, run_cli_json, wait_for_commit
from tests.contracts.snapshot import assert_matches_snapshot, normalize_value
from tests.support import ROOT


def describe_commands(command, path):
    parameters = [
        f"argument nargs={parameter.nargs} required={parameter.required}"
        if isinstance(parameter, click.Argument)
        else " ".join(parameter.opts + parameter.secondary_opts)
        + ("" if parameter.is_flag else " VALUE")
        for parameter in command.params
    ]
    descriptions = {path: sorted(parameters)}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            descriptions |= describe_commands(command.get_command(context, name), f"{path} {name}")
    return descriptions


def list_key_paths(value, path=""):
    if isinstance(value, dict) and value:
        return {p for key, child in value.items() for p in list_key_paths(child, f"{path}.{key}")}
    if isinstance(value, list) and value:
        return {p for child in value for p in list_key_paths(child, f"{path}[]")}
    return {path}


def list_config_keys(schema, definitions, path=""):
    """Yield each key's dotted path, and `path = value` for each value of an enumeration."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path} = {value}"
    children = [(path, child) for child in schema.get("anyOf", []) + schema.get("oneOf", [])]
    for key, child in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        children.append((f"{path}.{key}", child))
    children += [(f"{path}.*", child) for child in schema.get("patternProperties", {}).values()]
    children += [(f"{path}.*", schema.get("additionalProperties")), (path, schema.get("items"))]
    for child_path, child in children:
        if isinstance(child, dict):
            yield from list_config_keys(child, definitions, child_path)


def test_openapi_document(gateway):
    document = gateway.http.get("/openapi.json").json()
    document["info"]["version"] = "<version>"
    assert_matches_snapshot("openapi", document)


def test_config_keys(gateway):
    schema = gateway.config.model_json_schema()
    keys = {key.removeprefix(".") for key in list_config_keys(schema, schema["$defs"])}
    assert_matches_snapshot("config_keys", sorted(keys))


def test_cli_commands_and_flags():
    assert_matches_snapshot("cli_commands", describe_commands(main, "shannon-gateway"))


def test_cli_check_json_keys():
    result = CliRunner().invoke(main, ["check", str(ROOT / "examples/full.toml"), "--json"])
    assert_matches_snapshot("cli_check", sorted(list_key_paths(json.loads(result.stdout))))


def test_cli_json_and_csv_output(make_gateway):
    gateway = make_gateway()
    client = gateway.create_client()
    post_request(client, "request-1").raise_for_status()
    wait_for_commit(gateway.aws, gateway.table, client.account_id)
    outputs = {}
    for command in (
        "accounts list",
        "accounts credit ID 500 --idempotency-key payment-1",
        "accounts credits ID",
        "accounts link ID --email ada@example.test",
        "accounts show ID --key",
        "keys create ID --name ci --monthly-tokens 9000 --models shannon-3 --expires 2200-01-01",
        "keys list ID",
        "keys revoke ID ci",
        "usage",
        "usage --by account,key,model,day,month",
        "audit",
        "accounts set-plan ID free",
        "accounts suspend ID",
        "accounts resume ID",
        "accounts rotate-key ID",
        "accounts link ID --email bob@example.test",
        "accounts delete ID --yes",
        "accounts create --plan prepaid --credit 100 --email eve@example.test",
    ):
        arguments = command.replace("ID", client.account_id).split()
        outputs[f"{command} --json"] = run_cli_json(gateway.data_dir, *arguments)
        if arguments[0] == "usage":
            outputs[f"{command} --csv"] = run_cli(gateway.data_dir, *arguments, "--csv").split("\n")
    assert_matches_snapshot("cli_output", normalize_value(outputs))
