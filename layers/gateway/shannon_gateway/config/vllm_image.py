"""The ECR locations of vLLM images."""

import re

AWS_REPOSITORY = "vllm"
# The groups are the account, the region, the repository, and `:TAG` or `@DIGEST`.
ECR_URI_PATTERN = re.compile(r"(\d+)\.dkr\.ecr\.([\w-]+)\.[^/]+/([^:@]+)(.*)")
_MAIN_ACCOUNT_REGIONS = (
    *("ap-northeast-1", "ap-northeast-2", "ap-south-1", "ap-southeast-1", "ap-southeast-2"),
    *("ca-central-1", "eu-central-1", "eu-north-1", "eu-west-1", "eu-west-2"),
    *("eu-west-3", "sa-east-1", "us-east-1", "us-east-2", "us-west-1"),
    *("us-west-2",),
)
# By region, the account that hosts AWS's Deep Learning Containers.
IMAGE_ACCOUNTS = {
    **dict.fromkeys(_MAIN_ACCOUNT_REGIONS, "763104351884"),
    "af-south-1": "626614931356",
    "ap-east-1": "871362719292",
    "ap-east-2": "975050140332",
    "ap-northeast-3": "364406365360",
    "ap-south-2": "772153158452",
    "ap-southeast-3": "907027046896",
    "ap-southeast-4": "457447274322",
    "ap-southeast-5": "550225433462",
    "ap-southeast-6": "633930458069",
    "ap-southeast-7": "590183813437",
    "ca-west-1": "204538143572",
    "cn-north-1": "727897471807",
    "cn-northwest-1": "727897471807",
    "eu-central-2": "380420809688",
    "eu-south-1": "692866216735",
    "eu-south-2": "503227376785",
    "eusc-de-east-1": "204133271717",
    "il-central-1": "780543022126",
    "me-central-1": "914824155844",
    "me-south-1": "217643126080",
    "mx-central-1": "637423239942",
    "us-isof-east-1": "303241398832",
    "us-isof-south-1": "454834333376",
}


def is_tag(image: str) -> bool:
    """Return whether `image` is a tag of AWS's vllm image, rather than a full ECR URI."""
    return not ECR_URI_PATTERN.fullmatch(image)
