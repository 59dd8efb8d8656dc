"""`python -m tests.infra.synthesize DIRECTORY` synthesizes the test stacks and runs cdk-nag.

One process synthesizes all of them, because loading the CDK takes longer than a synthesis.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from aws_cdk import App, Validations
from cdk_nag import AwsSolutionsChecks

from shannon_cdk.stack import GatewayStack
from shannon_gateway.config.aws_validation import load_deployable_config
from tests.infra.settings import COMPANY_SETTINGS, PRIVATE_API
from tests.support import ROOT
from tests.support.gateway import write_config

ACCOUNT = "123456789012"
# Every existing resource that an operator can configure instead of having the stack create it.
EXISTING_RESOURCES = {
    "deployment": {
        **COMPANY_SETTINGS,
        "domain": "llm.example.com",
        "certificate_arn": f"arn:aws:acm:us-east-1:{ACCOUNT}:certificate/1234",
        "existing_table": "restored",
        "existing_key_secret": f"arn:aws:secretsmanager:us-east-1:{ACCOUNT}:secret:old-AbCdEf",
    },
    "console": {"issuer": "https://id.example.com", "client_id": "ours", "client_secret": "oidc"},
    "backends": {
        "small": {
            "image": f"{ACCOUNT}.dkr.ecr.eu-west-1.amazonaws.com/team/vllm:1",
            "instance_type": ["ml.g5.2xlarge", "ml.g6e.xlarge"],
            "warm_hours": {
                "days": "Mon, Sun",
                "start": "00:15",
                "end": "18:00",
                "time_zone": "Asia/Seoul",
            },
        },
        "by-url": {
            "url": "https://llm.example.org/v1",
            "model": "any",
            "key_secret": "url-key",
            "context_window": 8192,
        },
        "by-token": {"bedrock": "qwen.qwen3-32b-v1:0", "context_window": 8192},
        "theirs": {"endpoint": "Their-Endpoint", "component": "part", "context_window": 8192},
    },
}
OTHER_HARDWARE = {"backends": {"small": {"instance_type": "ml.g6e.xlarge", "idle_minutes": 15}}}


def synthesize_stack(outdir, config_path, stage="prod", *, run_cdk_nag=True):
    context = json.loads((ROOT / "cdk.json").read_bytes())["context"]
    app = App(context=context | {"aws:cdk:disable-asset-staging": True}, outdir=str(outdir))
    GatewayStack(app, stage, load_deployable_config(config_path), config_path)
    if run_cdk_nag:
        Validations.of(app).add_plugins(AwsSolutionsChecks(app))
    app.synth()


def synthesize_without_acknowledgments(outdir, config_path):
    accepted = {}

    def record_finding(_, finding):
        accepted[finding.id] = finding.reason

    with patch.object(Validations, "acknowledge", record_finding), suppress(RuntimeError):
        synthesize_stack(outdir, config_path)
    (outdir / "accepted.json").write_text(json.dumps(accepted))


def main(output_directory):
    default = ROOT / "gateway.toml"
    synthesize_stack(output_directory / "default", default)
    synthesize_stack(output_directory / "full", ROOT / "examples/full.toml")
    synthesize_stack(
        output_directory / "existing-resources",
        write_config(output_directory / "existing-resources.toml", EXISTING_RESOURCES),
    )
    hardware = write_config(output_directory / "hardware.toml", OTHER_HARDWARE)
    synthesize_stack(output_directory / "other-hardware", hardware, run_cdk_nag=False)
    private = write_config(output_directory / "private.toml", PRIVATE_API)
    synthesize_stack(output_directory / "private-dev-stage", private, "dev")
    synthesize_without_acknowledgments(output_directory / "unacknowledged", default)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
