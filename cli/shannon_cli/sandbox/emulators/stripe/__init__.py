"""A Stripe emulator on loopback: the API calls that the gateway makes, webhooks and three pages.

`store` holds the objects, `api` serves the Stripe library, `simulator` implements the actions of
customers and banks, and `pages` exposes those actions in a browser. The tests check the objects
against the library's types.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests
import stripe
from flask import Flask

from shannon_cli.sandbox.emulators.stripe import api, pages
from shannon_cli.sandbox.emulators.stripe.simulator import PaymentSimulator
from shannon_cli.sandbox.emulators.stripe.store import ObjectStore, StripeObject, serialize_object
from shannon_cli.sandbox.wsgi_server import serve_wsgi


class StripeEmulator:
    """The emulator's Flask app and webhook sender. Objects are persisted if `state_path` is set."""

    def __init__(self, state_path: Path | None = None, *, mode: str = "test") -> None:
        self.store = ObjectStore(state_path, mode)
        self.simulator = PaymentSimulator(self.store)
        self.api_key = f"sk_{mode}_{secrets.token_hex(16)}"
        self.webhook_secret = f"whsec_{secrets.token_hex(16)}"
        # A URL that receives every event, as with `stripe listen`.
        self.forward_to: str | None = None
        self.url = ""
        self._dashboard_path = f"/dashboard/{secrets.token_hex(16)}"
        self.app = Flask(__name__, static_folder=None)
        self.app.before_request(self.store.load_state)
        self.app.register_blueprint(api.create_blueprint(self.store, self.simulator, self.api_key))
        self.app.register_blueprint(
            pages.create_blueprint(self.simulator, self._dashboard_path, self.send_events)
        )

    @contextmanager
    def run_server(self) -> Iterator["StripeEmulator"]:
        with serve_wsgi(self.app) as self.url:
            yield self

    @property
    def dashboard_url(self) -> str:
        return self.url + self._dashboard_path

    def send_events(self) -> None:
        """Send all pending events to the webhooks, and requeue the failed ones."""
        failed = [event for event in self.store.take_events() if not self.send_event(event)]
        with self.store.begin_transaction():
            self.store.events[:0] = failed

    def send_event(self, event: StripeObject) -> bool:
        with self.store.lock:
            targets = {
                endpoint["url"]: endpoint["_secret"]
                for endpoint in self.store.list_objects("webhook_endpoint", status="enabled")
                if event["type"] in endpoint["enabled_events"]
            }
        if self.forward_to:
            targets[self.forward_to] = self.webhook_secret
        accepted = [
            _post_webhook(url, serialize_object(event), secret) for url, secret in targets.items()
        ]
        if summary := self.store.event_summaries.get(event["id"]):
            summary["pending_webhooks"] = accepted.count(False)
        return all(accepted)


def _post_webhook(url: str, body: str, secret: str) -> bool:
    signature = stripe.WebhookSignature.generate_signature_header(body, secret)
    headers = {"Content-Type": "application/json", "Stripe-Signature": signature}
    with requests.Session() as session:
        session.trust_env = False  # ignore proxy variables: a proxy cannot reach loopback
        try:
            return session.post(url, body.encode(), headers=headers, timeout=60).ok
        except requests.RequestException:
            return False
