"""Resolves a template's intrinsic functions as CloudFormation would, for a fake AWS account."""

import json
import re
from fnmatch import fnmatchcase

ACCOUNT, REGION = "123456789012", "us-east-1"
_PSEUDO_PARAMETERS = {
    "AWS::AccountId": ACCOUNT,
    "AWS::Partition": "aws",
    "AWS::Region": REGION,
    "AWS::StackId": f"arn:aws:cloudformation:{REGION}:{ACCOUNT}:stack/name/uuid",
    "AWS::URLSuffix": "amazonaws.com",
}
_ARNS = {
    "AWS::DynamoDB::Table": ("dynamodb", "table/"),
    "AWS::Lambda::Function": ("lambda", "function:"),
    "AWS::Logs::LogGroup": ("logs", "log-group:"),
}


def format_arn(service, resource):
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"


class Template:
    """A resolved template.

    `Ref` becomes the logical id, and `Fn::GetAtt` becomes `ID.Attribute`.
    """

    def __init__(self, directory):
        [self.path] = directory.glob("*.template.json")
        self.raw = json.loads(self.path.read_bytes())
        self.resources = self._resolve_intrinsics(self.raw["Resources"])
        self.outputs = {
            key: output["Value"]
            for key, output in self._resolve_intrinsics(self.raw["Outputs"]).items()
        }

    def find_resources(self, kind):
        """Return the properties of each resource of type `AWS::<kind>`, by logical id."""
        return {
            id: resource.get("Properties", {})
            for id, resource in self.resources.items()
            if resource["Type"] == f"AWS::{kind}"
        }

    def get_resource(self, kind, **properties):
        [resource] = [
            candidate
            for candidate in self.find_resources(kind).values()
            if properties.items() <= candidate.items()
        ]
        return resource

    def get_function_id(self, name):
        [id] = [id for id in self.find_resources("Lambda::Function") if name in id.lower()]
        return id

    def get_function(self, name):
        return self.resources[self.get_function_id(name)]["Properties"]

    def get_environment(self, name):
        return self.get_function(name).get("Environment", {}).get("Variables", {})

    def get_policies(self):
        return self.find_resources("IAM::Policy") | self.find_resources("IAM::ManagedPolicy")

    def get_grants(self, function):
        """Return every (action, resource) of `function`'s role. Assert that it embeds no policy."""
        role_id = self.get_function(function)["Role"].removesuffix(".Arn")
        role_keys = set(self.resources[role_id]["Properties"]) - {"PermissionsBoundary", "Tags"}
        assert role_keys == {"AssumeRolePolicyDocument"}
        return {
            (action, resource)
            for policy in self.get_policies().values()
            if role_id in policy["Roles"]
            for statement in policy["PolicyDocument"]["Statement"]
            if statement["Effect"] == "Allow"
            for action in _ensure_list(statement["Action"])
            for resource in _ensure_list(statement["Resource"])
        }

    def is_allowed(self, function, action, resource):
        grants = self.get_grants(function)
        return any(fnmatchcase(action, a) and fnmatchcase(resource, r) for a, r in grants)

    def _resolve_intrinsics(self, value):
        match value:
            case {"Ref": id}:
                is_secret = self._get_resource_type(id) == "AWS::SecretsManager::Secret"
                return (
                    format_arn("secretsmanager", f"secret:{id}")
                    if is_secret
                    else _PSEUDO_PARAMETERS.get(id, id)
                )
            case {"Fn::GetAtt": [id, "Arn"]} if self._get_resource_type(id) in _ARNS:
                service, prefix = _ARNS[self._get_resource_type(id)]
                return format_arn(service, prefix + id)
            case {"Fn::GetAtt": [id, attribute]}:
                return f"{id}.{attribute}"
            case {"Fn::Join": [separator, parts]}:
                return separator.join(self._resolve_intrinsics(parts))
            case {"Fn::Select": [index, {"Fn::Split": [separator, text]}]}:
                return self._resolve_intrinsics(text).split(separator)[index]
            case {"Fn::FindInMap": [name, *keys]}:
                top, second = self._resolve_intrinsics(keys)
                return self.raw["Mappings"][name][top][second]
            case {"Fn::Sub": text}:
                return re.sub(r"\$\{(.+?)}", lambda name: _PSEUDO_PARAMETERS[name[1]], text)
            case dict():
                return {key: self._resolve_intrinsics(item) for key, item in value.items()}
            case list():
                return [self._resolve_intrinsics(item) for item in value]
        return value

    def _get_resource_type(self, id):
        return self.raw["Resources"].get(id, {}).get("Type")


def _ensure_list(value):
    return value if isinstance(value, list) else [value]
