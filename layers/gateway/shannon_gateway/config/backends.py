"""The `[backends.NAME]` and `[deployment]` tables."""

import re
from ipaddress import ip_network
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, model_validator

from shannon_gateway.config.base import ConfigSection, NonNegativeInt, PositiveInt
from shannon_gateway.config.warm_hours import WarmHours

# Options that other backend keys set, or whose values the gateway depends on.
_RESERVED_VLLM_OPTIONS = {
    "model",
    "port",
    "max_model_len",
    "tensor_parallel_size",
    "tool_call_parser",
    "reasoning_parser",
    "enable_prompt_tokens_details",
}
_LOOPBACK = r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d{1,5})?"
_PATH = r"(/[\w.~%:@+=/-]*)?"


def _make_pattern_validator(pattern: str, expected: str) -> AfterValidator:
    """Return a validator that requires a full match of `pattern`.

    Its error never includes the value, which may be a secret pasted by mistake.
    """

    def validate_value(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"expected {expected}")
        return value

    return AfterValidator(validate_value)


def _normalize_vllm_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with snake_case names, such as `a_b` for `--a-b`. Reject reserved names."""
    normalized = {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}
    for name in normalized:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise ValueError(f"expected an option of `vllm serve`; got '{name}'")
        if name in _RESERVED_VLLM_OPTIONS:
            raise ValueError(f"expected no '{name}', since the stack sets it")
    return normalized


def _validate_instance_types(types: tuple[str, ...]) -> tuple[str, ...]:
    if not 1 <= len(set(types)) == len(types) <= 5:
        raise ValueError(f"expected one to five different types; got {', '.join(types) or 'none'}")
    return types


def has_same_basename(first: str, second: str) -> bool:
    return _get_basename(first) == _get_basename(second)


def _get_basename(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].lower()


def _normalize_cidr(cidr: str) -> str:
    try:
        return str(ip_network(cidr))
    except ValueError:
        raise ValueError("expected a CIDR block with no host bits, as in 203.0.113.0/24") from None


def _normalize_base_url(url: str) -> str:
    """Return the OpenAI SDK's `base_url` for `url`, which may be the server root or the route."""
    base = url.rstrip("/")
    return f"{base}/v1" if base.count("/") == 2 else base.removesuffix("/chat/completions")


