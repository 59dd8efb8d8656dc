"""The emulator's objects, in Stripe's JSON format. Fields that start with `_` are private."""

import copy
import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import stripe

FORMAT_VERSION = 1

StripeObject = dict[str, Any]


class InvalidRequestError(Exception):
    """Stripe's `invalid_request_error`."""

    def __init__(self, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.param = param


class ObjectStore:
    def __init__(self, state_path: Path | None, mode: str) -> None:
        self.mode = mode  # "test" or "live"
        self._state_path = state_path
        self.lock = threading.RLock()
        self.objects: dict[str, StripeObject] = {}
        self.events: list[StripeObject] = []  # not yet delivered
        self.event_summaries: dict[str, StripeObject] = {}  # of this process's events, by id
        self._saved_json = b""
        self.load_state()

    def load_state(self) -> None:
        """Reload the state file if it has changed.

        Each CLI command runs its own emulator process.
        """
        with self.lock:
            text = (
                self._state_path.read_bytes()
                if self._state_path and self._state_path.exists()
                else b""
            )
            if text in (self._saved_json, b""):
                return
            saved = json.loads(text)
            if (version := saved["format"]) != FORMAT_VERSION:
                raise click.ClickException(
                    f"{self._state_path} has format {version}. Upgrade to read it."
                )
            self.objects, self.events, self._saved_json = saved["objects"], saved["events"], text

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        with self.lock:
            yield
            self.save_state()

    def save_state(self) -> None:
        if self._state_path:
            saved = {"format": FORMAT_VERSION, "objects": self.objects, "events": self.events}
            temporary_path = self._state_path.with_suffix(".draft")
            temporary_path.touch(mode=0o600)
            self._saved_json = json.dumps(saved).encode()
            temporary_path.write_bytes(self._saved_json)
            temporary_path.replace(self._state_path)

    def add_object(self, kind: str, prefix: str, /, **fields: Any) -> StripeObject:
        stripe_object = {
            "id": generate_id(prefix),
            "object": kind,
            "created": get_unix_time(),
            **fields,
        }
        self.objects[stripe_object["id"]] = stripe_object
        return stripe_object

    def get_object(self, kind: str, object_id: str) -> StripeObject:
        stripe_object = (self.event_summaries if kind == "event" else self.objects).get(object_id)
        if stripe_object is None or stripe_object["object"] != kind:
            raise InvalidRequestError(f"No such {kind}: '{object_id}'", "resource_missing", kind)
        return stripe_object

    def list_objects(self, kind: str, /, **filters: Any) -> list[StripeObject]:
        """Return the objects of type `kind` whose fields equal `filters`, newest first."""
        fields = {"object": kind, **filters}.items()
        newest_first = reversed(self.objects.values())
        return [
            candidate
            for candidate in newest_first
            if all(candidate.get(name) == value for name, value in fields)
        ]

    def emit_event(self, event_type: str, stripe_object: StripeObject) -> None:
        identity = {"id": generate_id("evt"), "object": "event", "type": event_type}
        self.event_summaries[identity["id"]] = {**identity, "pending_webhooks": 1}
        self.events.append(
            {
                **identity,
                "api_version": stripe.api_version,
                "created": get_unix_time(),
                "livemode": self.mode == "live",
                "data": {"object": copy.deepcopy(strip_private_fields(stripe_object))},
            }
        )

    def take_events(self) -> list[StripeObject]:
        with self.lock:
            events, self.events = self.events, []
        return events


def get_unix_time() -> int:
    return int(time.time())


def generate_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def strip_private_fields(stripe_object: StripeObject) -> StripeObject:
    return {name: value for name, value in stripe_object.items() if not name.startswith("_")}


def make_list_object(
    data: list[StripeObject], url: str = "", *, has_more: bool = False
) -> StripeObject:
    return {"object": "list", "data": data, "has_more": has_more, "url": url}


def serialize_object(stripe_object: StripeObject) -> str:
    return json.dumps(stripe_object, indent=2, ensure_ascii=False)
