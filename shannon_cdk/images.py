"""Resolves container image URIs by region."""

from aws_cdk import Aws, CfnMapping, Stack

from shannon_gateway.config.vllm_image import AWS_REPOSITORY, ECR_URI_PATTERN, IMAGE_ACCOUNTS

_MAPPING_ID = "ImageAccounts"


def locate_image(stack: Stack, image: str) -> tuple[str, str]:
    """Return the full URI of `image`, and the ARN of its repository."""
    if uri_match := ECR_URI_PATTERN.fullmatch(image):
        account, region, repository, _ = uri_match.groups()
    else:
        account = _ensure_account_mapping(stack).find_in_map(Aws.REGION, "account")
        region, repository = Aws.REGION, AWS_REPOSITORY
        image = f"{account}.dkr.ecr.{region}.{Aws.URL_SUFFIX}/{repository}:{image}"
    return image, f"arn:{Aws.PARTITION}:ecr:{region}:{account}:repository/{repository}"


def _ensure_account_mapping(stack: Stack) -> CfnMapping:
    if isinstance(mapping := stack.node.try_find_child(_MAPPING_ID), CfnMapping):
        return mapping
    by_region = {region: {"account": account} for region, account in IMAGE_ACCOUNTS.items()}
    return CfnMapping(stack, _MAPPING_ID, mapping=by_region)
