"""Parses and validates the JSON body of a POST request."""

from typing import TypeVar

from flask import abort, request
from pydantic import BaseModel, ValidationError

_Body = TypeVar("_Body", bound=BaseModel)


def parse_json_body(model: type[_Body]) -> _Body:
    try:
        return model.model_validate_json(request.get_data())
    except ValidationError as error:
        first_error = error.errors()[0]
        field = str(first_error["loc"][0]).replace("_", " ") if first_error["loc"] else "body"
        abort(400, f"{field.capitalize()}: {first_error['msg']}.")
