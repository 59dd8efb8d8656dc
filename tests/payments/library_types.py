"""Validates JSON against the type annotations of Stripe's library, generated from Stripe's API.

A mismatch is an unknown field or parameter, a value of the wrong type or outside its enumeration,
or a missing required parameter. The emulator's objects omit the fields that the gateway does not
read: the library raises if it reads one.
"""

import sys
import types
import typing
from functools import cache
from importlib import import_module

import flask
import stripe
import typing_extensions
from stripe._object_classes import get_object_class

from shannon_cli.sandbox.emulators.stripe import api


def collect_mismatches(app):
    """Return a list that receives the mismatches in the requests and responses of `app`."""
    mismatches = []

    @app.after_request
    def check_response(response):
        if flask.request.path.startswith("/v1/") and response.status_code == 200:
            mismatches.extend(find_object_mismatches(response.json))
            mismatches.extend(_find_request_mismatches(flask.request))
        return response

    return mismatches


def find_object_mismatches(stripe_object):
    if stripe_object["object"] == "list":
        return [
            mismatch
            for member in stripe_object["data"]
            for mismatch in find_object_mismatches(member)
        ]
    object_type = get_object_class("V1", stripe_object["object"])
    return list(
        _check_value(stripe_object, object_type, stripe_object["object"], object_type.__module__)
    )


def _find_request_mismatches(request):
    collection, object_id, action = api.PATH_PATTERN.fullmatch(
        request.path.removeprefix("/v1/")
    ).groups()
    verbs = {"GET": ("List", "Retrieve"), "POST": ("Create", "Update"), "DELETE": ("", "Delete")}
    verb = "Expire" if action else verbs[request.method][bool(object_id)]
    if (collection, verb) == ("subscriptions", "Delete"):
        verb = "Cancel"
    return find_parameter_mismatches(api.OBJECT_TYPES[collection], verb, api.parse_parameters())


def find_parameter_mismatches(object_type, verb, parameters):
    *package, noun = object_type.split(".")
    name = noun.title().replace("_", "") + verb + "Params"
    expected = getattr(import_module(".".join(["stripe.params", *package])), name)
    return list(_check_value(parameters, expected, name, expected.__module__))


def _check_value(value, expected, path, module):
    expected = _resolve_annotation(expected, module)
    origin, arguments = typing.get_origin(expected), typing.get_args(expected)
    if origin in (typing.Union, types.UnionType):
        options = _list_union_members(arguments, module)
        yield from min(
            (list(_check_value(value, member, path, module)) for member in options), key=len
        )
    elif origin is typing.Literal:
        if value not in arguments:
            yield f"{path}: {value!r} is not one of {arguments}"
    elif origin is list and isinstance(value, list):
        for item in value:
            yield from _check_value(item, arguments[0], f"{path}[]", module)
    elif origin is stripe.ListObject and isinstance(value, dict):
        yield from find_object_mismatches(value)
    elif origin is not None and origin is not list and isinstance(value, dict):  # metadata
        yield from (
            f"{path}.{key}: not a string" for key in value if not isinstance(value[key], str)
        )
    elif isinstance(value, dict) and getattr(expected, "__annotations__", None):
        yield from _check_fields(value, expected, path)
    elif type(value) is not expected:
        yield f"{path}: {value!r} is not {expected}"


def _list_union_members(arguments, module):
    """Resolve `arguments`, dropping the `str` that the library adds to each enumeration."""
    options = [_resolve_annotation(option, module) for option in arguments]
    literals = [member for member in options if typing.get_origin(member) is typing.Literal]
    has_literal = any(typing.get_args(member) != ("",) for member in literals)
    return [option for option in options if not (has_literal and option is str)]


def _check_fields(value, expected, path):
    fields = expected.__annotations__
    for name in getattr(expected, "__required_keys__", set()) - {*value}:
        yield f"{path}.{name}: missing"
    for name, item in value.items():
        if name in fields:
            yield from _check_value(item, fields[name], f"{path}.{name}", expected.__module__)
        else:
            yield f"{path}.{name}: unknown"


def _resolve_annotation(expected, module):
    if isinstance(expected, typing.ForwardRef):
        expected = expected.__forward_arg__
    if isinstance(expected, str):
        expected = _evaluate_annotation(expected, module)
    if typing.get_origin(expected) is typing_extensions.NotRequired:
        return _resolve_annotation(typing.get_args(expected)[0], module)
    return expected


class _AnnotationNamespace(dict):
    """Resolves the class names that the library imports only under `TYPE_CHECKING`."""

    def __missing__(self, name):
        if name == "UntypedStripeObject":
            return getattr(import_module("stripe._stripe_object"), name)
        if not name[0].isupper():
            raise KeyError(name)
        name = name.removesuffix("Resource")
        return getattr(stripe, name, None) or getattr(import_module(self["__package__"]), name)


@cache
def _evaluate_annotation(annotation, module):
    return eval(annotation, {}, _AnnotationNamespace(vars(sys.modules[module])))
