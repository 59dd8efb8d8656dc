"""Finds the handler for a method and a path."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from shannon_gateway import errors
from shannon_gateway.api.http_context import HttpContext

Handler = Callable[[HttpContext], None]


@dataclass(frozen=True)
class Route:
    """A route. `{name}` in `path` matches any text, which is stored in `path_parameters`."""

    method: str
    path: str
    handler: Handler


class Router:
    """Dispatches requests. Exact paths take precedence, then patterns from longest to shortest."""

    def __init__(self, routes: Iterable[Route]) -> None:
        self._handlers: dict[str, dict[str, Handler]] = {}
        for route in routes:
            self._handlers.setdefault(route.path, {})[route.method] = route.handler
        paths = sorted((path for path in self._handlers if "{" in path), key=len, reverse=True)
        self._patterns = {path: re.sub(r"{(\w+)}", r"(?P<\1>.+)", path) for path in paths}

    def dispatch_request(self, http_context: HttpContext) -> None:
        path, http_context.path_parameters = self._match_path(http_context.path)
        http_context.log_record.endpoint = path
        handlers = self._handlers[path]
        if handler := handlers.get("GET" if http_context.method == "HEAD" else http_context.method):
            return handler(http_context)
        error = errors.make_invalid_request_error(f"{path} takes only {' or '.join(handlers)}", 405)
        raise replace(error, headers={"allow": ", ".join(handlers)})

    def _match_path(self, request_path: str) -> tuple[str, dict[str, str]]:
        if request_path in self._handlers and request_path not in self._patterns:
            return request_path, {}
        for path, pattern in self._patterns.items():
            if match := re.fullmatch(pattern, request_path):
                return path, match.groupdict()
        raise errors.make_not_found_error(f"No such path: {errors.truncate_text(request_path)}")
