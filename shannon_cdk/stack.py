"""The CloudFormation stack for one stage of the gateway."""

from pathlib import Path

from aws_cdk import App, Stack

from shannon_cdk.gateway import Gateway
from shannon_gateway.config import GatewayConfig


class GatewayStack(Stack):
    def __init__(self, app: App, stage: str, config: GatewayConfig, config_path: Path) -> None:
        super().__init__(
            app,
            f"shannon-{stage}",
            description="Shannon gateway: an LLM API",
            tags=config.deployment.tags,
        )
        # The CDK omits the id "Default" from logical ids. Any other would replace every resource.
        Gateway(self, "Default", config_path=config_path, stage=stage)