_Url = Annotated[
    str,
    _make_pattern_validator(
        rf"(https://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{{1,5}})?|http://{_LOOPBACK}){_PATH}",
        "a URL such as https://llm.example.com/v1, with no password and no query; "
        "http:// is only for localhost",
    ),
    AfterValidator(_normalize_base_url),
]
_BedrockModel = Annotated[
    str,
    _make_pattern_validator(
        r"(?!(global|apac|us-gov|[a-z]{2})\.)[a-z0-9-]+\.[a-z0-9.:-]+",
        "a model's id such as openai.gpt-oss-120b-1:0, and not an ARN or an inference profile, "
        "which may send prompts to another region",
    ),
]
_Weights = Annotated[
    str,
    _make_pattern_validator(
        r"[\w.-]+/[\w.-]+|s3://[a-z0-9.-]+/(?!.*\.tar\.gz$)[\w./=+-]+",
        "a Hugging Face id such as Qwen/Qwen3.5-4B, or an S3 prefix such as s3://bucket/Qwen3.5-4B/",
    ),
]
_SageMakerName = Annotated[
    str, _make_pattern_validator(r"[a-zA-Z0-9][a-zA-Z0-9-]{0,62}", "its name, not its ARN")
]
_SecretName = Annotated[
    str,
    _make_pattern_validator(
        r"(?!hf_[a-zA-Z]{30})[\w/+=.@-]+", "the name of a secret in Secrets Manager"
    ),
]
_KeySecretName = Annotated[
    _SecretName,
    _make_pattern_validator(
        r"(?!(sk|gsk|csk|xai|fw|nvapi)[-_][\w-]{20}).+", "the name of a secret, not the key"
    ),
]
_InstanceType = Annotated[
    str,
    _make_pattern_validator(
        r"ml\.[gp]\d[a-z0-9-]*\.\d*xlarge", "a GPU instance type such as ml.g5.2xlarge"
    ),
]
_InstanceTypes = Annotated[
    tuple[_InstanceType, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    AfterValidator(_validate_instance_types),
    Field(validation_alias=AliasChoices("instance_type", "instance_types")),
]
_Image = Annotated[
    str,
    _make_pattern_validator(
        r"\w[\w.-]*|\d{12}\.dkr\.ecr\.[a-z0-9.-]+/[a-z0-9._/-]+(:[\w.-]+|@sha256:\w+)",
        "a tag of AWS's vllm image, or the full URI of an image in ECR",
    ),
]
_Host = Annotated[
    str,
    _make_pattern_validator(
        r"([a-z0-9-]+\.)+[a-z0-9-]+", "a lower-case host name such as llm.example.com"
    ),
]
_Certificate = Annotated[
    str,
    _make_pattern_validator(
        r"arn:[\w-]+:acm:[\w-]+:\d{12}:certificate/[\w-]+", "the ARN of an ACM certificate"
    ),
]
_SecretArn = Annotated[
    str,
    _make_pattern_validator(
        r"arn:[\w-]+:secretsmanager:[\w-]+:\d{12}:secret:\S+-\w{6}", "a secret's full ARN"
    ),
]
_KmsKeyArn = Annotated[
    str,
    _make_pattern_validator(
        r"arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+", "the ARN of a KMS key, not of an alias"
    ),
]
_PolicyArn = Annotated[
    str,
    _make_pattern_validator(
        r"arn:[\w-]+:iam::(\d{12}|aws):policy/[\w+=,.@/-]+", "the ARN of a managed IAM policy"
    ),
]
_WebAclArn = Annotated[
    str,
    _make_pattern_validator(
        r"arn:[\w-]+:wafv2:[\w-]+:\d{12}:regional/webacl/[\w-]+/[\w-]+",
        "the ARN of a regional web ACL, not of one for CloudFront",
    ),
]
_TagKey = Annotated[
    str,
    _make_pattern_validator(
        r"(?!(?i:aws):)[\w .:/=+@-]{1,128}",
        "a tag key of 1 to 128 letters, digits, spaces and _.:/=+@-, without the prefix aws:",
    ),
]
_TagValue = Annotated[
    str,
    _make_pattern_validator(
        r"[\w .:/=+@-]{1,256}", "a tag value of 1 to 256 letters, digits, spaces and _.:/=+@-"
    ),
]
_Cidr = Annotated[str, AfterValidator(_normalize_cidr)]
_VpcId = Annotated[
    str, _make_pattern_validator(r"vpc-[0-9a-f]{8,17}", "an id such as vpc-0a1b2c3d")
]
_SubnetId = Annotated[
    str, _make_pattern_validator(r"subnet-[0-9a-f]{8,17}", "an id such as subnet-0a1b2c3d")
]
_VpcEndpointId = Annotated[
    str, _make_pattern_validator(r"vpce-[0-9a-f]{8,17}", "an id such as vpce-0a1b2c3d")
]
_Email = Annotated[str, _make_pattern_validator(r"[^@\s]+@[^@\s]+", "an e-mail address")]
_StrictBool = Annotated[bool, Field(strict=True)]
_Name = Annotated[str, Field(min_length=1)]
_Usd = Annotated[float, Field(strict=True, ge=0, le=10**4)]
_Size = Annotated[float, Field(strict=True, gt=0, le=10**6)]
BackendFeature = Literal["image", "response_format"]
ServerType = Literal[
    "vllm",
    "llama.cpp",
    "ollama",
    "lmstudio",
    "sglang",
    "tgi",
    "openrouter",
    "groq",
    "deepseek",
    "mistral",
    "gemini",
    "openai",
    "other",
]


class BackendPrice(ConfigSection):
    """The operator's cost on a backend that bills per token, in USD per million tokens."""

    input: _Usd
    output: _Usd


class BackendConfig(ConfigSection):
    """One model server: `weights` to deploy, an existing `endpoint`, a `url`, or `bedrock`."""

    context_window: PositiveInt
    max_output_tokens: PositiveInt | None = None  # includes reasoning tokens
    # Overrides the name derived from `weights`, `model` or `bedrock`.
    weights_name: str | None = None
    # Use `supported_features`, which applies the default.
    accepts: frozenset[BackendFeature] | None = None
    adapters: tuple[_Name, ...] = ()  # the LoRA adapters of a server that the stack does not start

    endpoint: _SageMakerName | None = None
    component: _SageMakerName | None = None

    url: _Url | None = None  # no trailing slash; `/chat/completions` is appended
    model: _Name | None = None
    key_secret: _KeySecretName | None = None
    server: ServerType | None = None
    bedrock: _BedrockModel | None = None
    price: BackendPrice | None = None

    weights: _Weights | None = None
    weights_gb: _Size | None = None  # see `gpu_fit`
    kv_cache_kb_per_token: _Size | None = None
    token_secret: _SecretName | None = None
    instance_types: _InstanceTypes = ("ml.g5.2xlarge",)  # in order of preference
    gpus: PositiveInt | None = None  # per replica; by default all of an instance's GPUs
    min_instances: NonNegativeInt = 0
    max_instances: PositiveInt | None = None  # by default 1, or min_instances
    # See `VllmServer.idle_minutes`.
    idle_minutes: Annotated[PositiveInt, Field(ge=15, le=1440)] = 60
    # By default, derived from GPU memory.
    start_minutes: Annotated[PositiveInt, Field(le=60)] | None = None
    warm_hours: WarmHours | None = None
    concurrent_requests: PositiveInt = 16  # per replica; exceeding it triggers a scale-out
    usd_per_hour: _Usd | None = None
    image: _Image = "server-sagemaker-cuda-v2.8.2"
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    vllm: Annotated[dict[str, Any], AfterValidator(_normalize_vllm_options)] = Field(default={})

    @property
    def is_deployed(self) -> bool:
        return bool(self.weights or self.endpoint or self.url or self.bedrock)

    @property
    def is_loopback(self) -> bool:
        return bool(re.fullmatch(rf"https?://{_LOOPBACK}{_PATH}", self.url or ""))

    @property
    def supported_features(self) -> frozenset[BackendFeature]:
        """Return the features supported besides text and tools. Bedrock defaults to none."""
        if self.accepts is not None:
            return self.accepts
        return frozenset() if self.bedrock else frozenset({"image", "response_format"})

    @property
    def is_bedrock_gpt_oss(self) -> bool:
        return (self.bedrock or "").startswith("openai.gpt-oss")

    @property
    def supports_tools(self) -> bool:
        """Return whether it can call tools. vLLM rejects them without a `tool_parser`."""
        return bool(self.tool_parser or self.bedrock or (self.url and self.server != "vllm"))

    @property
    def supports_reasoning(self) -> bool:
        return bool(self.reasoning_parser) or self.is_bedrock_gpt_oss

    @property
    def effective_weights_name(self) -> str:
        """Return the name of its weights, or "" if no key names them."""
        return self.weights_name or self.weights or self.model or self.bedrock or ""

    def has_same_weights(self, other: "BackendConfig") -> bool:
        """Return whether both backends name their weights, and the names match."""
        name = self.effective_weights_name
        return bool(name) and has_same_basename(name, other.effective_weights_name)

    @model_validator(mode="after")
    def _validate_single_kind(self) -> Self:
        kinds = {
            "weights": self.weights,
            "an endpoint": self.endpoint,
            "a url": self.url,
            "bedrock": self.bedrock,
        }
        configured = [kind for kind, value in kinds.items() if value]
        if len(configured) > 1:
            raise ValueError(f"expected {configured[0]} or {configured[1]}, not both")
        return self

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if self.component and not self.endpoint:
            raise ValueError("expected the endpoint that the component is on")
        if self.url and not self.model:
            raise ValueError("expected model, the name that the server at the url gives it")
        if (self.model or self.key_secret or self.server) and not self.url:
            raise ValueError("expected a url, since model, key_secret and server describe one")
        if self.price and not (self.url or self.bedrock):
            raise ValueError("expected a price only with a url or bedrock; see usd_per_hour")
        if self.adapters and not (self.url or self.endpoint):
            raise ValueError(
                "expected adapters only with a url or an endpoint; see vllm.lora_modules"
            )
        if self.warm_hours and (self.min_instances or (self.is_deployed and not self.weights)):
            raise ValueError("expected warm_hours only with weights and min_instances = 0")
        if self.max_instances and self.max_instances < self.min_instances:
            raise ValueError(
                f"expected max_instances to be at least min_instances ({self.min_instances}); "
                f"got {self.max_instances}"
            )
        return self


class Vpc(ConfigSection):
    vpc_id: _VpcId
    subnet_ids: Annotated[tuple[_SubnetId, ...], Field(min_length=1, max_length=16)]
    api_endpoint_id: _VpcEndpointId | None = None  # an execute-api endpoint; makes the API private


class Deployment(ConfigSection):
    api_memory_mb: Annotated[PositiveInt, Field(ge=256, le=10_240)] = 256
    api_concurrency: PositiveInt | None = None
    log_days: PositiveInt = 30
    access_logs: _StrictBool = False
    alarm_emails: tuple[_Email, ...] = ()
    domain: _Host | None = None
    certificate_arn: _Certificate | None = None
    hosted_zone_id: (
        Annotated[str, _make_pattern_validator(r"Z[A-Z0-9]+", "a Route 53 zone's id")] | None
    ) = None
    # For deploying with restored or retained data.
    existing_table: (
        Annotated[str, _make_pattern_validator(r"[\w.-]{3,255}", "its name, not its ARN")] | None
    ) = None
    existing_key_secret: _SecretArn | None = None
    tags: Annotated[dict[_TagKey, _TagValue], Field(max_length=50)] = Field(default={})
    kms_key_arn: _KmsKeyArn | None = None
    permissions_boundary_arn: _PolicyArn | None = None
    web_acl_arn: _WebAclArn | None = None
    # An explicit empty list is rejected, since it could mean all clients or none.
    allowed_cidrs: Annotated[tuple[_Cidr, ...], Field(min_length=1)] = ()
    vpc: Vpc | None = None

    @property
    def api_endpoint_id(self) -> str | None:
        return self.vpc.api_endpoint_id if self.vpc else None

    @property
    def arn_regions(self) -> dict[str, str]:
        """Map each key whose resource must be in the stack's region to its ARN's region."""
        arns = {
            "certificate_arn": self.certificate_arn,
            "kms_key_arn": self.kms_key_arn,
            "web_acl_arn": self.web_acl_arn,
        }
        return {key: arn.split(":")[3] for key, arn in arns.items() if arn}

    @model_validator(mode="after")
    def _validate_domain_certificate(self) -> Self:
        if bool(self.domain) != bool(self.certificate_arn or self.hosted_zone_id):
            raise ValueError("expected a domain together with certificate_arn or hosted_zone_id")
        return self
