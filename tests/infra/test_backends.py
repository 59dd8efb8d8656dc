"""The SageMaker resources in the templates, and how configuration changes affect them."""

import json
import os
import subprocess
import sys

import pytest

from shannon_gateway.config import BackendConfig, load_config
from shannon_gateway.config.vllm_server import VllmServer
from tests.infra.template import REGION, Template, format_arn
from tests.support import ROOT
from tests.support.gateway import write_config
from tests.support.steps import ErrorFrame, Raw

POLICY = "ApplicationAutoScaling::ScalingPolicy"


def get_endpoints(template):
    return json.loads(template.get_environment("api")["SHANNON_ENDPOINTS"])


def get_component(template, backend):
    name = get_endpoints(template)[backend][1]
    return template.get_resource("SageMaker::InferenceComponent", InferenceComponentName=name)


def get_container(template, backend):
    model_id = get_component(template, backend)["Specification"]["ModelName"].partition(".")[0]
    return template.find_resources("SageMaker::Model")[model_id]["PrimaryContainer"]


def get_replica_range(template, backend):
    resource = f"inference-component/{get_endpoints(template)[backend][1]}"
    target = template.get_resource("ApplicationAutoScaling::ScalableTarget", ResourceId=resource)
    return target["MinCapacity"], target["MaxCapacity"]


def get_variant(template, backend):
    endpoint = template.get_resource(
        "SageMaker::Endpoint", EndpointName=get_endpoints(template)[backend][0]
    )
    config = template.find_resources("SageMaker::EndpointConfig")[
        endpoint["EndpointConfigName"].split(".")[0]
    ]
    [variant] = config["ProductionVariants"]
    return variant


def get_step_adjustment(template, alarm):
    [action] = alarm["AlarmActions"]
    scaling = template.find_resources(POLICY)[action]["StepScalingPolicyConfiguration"]
    assert scaling["AdjustmentType"] == "ExactCapacity"
    [step] = scaling["StepAdjustments"]
    return step


def find_changed_resource_types(before, after):
    old, new = before.raw["Resources"], after.raw["Resources"]
    return {(old | new)[id]["Type"] for id in old | new if old.get(id) != new.get(id)}


def run_cdk_app(config_path, outdir, stage="prod"):
    """Run the CDK app in a subprocess as the CDK CLI does, and return the completed process."""
    context = {"catalog": str(config_path), "stage": stage, "aws:cdk:disable-asset-staging": True}
    environment = os.environ | {"CDK_OUTDIR": str(outdir), "CDK_CONTEXT_JSON": json.dumps(context)}
    command = [sys.executable, "-m", "infra"]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_default_config_deploys_one_small_backend(default_template):
    assert list(get_endpoints(default_template)) == ["small"]
    assert get_container(default_template, "small") == {
        "Image": "763104351884.dkr.ecr.us-east-1.amazonaws.com/vllm:server-sagemaker-cuda-v2.8.2",
        "Environment": {
            "SM_VLLM_MODEL": "Qwen/Qwen3.5-4B",
            "SM_VLLM_MAX_MODEL_LEN": "131072",
            "SM_VLLM_TENSOR_PARALLEL_SIZE": "1",
            "SM_VLLM_ENABLE_PROMPT_TOKENS_DETAILS": "true",
            "SM_VLLM_ENABLE_AUTO_TOOL_CHOICE": "true",
            "SM_VLLM_TOOL_CALL_PARSER": "qwen3_coder",
            "SM_VLLM_REASONING_PARSER": "qwen3",
            "SM_VLLM_SSE_KEEP_ALIVE_INTERVAL": "15",
            "SM_VLLM_SCHEDULING_POLICY": "priority",
            "SM_VLLM_MAX_NUM_QUEUED_REQS": "96",
            "SM_VLLM_ENABLE_SCALE_OUT": "true",
            "SM_VLLM_SHUTDOWN_TIMEOUT": "25",
            "SM_VLLM_REVISION": "851bf6e806efd8d0a36b00ddf55e13ccb7b8cd0a",
            "SM_VLLM_MAX_NUM_SEQS": "64",
            "HF_HOME": "/tmp/huggingface",
            "HF_XET_HIGH_PERFORMANCE": "0",
            "OPT_OUT_TRACKING": "true",
            "PROCESS_AUTO_RECOVERY": "false",
            "VLLM_NO_USAGE_STATS": "1",
        },
    }


