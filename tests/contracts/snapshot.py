"""Compares a value with its JSON file in `snapshots/`.

A difference is a change to a public contract. If it is intended, run the test again with
`UPDATE_SNAPSHOTS=1` and review the diff. The files in `samples/` are inputs: never rewrite them.
"""

import difflib
import json
import os
import re
from pathlib import Path

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
_PLACEHOLDERS = {
    r"sk-shannon-[0-9a-f]{16}-(\d+-)?[0-9a-f]{48}": r"sk-shannon-<16 hex>-\1<48 hex>",
    r"acct_[0-9a-f]{16}": "acct_<16 hex>",
    r"use_\d{13}[0-9a-f]{12}": "use_<milliseconds><12 hex>",
    r"(?<![0-9a-z])gw[0-9a-f]{12}": "gw<12 hex>",
    r"\b(cus|pi|cs|ch|in|sub|re|resp|msg|rs|fc|call|cred)_\w{16,}": r"\1_<id>",
    r"\b[0-9a-f]{64}\b": "<64 hex>",
    r"\b[0-9a-f]{32}\b": "<32 hex>",
    r"\b\d{10}(\.\d+)?\b": "<seconds>",
    r"\d{4}-\d\d-\d\d[T ][\d:.]+(Z|\+00:00)?": "<timestamp>",
    r"\b\d{4}-\d\d(-\d\d)?\b": "<date>",
    r"day#\d{6}": "day#<6 digits>",
}


def assert_matches_snapshot(name, value):
    path = SNAPSHOT_DIRECTORY / f"{name}.json"
    actual = json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS") == "1":
        path.write_text(actual, encoding="utf-8")
    expected = path.read_text(encoding="utf-8")
    if actual != expected:
        diff = difflib.unified_diff(
            expected.splitlines(keepends=True),
            actual.splitlines(keepends=True),
            path.name,
            "actual",
        )
        raise AssertionError(f"If intended, run with UPDATE_SNAPSHOTS=1:\n{''.join(diff)}")


def normalize_value(value):
    """Replace the random ids and the times in a JSON value with placeholders."""
    if isinstance(value, dict):
        return {normalize_value(key): normalize_value(child) for key, child in value.items()}
    if isinstance(value, list):
        return [normalize_value(child) for child in value]
    if isinstance(value, int) and 10**9 <= value < 10**10:
        return "<seconds: int>"
    if isinstance(value, str):
        for pattern, placeholder in _PLACEHOLDERS.items():
            value = re.sub(pattern, placeholder, value)
    return value


def sort_by_json(values):
    return sorted(values, key=lambda value: json.dumps(value, sort_keys=True))
