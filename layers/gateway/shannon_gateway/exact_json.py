"""Parses a client's or a model's JSON so that `orjson.dumps` reproduces every integer.

orjson parses an integer outside 64 bits as a rounded float, and cannot serialize such an `int`. So
it is represented by an `orjson.Fragment` of its digits. Only JSON that has one is parsed twice.
"""

import json
from typing import Any, NamedTuple

import orjson

_INTEGER_RANGE = range(-(2**63), 2**64)
_MAX_SERIALIZABLE_DEPTH = 255  # orjson's limit
_INSPECTED_TYPES = {dict, list, float}


class JsonSummary(NamedTuple):
    depth: int  # of nested arrays and objects
    may_be_rounded: bool


def parse_json(data: bytes | str) -> Any:
    """Parse `data` like `orjson.loads`, but without rounding any integer."""
    value = orjson.loads(data)
    summary = summarize_json(value)
    if summary.may_be_rounded and summary.depth <= _MAX_SERIALIZABLE_DEPTH:
        del value
        return reparse_json(data)
    return value


def summarize_json(value: object) -> JsonSummary:
    """Traverse `value`, a result of `orjson.loads`, once."""
    depth, may_be_rounded = 0, False
    level: list[Any] = [value] if type(value) in _INSPECTED_TYPES else []
    while True:
        containers = [member for member in level if type(member) is not float]
        if len(containers) < len(level):
            may_be_rounded |= any(
                type(member) is float and abs(member) >= 2**63 for member in level
            )
        if not containers:
            return JsonSummary(depth, may_be_rounded)
        depth += 1
        level = [
            member
            for container in containers
            for member in (container.values() if type(container) is dict else container)
            if type(member) in _INSPECTED_TYPES
        ]


def reparse_json(data: bytes | str) -> Any:
    """Parse `data`, which orjson has accepted, with the slower parser that keeps every digit."""
    return json.loads(data, parse_int=_parse_integer)


def round_large_integer(value: object) -> object:
    """Return `value` as a float if it is an integer outside 64 bits, else unchanged."""
    return orjson.loads(orjson.dumps(value)) if isinstance(value, orjson.Fragment) else value


def _parse_integer(digits: str) -> int | orjson.Fragment:
    return number if (number := int(digits)) in _INTEGER_RANGE else orjson.Fragment(digits)
