"""The entry point of `cdk deploy -c catalog=FILE -c stage=NAME` and `python -m infra -c ...`."""

import argparse
import json
import os
import re
import sys

from infra import ROOT
from shannon_gateway.config import ConfigError
from shannon_gateway.config.aws_validation import load_deployable_config
from shannon_gateway.config.vllm_image import IMAGE_ACCOUNTS, is_tag
from shannon_gateway.config.vllm_server import list_vllm_servers

# Valid in every resource name that includes the stage, and short enough for their length limits.
_STAGE_PATTERN = re.compile(r"[a-z](-?[a-z0-9]){0,15}")


def main() -> None:
    context = _read_context()
    stage, path = str(context["stage"]), ROOT / str(context["catalog"])
    if not _STAGE_PATTERN.fullmatch(stage):
        sys.exit(f"stage: expected up to 16 lower-case letters and digits; got {stage!r}")
    try:
        config = load_deployable_config(path)
    except ConfigError as error:
        sys.exit(str(error))

    # Imported after validation, because the CDK takes seconds to load.
    os.environ.setdefault("JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION", "20")
    from aws_cdk import App

    from shannon_cdk.stack import GatewayStack

    region = os.environ.get("CDK_DEFAULT_REGION")  # set by the CDK CLI
    for server in list_vllm_servers(config):
        if region and region not in IMAGE_ACCOUNTS and is_tag(server.backend.image):
            sys.exit(
                f"{path}: backends.{server.name}.image: expected a full ECR URI, since the account "
                f"that hosts AWS's vllm image in {region} is unknown"
            )
    app = App(context=context, outdir=os.environ.get("CDK_OUTDIR", str(ROOT / "cdk.out")))
    stack = GatewayStack(app, stage, config, path)
    print(f"Wrote {app.synth().directory}/{stack.template_file}", file=sys.stderr)


def _read_context() -> dict[str, object]:
    """Return the CDK context: cdk.json, overridden by CDK_CONTEXT_JSON and then by `-c` options."""
    parser = argparse.ArgumentParser(prog="python -m infra")
    parser.add_argument("-c", "--context", action="append", default=[], metavar="KEY=VALUE")
    pairs = (argument.partition("=") for argument in parser.parse_args().context)
    return {
        **json.loads((ROOT / "cdk.json").read_bytes())["context"],
        **json.loads(os.environ.get("CDK_CONTEXT_JSON", "{}")),
        **{key: value for key, _, value in pairs},
    }


if __name__ == "__main__":
    main()