def test_canary_has_its_own_endpoint_permission_and_alarm(full_template):
    model = load_config(ROOT / "examples/full.toml").models["Qwen3.5-4B"]
    endpoints = get_endpoints(full_template)
    endpoint, component = endpoints[model.canary.backend]
    assert endpoint != endpoints[model.backend][0]
    assert full_template.get_resource("SageMaker::Endpoint", EndpointName=endpoint)
    for resource in f"endpoint/{endpoint}", f"inference-component/{component}":
        arn = format_arn("sagemaker", resource)
        assert full_template.is_allowed("api", "sagemaker:InvokeEndpoint", arn)
    alarms = full_template.find_resources("CloudWatch::Alarm").values()
    alarm_names = [alarm.get("AlarmName", "") for alarm in alarms]
    assert any(name.endswith(f"ModelNotWaking-{model.canary.backend}") for name in alarm_names)


def test_one_invocation_scales_from_zero(default_template):
    [variant] = default_template.get_resource("SageMaker::EndpointConfig")["ProductionVariants"]
    assert variant["ManagedInstanceScaling"]["MinInstanceCount"] == 0
    assert get_replica_range(default_template, "small") == (0, 1)
    alarm = default_template.get_resource(
        "CloudWatch::Alarm", MetricName="NoCapacityInvocationFailures", Period=60
    )
    assert (alarm["ComparisonOperator"], alarm["Threshold"]) == ("GreaterThanOrEqualToThreshold", 1)
    assert alarm["Dimensions"][0]["Value"] == get_endpoints(default_template)["small"][1]
    assert get_step_adjustment(default_template, alarm) == {
        "MetricIntervalLowerBound": 0,
        "ScalingAdjustment": 1,
    }


def test_scales_to_zero_only_after_an_hour_without_invocations(default_template):
    alarm = default_template.get_resource(
        "CloudWatch::Alarm", ComparisonOperator="LessThanOrEqualToThreshold"
    )
    assert get_step_adjustment(default_template, alarm) == {
        "MetricIntervalUpperBound": 0,
        "ScalingAdjustment": 0,
    }
    assert (alarm["Threshold"], alarm["TreatMissingData"]) == (0, "notBreaching")
    assert alarm.get("DatapointsToAlarm") is None  # the default: every data point must breach
    total, *parts = alarm["Metrics"]
    assert total["Expression"] == "FILL(in_flight, 1) + FILL(calls, 0) + FILL(refused, 0)"
    assert {part["Id"]: part["MetricStat"]["Metric"]["MetricName"] for part in parts} == {
        "in_flight": "ConcurrentRequestsPerCopy",
        "calls": "Invocations",
        "refused": "NoCapacityInvocationFailures",
    }
    assert {part["MetricStat"]["Period"] * alarm["EvaluationPeriods"] for part in parts} == {3600}


def test_idle_minutes_is_raised_to_the_startup_time(load_template):
    template = load_template("other-hardware")  # idle_minutes = 15, and startup takes 34
    alarm = template.get_resource(
        "CloudWatch::Alarm", ComparisonOperator="LessThanOrEqualToThreshold"
    )
    assert alarm["EvaluationPeriods"] * alarm["Metrics"][1]["MetricStat"]["Period"] == 35 * 60


