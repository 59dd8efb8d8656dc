"""Resolves the AWS region of a deployment."""

import os

from botocore.exceptions import BotoCoreError


def find_region() -> str | None:
    """Return the region that the CDK would deploy to, from the environment or the AWS profile."""
    from botocore.session import Session

    try:
        return os.environ.get("AWS_REGION") or Session().get_config_variable("region") or None
    except BotoCoreError:  # an unknown profile, or a malformed configuration file
        return None
