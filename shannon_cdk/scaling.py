"""Scales a model's replicas by in-flight requests; SageMaker scales the instances to fit.

Target tracking alone removes the last replica at the first idle moment after a period below its
target, and cannot add the first replica. So two step policies scale to and from zero.
"""

from math import ceil

from aws_cdk import Duration
from aws_cdk import aws_applicationautoscaling as autoscaling
from aws_cdk import aws_cloudwatch as cloudwatch
from constructs import Construct

from shannon_gateway.config import DAY_MINUTES, DAY_NAMES, WEEK_MINUTES
from shannon_gateway.config.vllm_server import VllmServer

_Policy = autoscaling.CfnScalingPolicy
_Target = autoscaling.CfnScalableTarget
_CONCURRENCY_METRIC_TYPE = "SageMakerInferenceComponentConcurrentRequestsPerCopyHighResolution"
_NAMESPACE, _DIMENSION = "AWS/SageMaker", "InferenceComponentName"
_IN_FLIGHT_METRIC = "ConcurrentRequestsPerCopy"
_IDLE_PERIOD_MINUTES = 5  # long enough that the latest period has data, despite metric delay


def make_no_capacity_metric(component: str) -> cloudwatch.Metric:
    return _make_component_metric(component, "NoCapacityInvocationFailures", "Sum")


def make_invocations_metric(component: str) -> cloudwatch.Metric:
    return _make_component_metric(component, "Invocations", "Sum")


def add_autoscaling(scope: Construct, component: str, server: VllmServer) -> Construct:
    """Add `component`'s scaling policies, and return the scalable target.

    The caller must make the target depend on the component, which has to be in service first.
    """
    target = _Target(
        scope,
        "Copies",
        service_namespace="sagemaker",
        resource_id=f"inference-component/{component}",
        scalable_dimension="sagemaker:inference-component:DesiredCopyCount",
        min_capacity=server.backend.min_instances * server.replicas_per_instance,
        max_capacity=server.max_instances * server.replicas_per_instance,
        scheduled_actions=_make_scheduled_actions(server) or None,
    )
    scales_to_zero = not server.backend.min_instances
    predefined_metric = _Policy.PredefinedMetricSpecificationProperty(
        predefined_metric_type=_CONCURRENCY_METRIC_TYPE
    )
    tracking = _Policy.TargetTrackingScalingPolicyConfigurationProperty(
        predefined_metric_specification=None if scales_to_zero else predefined_metric,
        customized_metric_specification=_make_nonzero_in_flight_metric(component)
        if scales_to_zero
        else None,
        target_value=server.backend.concurrent_requests,
        # A new replica takes minutes to start, and reduces the load only after that.
        scale_out_cooldown=300,
        scale_in_cooldown=600,
    )
    _Policy(
        scope,
        "FollowRequests",
        policy_name="follow-requests",
        policy_type="TargetTrackingScaling",
        scaling_target_id=target.ref,
        target_tracking_scaling_policy_configuration=tracking,
    )
    if scales_to_zero:
        _add_scale_from_zero_policy(scope, component, target)
        _add_scale_to_zero_policy(scope, component, target, server.idle_minutes)
    return target


def _make_scheduled_actions(server: VllmServer) -> list[_Target.ScheduledActionProperty]:
    """Return scheduled actions that set the minimum capacity to 1 during `warm_hours`.

    After each interval the minimum returns to 0, and the idle policy scales the model to zero.
    """
    if not (hours := server.backend.warm_hours):
        return []
    return [
        _Target.ScheduledActionProperty(
            scheduled_action_name=f"{name}-{number}",
            schedule=_format_weekly_cron(minute),
            timezone=hours.time_zone,
            scalable_target_action=_Target.ScalableTargetActionProperty(min_capacity=min_capacity),
        )
        for number, (start, end) in enumerate(server.warm_intervals, start=1)
        for name, minute, min_capacity in (("warm", start, 1), ("may-sleep", end, 0))
    ]


def _format_weekly_cron(minute_of_week: int) -> str:
    day, minute = divmod(minute_of_week % WEEK_MINUTES, DAY_MINUTES)
    return f"cron({minute % 60} {minute // 60} ? * {DAY_NAMES[day][:3].upper()} *)"


