"""The child process of `schema_validation`. It is run as a script, and never imported.

Each line of standard input has the arguments of `find_first_violation`, as a JSON object, and each
line of standard output has its result. The kernel terminates a process that exceeds a limit below.
"""

import json
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

import jsonschema_rs

_MAX_CPU_SECONDS = 0.5  # per line
_MAX_DATA_BYTES = 64 * 2**20
_MAX_MESSAGE_CHARACTERS = 200


def find_first_violation(schemas: dict[str, Any], outputs: list[list[str]]) -> str | None:
    """Describe the first violation in `outputs`, each a label, a key of `schemas` and JSON text."""
    for label, key, text in outputs:
        if violation := _find_violation(schemas[key], text):
            return f"in {label}, {violation}"
    return None


def _find_violation(schema: dict[str, Any], text: str) -> str | None:
    try:
        instance = json.loads(text)
    except json.JSONDecodeError as error:
        return f"the text is not valid JSON ({error})"
    try:
        validator = jsonschema_rs.validator_for(
            schema, validate_formats=True, offline=True, mask="the value"
        )
    except (ValueError, jsonschema_rs.ReferencingError):  # an invalid schema, or an external $ref
        return None
    try:
        validator.validate(instance)
    except jsonschema_rs.ValidationError as error:
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded):
            return None
        rule = "/".join(map(str, ["#", *error.schema_path]))[-_MAX_MESSAGE_CHARACTERS:]
        path = "/".join(map(str, ["#", *error.instance_path]))[:_MAX_MESSAGE_CHARACTERS]
        return f"{path} violates the rule {rule} ({error.message[:_MAX_MESSAGE_CHARACTERS]})"
    return None


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS rejects the limit
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_DATA_BYTES, _MAX_DATA_BYTES))
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, _MAX_CPU_SECONDS)
        print(json.dumps(find_first_violation(**json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