def test_target_tracking_ignores_zeros_when_min_capacity_is_zero(full_template):
    for backend in get_endpoints(full_template):
        component = get_endpoints(full_template)[backend][1]
        targets = full_template.find_resources("ApplicationAutoScaling::ScalableTarget")
        [id] = [id for id, item in targets.items() if item["ResourceId"].endswith(component)]
        policy = full_template.get_resource(
            POLICY, PolicyType="TargetTrackingScaling", ScalingTargetId=id
        )
        tracking = policy["TargetTrackingScalingPolicyConfiguration"]
        assert "ConcurrentRequestsPerCopy" in str(tracking)
        if targets[id]["MinCapacity"]:  # with no Sleep policy, zeros must trigger scale-in
            assert "PredefinedMetricSpecification" in tracking
        else:
            source, busy = tracking["CustomizedMetricSpecification"]["Metrics"]
            assert source["MetricStat"]["Metric"]["Dimensions"][0]["Value"] == component
            assert (source["Id"], source["ReturnData"]) == ("in_flight", False)
            assert busy["Expression"] == "IF(in_flight > 0, in_flight)"


def test_warm_hours_raise_min_capacity_early_by_the_startup_time(
    existing_resources_template, default_template
):
    target = existing_resources_template.get_resource("ApplicationAutoScaling::ScalableTarget")
    assert {action["Timezone"] for action in target["ScheduledActions"]} == {"Asia/Seoul"}
    assert {
        item["Schedule"]: item["ScalableTargetAction"] for item in target["ScheduledActions"]
    } == {
        "cron(45 23 ? * SAT *)": {"MinCapacity": 1},
        "cron(0 18 ? * SUN *)": {"MinCapacity": 0},
        "cron(45 23 ? * SUN *)": {"MinCapacity": 1},
        "cron(0 18 ? * MON *)": {"MinCapacity": 0},
    }
    assert "ScheduledActions" not in default_template.get_resource(
        "ApplicationAutoScaling::ScalableTarget"
    )


def test_instance_pools_follow_the_order_of_instance_types(existing_resources_template):
    variant = get_variant(existing_resources_template, "small")
    assert "InstanceType" not in variant
    assert variant["InstancePools"] == [
        {"InstanceType": "ml.g5.2xlarge", "Priority": 1},
        {"InstanceType": "ml.g6e.xlarge", "Priority": 2},
    ]


def test_routing_is_prefix_aware_only_with_several_instances(full_template):
    assert get_variant(full_template, "qwen-4b")["RoutingConfig"] == {
        "RoutingStrategy": "PREFIX_AWARE",
        "PrefixAwareRoutingConfig": {"PrefixLength": 1024, "ConcurrencyThreshold": 64},
    }
    single_instance_routing = get_variant(full_template, "qwen-9b")["RoutingConfig"]
    assert single_instance_routing == {"RoutingStrategy": "LEAST_OUTSTANDING_REQUESTS"}


def test_startup_timeout_scales_with_the_model(full_template):
    for backend, minutes in {"qwen-4b": 20, "qwen-9b": 24, "qwen-122b": 48, "kimi": 60}.items():
        limits = get_component(full_template, backend)["Specification"]["StartupParameters"]
        assert list(limits.values()) == [minutes * 60] * 2


def test_image_mapping_includes_regions_missing_from_the_cdk(default_template):
    accounts = default_template.raw["Mappings"]["ImageAccounts"]
    assert accounts["af-south-1"] == {"account": "626614931356"}
    assert len(accounts) >= 36


def test_only_api_role_can_invoke_regional_bedrock_and_read_backend_keys(
    existing_resources_template,
):
    model = "arn:aws:bedrock:{}::foundation-model/qwen.qwen3-32b-v1:0"
    stream, read = "bedrock:InvokeModelWithResponseStream", "secretsmanager:GetSecretValue"
    key = format_arn("secretsmanager", "secret:url-key-a1B2c3")
    assert existing_resources_template.is_allowed("api", stream, model.format("us-east-1"))
    assert existing_resources_template.is_allowed("api", read, key)
    assert not existing_resources_template.is_allowed("api", stream, model.format("us-west-2"))
    assert not existing_resources_template.is_allowed("console", stream, model.format("us-east-1"))
    assert not existing_resources_template.is_allowed("console", read, key)
    assert list(get_endpoints(existing_resources_template)) == ["small", "theirs"]