def _make_nonzero_in_flight_metric(component: str) -> _Policy.CustomizedMetricSpecificationProperty:
    """Return `component`'s in-flight metric without its zero data points.

    Target tracking rounds up, so it keeps one replica, and it takes no action without data. A lower
    bound on the metric would request one replica while the Sleep policy requests zero, and the
    larger request wins.
    """
    query = _Policy.TargetTrackingMetricDataQueryProperty
    dimension = _Policy.TargetTrackingMetricDimensionProperty(name=_DIMENSION, value=component)
    metric = _Policy.TargetTrackingMetricProperty(
        namespace=_NAMESPACE, metric_name=_IN_FLIGHT_METRIC, dimensions=[dimension]
    )
    peak = _Policy.TargetTrackingMetricStatProperty(metric=metric, stat="Maximum")
    return _Policy.CustomizedMetricSpecificationProperty(
        metrics=[
            query(id="in_flight", metric_stat=peak, return_data=False),
            query(id="busy", expression="IF(in_flight > 0, in_flight)", return_data=True),
        ]
    )


def _add_scale_from_zero_policy(scope: Construct, component: str, target: _Target) -> None:
    """Set the replica count to 1 when an invocation finds no capacity.

    The count is exact, because an increment would add a replica for each retry.
    """
    alarm = make_no_capacity_metric(component).create_alarm(
        scope,
        "CalledAsleep",
        alarm_description="Scales the model from zero. It notifies nobody, and needs no action.",
        threshold=1,
        evaluation_periods=1,
        treat_missing_data=cloudwatch.TreatMissingData.NOT_BREACHING,
    )
    step = _Policy.StepAdjustmentProperty(metric_interval_lower_bound=0, scaling_adjustment=1)
    _add_step_policy(scope, "Wake", target, alarm, step)


def _add_scale_to_zero_policy(
    scope: Construct, component: str, target: _Target, idle_minutes: int
) -> None:
    """Set the replica count to 0 after `idle_minutes` without activity.

    An idle replica reports zeros. Missing data counts as activity, so a new endpoint is not scaled
    to zero.
    """
    activity = cloudwatch.MathExpression(
        expression="FILL(in_flight, 1) + FILL(calls, 0) + FILL(refused, 0)",
        using_metrics={
            "in_flight": _make_component_metric(component, _IN_FLIGHT_METRIC, "Maximum"),
            "calls": make_invocations_metric(component),
            "refused": make_no_capacity_metric(component),
        },
        period=Duration.minutes(_IDLE_PERIOD_MINUTES),
    )
    alarm = activity.create_alarm(
        scope,
        "Idle",
        alarm_description="Scales the model to zero. It notifies nobody, and needs no action.",
        comparison_operator=cloudwatch.ComparisonOperator.LESS_THAN_OR_EQUAL_TO_THRESHOLD,
        threshold=0,
        evaluation_periods=ceil(idle_minutes / _IDLE_PERIOD_MINUTES),
        treat_missing_data=cloudwatch.TreatMissingData.NOT_BREACHING,
    )
    step = _Policy.StepAdjustmentProperty(metric_interval_upper_bound=0, scaling_adjustment=0)
    _add_step_policy(scope, "Sleep", target, alarm, step)


def _add_step_policy(
    scope: Construct,
    id: str,
    target: _Target,
    alarm: cloudwatch.Alarm,
    step: _Policy.StepAdjustmentProperty,
) -> None:
    policy = _Policy(
        scope,
        id,
        policy_name=id.lower(),
        policy_type="StepScaling",
        scaling_target_id=target.ref,
        step_scaling_policy_configuration=_Policy.StepScalingPolicyConfigurationProperty(
            adjustment_type="ExactCapacity",
            metric_aggregation_type="Maximum",
            cooldown=60,
            step_adjustments=[step],
        ),
    )
    resource = alarm.node.default_child
    assert isinstance(resource, cloudwatch.CfnAlarm)
    resource.alarm_actions = [policy.ref]


def _make_component_metric(component: str, name: str, statistic: str) -> cloudwatch.Metric:
    return cloudwatch.Metric(
        namespace=_NAMESPACE,
        metric_name=name,
        dimensions_map={_DIMENSION: component},
        statistic=statistic,
        period=Duration.minutes(1),
    )
