"""Everything that MiniStack cannot take, and the change to the template that each case requires.

Every resource type must be in `DEPLOYED_TYPES` or `OMITTED_TYPES`. Two limits need no change here:
MiniStack's API Gateway cannot stream (see api_proxy.py), and its Bedrock has no Chat Completions.
"""

DEPLOYED_TYPES = {
    "AWS::ApiGateway::Deployment",
    "AWS::ApiGateway::GatewayResponse",
    "AWS::ApiGateway::Method",
    "AWS::ApiGateway::Resource",
    "AWS::ApiGateway::RestApi",
    "AWS::ApiGateway::Stage",
    "AWS::CloudFormation::CustomResource",
    "AWS::CloudWatch::Alarm",
    "AWS::CloudWatch::Dashboard",
    "AWS::Cognito::ManagedLoginBranding",
    "AWS::Cognito::UserPool",
    "AWS::Cognito::UserPoolClient",
    "AWS::Cognito::UserPoolDomain",
    "AWS::DynamoDB::Table",
    "AWS::IAM::ManagedPolicy",
    "AWS::IAM::Policy",
    "AWS::IAM::Role",
    "AWS::Lambda::Alias",
    "AWS::Lambda::EventSourceMapping",
    "AWS::Lambda::Function",
    "AWS::Lambda::LayerVersion",
    "AWS::Lambda::Permission",
    "AWS::Lambda::Version",
    "AWS::Logs::LogGroup",
    "AWS::S3::Bucket",
    "AWS::SecretsManager::Secret",
    "AWS::SNS::Topic",
    "AWS::SNS::TopicPolicy",
    "AWS::SQS::Queue",
}
OMITTED_TYPES = {
    "AWS::ApplicationAutoScaling::ScalableTarget": "MiniStack scales only ECS",
    "AWS::ApplicationAutoScaling::ScalingPolicy": "MiniStack scales only ECS",
    "AWS::Logs::QueryDefinition": "not implemented",
    "AWS::S3::BucketPolicy": "it denies plain HTTP, which MiniStack serves",
    "AWS::SageMaker::Endpoint": "not implemented",
    "AWS::SageMaker::EndpointConfig": "not implemented",
    "AWS::SageMaker::InferenceComponent": "not implemented",
    "AWS::SageMaker::Model": "not implemented",
    "AWS::SQS::QueuePolicy": "it denies plain HTTP, which MiniStack serves",
    "Custom::LogRetention": "it applies only to SageMaker's log groups",
}
_UNSUPPORTED_ATTRIBUTES = {"ProviderURL": "https://issuer.invalid"}  # of a user pool


def adapt_template(template, sagemaker_url, package_custom_runtime):
    """Return `template` as MiniStack can deploy it. The roles' policies keep all their actions.

    `package_custom_runtime(function_properties)` returns the S3 key of that function's code with a
    `bootstrap` added.
    """
    resources = template["Resources"]
    types = {resource["Type"] for resource in resources.values()}
    undecided_types = sorted(types - DEPLOYED_TYPES - OMITTED_TYPES.keys())
    assert not undecided_types, f"add {undecided_types} to DEPLOYED_TYPES or OMITTED_TYPES"
    omitted_ids = {id for id, resource in resources.items() if _is_omitted(resource)}
    retained = {id: resource for id, resource in resources.items() if id not in omitted_ids}
    adapted = _replace_references(template | {"Resources": retained}, omitted_ids)
    for resource in adapted["Resources"].values():
        properties = resource.get("Properties", {})
        variables = properties.get("Environment", {}).get("Variables", {})
        # MiniStack ignores the wrapper, and mounts no layers for a custom runtime.
        if "AWS_LAMBDA_EXEC_WRAPPER" in variables:
            properties["Code"]["S3Key"] = package_custom_runtime(properties)
            properties["Runtime"] = "provided.al2023"
            # Our SageMaker emulator checks neither signatures nor IAM.
            variables["AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME"] = sagemaker_url
    return adapted


def _is_omitted(resource):
    if resource["Type"] == "AWS::CloudWatch::Alarm":
        # MiniStack has no metric math, and SageMaker's alarms refer to omitted resources.
        properties = resource["Properties"]
        return "Metrics" in properties or properties.get("Namespace") == "AWS/SageMaker"
    return resource["Type"] in OMITTED_TYPES


def _replace_references(value, omitted_ids):
    """Return a copy of `value` with a placeholder for each reference that MiniStack lacks."""
    match value:
        case {"Ref": id} | {"Fn::GetAtt": [id, _]} if id in omitted_ids:
            return id
        case {"Fn::GetAtt": [_, attribute]} if attribute in _UNSUPPORTED_ATTRIBUTES:
            return _UNSUPPORTED_ATTRIBUTES[attribute]
        case dict():
            copy = {key: _replace_references(item, omitted_ids) for key, item in value.items()}
            if "DependsOn" in copy:
                copy["DependsOn"] = [id for id in copy["DependsOn"] if id not in omitted_ids]
            return copy
        case list():
            return [_replace_references(item, omitted_ids) for item in value]
    return value