def test_endpoint_update_retains_the_instance_count(full_template):
    assert all(
        item["RetainAllVariantProperties"]
        for item in full_template.find_resources("SageMaker::Endpoint").values()
    )


def test_vllm_keep_alive_comments_do_not_change_the_response(api_client, vllm):
    keep_alive = Raw(b": keep-alive\n\n")
    vllm.queue_script(keep_alive, "Hello", keep_alive, " again")
    assert api_client.post_chat().json()["choices"][0]["message"]["content"] == "Hello again"
    vllm.queue_script(keep_alive, ErrorFrame("Invalid JSON schema", 400))
    assert api_client.post_chat().status_code == 400


def test_replica_limits_and_gpu_counts_match_the_instances(full_template):
    assert get_replica_range(full_template, "qwen-4b") == (1, 4)
    assert get_replica_range(full_template, "qwen-35b") == (0, 2)
    for backend, gpus in {"qwen-35b": 2, "qwen-122b": 4, "kimi": 8}.items():
        requirements = get_component(full_template, backend)["Specification"][
            "ComputeResourceRequirements"
        ]
        assert requirements["NumberOfAcceleratorDevicesRequired"] == gpus
        assert get_container(full_template, backend)["Environment"][
            "SM_VLLM_TENSOR_PARALLEL_SIZE"
        ] == str(gpus)


def test_weights_load_from_s3_or_from_the_hub_with_a_token(full_template):
    s3_container = get_container(full_template, "qwen-4b-spare")
    assert (
        s3_container["ModelDataSource"]["S3DataSource"]["S3Uri"]
        == "s3://example-weights/Qwen3.5-4B/"
    )
    assert s3_container["Environment"]["SM_VLLM_MODEL"] == "/opt/ml/model"
    token = get_container(full_template, "kimi")["Environment"]["HF_TOKEN"]
    assert token.startswith("{{resolve:secretsmanager:shannon/hugging-face-token:")
    assert get_container(full_template, "deepseek")["Environment"][
        "SM_VLLM_NO_ENABLE_FLASHINFER_AUTOTUNE"
    ]


def test_role_can_pull_a_custom_image(existing_resources_template):
    assert get_container(existing_resources_template, "small")["Image"].endswith(
        "eu-west-1.amazonaws.com/team/vllm:1"
    )
    assert "arn:aws:ecr:eu-west-1:123456789012:repository/team/vllm" in str(
        existing_resources_template.find_resources("IAM::Policy")
    )


def test_api_role_can_invoke_exactly_its_endpoints(full_template):
    granted = {
        resource for action, resource in full_template.get_grants("api") if "sagemaker" in action
    }
    assert granted == {
        format_arn("sagemaker", resource)
        for endpoint, component in get_endpoints(full_template).values()
        for resource in (f"endpoint/{endpoint}", f"inference-component/{component}")
    }


def test_policy_for_max_endpoints_fits_the_iam_size_limit(full_template):
    """A role's inline policies share 10,240 characters. Each managed one has 6,144 of its own."""
    assert "sagemaker:InvokeEndpoint" not in str(full_template.find_resources("IAM::Policy"))
    document = full_template.get_resource("IAM::ManagedPolicy")["PolicyDocument"]
    [statement] = document["Statement"]
    name = VllmServer("b" * 32, BackendConfig(context_window=1)).build_endpoint_name(
        "shannon-" + "s" * 16
    )
    longest = format_arn("sagemaker", f"inference-component/{name}").replace(
        REGION, "ap-southeast-7"
    )
    largest_policy = {"Statement": [statement | {"Resource": [longest] * 2 * 20}]}
    assert len(json.dumps(document | largest_policy, separators=(",", ":"))) <= 6144


