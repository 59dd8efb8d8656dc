"""Descriptions of AWS failures that may be logged."""


class SecretError(Exception):
    """A secret could not be read. The message has its name and AWS's error code, never a value."""

    is_loggable = True

    def __init__(self, name: str, code: str) -> None:
        super().__init__(f"Could not read the secret {name}: {code}")
        self.code = code


def get_error_code(error: BaseException | None) -> str:
    """Return the AWS code of `error`, or its root cause's class name. Both are safe to log."""
    response = getattr(error, "response", None)
    if isinstance(response, dict) and (code := response.get("Error", {}).get("Code")):
        return str(code)
    return get_error_code(error.__cause__) if error and error.__cause__ else type(error).__name__
