"""Configuration overrides that both the synthesis process and the tests use."""

from tests.infra.template import ACCOUNT

# Every setting for a company's account, with a public API.
COMPANY_SETTINGS = {
    "tags": {"cost-center": "4711", "example.com/team": "ML platform"},
    "kms_key_arn": f"arn:aws:kms:us-east-1:{ACCOUNT}:key/1234abcd-12ab-34cd-56ef-1234567890ab",
    "permissions_boundary_arn": f"arn:aws:iam::{ACCOUNT}:policy/boundary",
    "web_acl_arn": f"arn:aws:wafv2:us-east-1:{ACCOUNT}:regional/webacl/company/a1b2c3d4",
    "allowed_cidrs": ["203.0.113.0/24", "10.1.0.0/16"],
    "vpc": {"vpc_id": "vpc-0a1b2c3d", "subnet_ids": ["subnet-0a1b2c3d", "subnet-1a1b2c3d"]},
}
PRIVATE_API = {
    "deployment": {
        **COMPANY_SETTINGS,
        "access_logs": True,
        "alarm_emails": ["on-call@example.com"],
        "vpc": COMPANY_SETTINGS["vpc"] | {"api_endpoint_id": "vpce-0a1b2c3d"},
    },
    "backends": {"small": {"weights": "s3://example-weights/Qwen3.5-4B/"}},
}
