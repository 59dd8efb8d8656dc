"""A sandbox with payments on the Stripe emulator, and one signed-in customer.

Changes made through `simulator` reach the gateway only on `deliver_events()`. Every request to the
emulator and every object that it returns is validated against the types in Stripe's library.
"""

import copy
import json
import re
from contextlib import closing, contextmanager
from unittest.mock import patch

import flask
import stripe
from click.testing import CliRunner

from shannon_cli.main import main
from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.emulators.stripe import StripeEmulator
from shannon_cli.sandbox.gateway import Sandbox
from shannon_cli.sandbox.payments import SandboxStripe, get_emulator_state_path
from shannon_cli.sandbox.upstream import ModelServer
from shannon_gateway.accounts.service import AccountService
from shannon_gateway.config import load_config
from shannon_gateway.payments.connection import connect_stripe
from tests.console.helpers import ConsoleClient
from tests.payments import library_types
from tests.support.api_client import ApiClient
from tests.support.gateway import _merge_overrides, write_config

TOKENS_PER_DOLLAR = 5_000_000
DAY = 86_400
CONFIG_OVERRIDES = {
    "brand": {"name": "Acme"},
    "payments": {},
    "billing": {"default_plan": "prepaid"},
    "plans": {
        "pro": {"monthly_usd": 50},
        "max": {"daily_tokens": 90_000_000, "monthly_usd": 199.99},
    },
}


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@contextmanager
def run_stripe_fixture(directory, vllm, faults, overrides=None):
    config_path = write_config(
        directory / "gateway.toml", _merge_overrides(CONFIG_OVERRIDES, overrides or {})
    )
    data_directory = DataDirectory(directory / "data")
    with data_directory.acquire_lock(), ModelServer(vllm.url) as model_server:
        emulator = StripeEmulator(get_emulator_state_path(data_directory))
        fixture = StripeFixture(emulator, data_directory, config_path)
        with emulator.run_server():
            connection = connect_stripe(emulator.api_key, emulator.url)
            sandbox_stripe = SandboxStripe(connection, emulator.webhook_secret, emulator)
            options = {"middleware": faults.wrap_app, "stripe": sandbox_stripe}
            with Sandbox(
                data_directory, load_config(config_path), model_server, **options
            ) as sandbox:
                data_directory.record_run(config_path, sandbox.url)
                fixture.attach_sandbox(sandbox)
                yield fixture


class StripeFixture:
    """`intercept_request(request)` runs before each Stripe call, and may return its response."""

    def __init__(self, emulator, data_directory, config_path):
        self.emulator = emulator
        self.store = emulator.store
        self.simulator = emulator.simulator
        self.data_dir = data_directory.path
        self.config_path = config_path
        self.intercept_request = lambda request: None
        self._mismatches = library_types.collect_mismatches(emulator.app)
        emulator.app.before_request(lambda: self.intercept_request(flask.request))

    def attach_sandbox(self, sandbox):
        self.sandbox, self.accounts = sandbox, sandbox.accounts
        self._initial_objects = copy.deepcopy(self.store.objects)

    @contextmanager
    def sign_in_new_customer(self):
        """Reset the emulator to its state after setup, and sign in to a new account."""
        sandbox = self.sandbox
        self.store.objects, self.store.events = copy.deepcopy(self._initial_objects), []
        self.clear_interceptor()
        self._mismatches.clear()
        credentials = self.accounts.create_account(sandbox.config.billing.default_plan)
        self.account_id = credentials.account_id
        self.api_client = ApiClient(sandbox.url, credentials.api_key, credentials.account_id)
        with (
            patch.object(AccountService, "list_account_ids", lambda _: [credentials.account_id]),
            ConsoleClient(f"{sandbox.url}/console/") as self.visitor,
            closing(self.api_client),
        ):
            self.visitor.get(sandbox.sign_in_link, follow_redirects=False)
            self._csrf = re.search(r'data-csrf="(.*?)"', self.visitor.get("billing").text)[1]
            yield self
        assert not self._mismatches

    def post_billing_action(self, action, **fields):
        """POST `fields` to `billing/{action}` with the CSRF token, as the Billing page does."""
        return self.visitor.post(
            f"billing/{action}", json=fields, headers={"X-CSRF-Token": self._csrf}
        )

    def run_cli(self, *arguments):
        """Run a CLI command on this sandbox, first saving the emulator state that it reads."""
        self.store.save_state()
        return invoke_cli(*arguments, "--data-dir", self.data_dir)

    def start_stripe_outage(self):
        error_response = {"error": {"type": "api_error"}}, 500, {"Stripe-Should-Retry": "false"}
        self.intercept_request = lambda request: error_response

    def clear_interceptor(self):
        self.intercept_request = lambda request: None

    def create_session(self, action, **fields):
        """Post `action`, and return the Checkout or portal session that it redirects to."""
        response = self.post_billing_action(action, **fields)
        assert response.status_code == 200, response.text
        return self.store.objects[response.json()["next"].rpartition("/")[2]]

    def buy_credit(self, usd=25, **payment_options):
        """Pay for `usd` of credit, and return the Checkout Session and its PaymentIntent."""
        session = self.create_session("credit", usd=str(usd))
        self.simulator.pay_session(session, **payment_options)
        return session, self.store.objects[session["payment_intent"]]

    def subscribe_to_plan(self, plan="pro"):
        session = self.create_session("plan", plan=plan)
        self.simulator.pay_session(session)
        return self.store.objects[session["subscription"]]

    def get_price(self, cents):
        return self.store.list_objects("price", unit_amount=cents)[0]

    def get_latest_payment_intent(self):
        return self.store.list_objects("payment_intent")[0]

    def deliver_events(self, events=None):
        for event in self.store.take_events() if events is None else events:
            assert not library_types.find_object_mismatches(event["data"]["object"])
            response = self.post_event(event)
            assert response.status_code == 200, (event["type"], response.text)

    def post_event(self, event, secret=None, timestamp=None):
        body = json.dumps(event)
        secret = self.emulator.webhook_secret if secret is None else secret
        signature = stripe.WebhookSignature.generate_signature_header(body, secret, timestamp)
        return self.post_webhook_body(body, {"Stripe-Signature": signature})

    def post_webhook_body(self, body, headers):
        """POST `body` to the webhook without a cookie, as Stripe does."""
        return self.api_client.http.post("/console/stripe/webhook", content=body, headers=headers)

    def get_credit(self):
        return self.api_client.get_balance()["credit"]

    def get_plan(self):
        return self.api_client.get_balance()["plan"]

    def get_plan_end_time(self):
        return self.accounts.get_summary(self.account_id)["plan_until"]

    def list_credit_records(self):
        """Return (cause, reference, amount) for each entry of `/v1/credits`, oldest first."""
        records = self.api_client.http.get("/v1/credits?limit=1000").json()["data"]
        return [
            (record["cause"], record["reference"], record["amount"]) for record in reversed(records)
        ]