def test_price_plan_prompt_and_enabled_edits_change_no_endpoint(default_template, tmp_path):
    edits = {
        "plans": {"free": {"daily_tokens": 5}},
        "models": {
            "shannon-3": {"price": 9, "system_prompt": "Be brief."},
            "Qwen3.5-4B": {"enabled": False},
        },
        "backends": {"small": {"usd_per_hour": 1.5}},
    }
    result = run_cdk_app(write_config(tmp_path / "edited.toml", edits), tmp_path / "out")
    assert result.returncode == 0, result.stderr
    changed_types = find_changed_resource_types(default_template, Template(tmp_path / "out"))
    # A layer differs only if its source was edited during the test run.
    assert changed_types - {"AWS::Lambda::LayerVersion"} == {
        "AWS::Lambda::Function",
        "AWS::Lambda::Version",
        "AWS::Lambda::Alias",
        "AWS::CloudWatch::Dashboard",
    }


def test_instance_type_change_creates_new_endpoint_before_deleting_old(
    default_template, load_template
):
    after = load_template("other-hardware")
    assert get_endpoints(after)["small"][0] != get_endpoints(default_template)["small"][0]
    for kind in ("Model", "EndpointConfig", "Endpoint", "InferenceComponent"):
        assert not default_template.find_resources(
            f"SageMaker::{kind}"
        ).keys() & after.find_resources(f"SageMaker::{kind}")
    dependencies = after.resources[after.get_function_id("api")]["DependsOn"]
    assert after.find_resources("SageMaker::InferenceComponent").keys() < set(dependencies)
    assert after.find_resources("IAM::ManagedPolicy").keys() < set(dependencies)
    assert not default_template.find_resources("Lambda::Version").keys() & after.find_resources(
        "Lambda::Version"
    )
    # The permission to invoke the old endpoint must remain until the function has switched.
    common_ids = default_template.get_policies().keys() & after.get_policies()
    assert all(default_template.resources[id] == after.resources[id] for id in common_ids)


def test_two_stages_share_no_resource_name(default_template, load_template):
    def get_resource_names(template):
        scoped_to_a_parent = {"PolicyName", "MetricName", "VariantName"}
        return {
            (resource["Type"], value)
            for resource in template.resources.values()
            for key, value in resource.get("Properties", {}).items()
            if key.endswith("Name") and key not in scoped_to_a_parent
            if value.partition(".")[0] not in template.resources  # a reference
            if resource["Type"] not in ("AWS::Lambda::Alias", "AWS::Lambda::Permission")
        }

    assert len(get_resource_names(default_template)) > 20
    assert not get_resource_names(default_template) & get_resource_names(
        load_template("private-dev-stage")
    )


@pytest.mark.parametrize(
    ("edits", "stage", "message"),
    [
        ({"backends": {"small": {"gpus": 2}}}, "prod", "backends.small.gpus: expected at most 1"),
        ({"plans": {"free": {"daily": 1}}}, "prod", "plans.free.daily: unknown key"),
        ({}, "My Stage", "stage: expected up to 16"),
    ],
)
def test_invalid_config_fails_synthesis_and_names_the_key(tmp_path, edits, stage, message):
    result = run_cdk_app(write_config(tmp_path / "bad.toml", edits), tmp_path / "out", stage)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_region_without_a_known_image_fails_before_synthesis(tmp_path, monkeypatch):
    monkeypatch.setenv("CDK_DEFAULT_REGION", "xx-new-1")
    result = run_cdk_app(ROOT / "gateway.toml", tmp_path / "out")
    assert "backends.small.image: expected a full ECR URI" in result.stderr
    assert "xx-new-1" in result.stderr
    assert not (tmp_path / "out").exists()
