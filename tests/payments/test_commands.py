"""Operator commands: `payments setup`, `payments sync`, `audit --stripe` and `serve`."""

import copy
import json
import os
import re
import runpy
from contextlib import contextmanager

import httpx
import pytest
from werkzeug.wrappers import Request

from shannon_cli import target
from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.emulators.server import send_json_response, serve_emulators
from shannon_cli.sandbox.emulators.stripe.store import InvalidRequestError
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.config import ConfigError, load_config
from shannon_gateway.payments.connection import SetupError
from tests.console.helpers import ConsoleClient
from tests.payments.stripe_fixture import CONFIG_OVERRIDES, TOKENS_PER_DOLLAR, invoke_cli
from tests.support import ROOT
from tests.support.gateway import _merge_overrides, write_config
from tests.support.processes import run_command

KEY, WEBHOOK_SECRET = "shannon-prod/stripe-key", "shannon-prod/stripe-webhook-secret"


class FakeStack:
    """Fakes the stack `shannon-prod`: the sandbox's table, Secrets Manager, the real console."""

    def __init__(self, stripe_fixture, monkeypatch):
        self.stripe_fixture, self._monkeypatch = stripe_fixture, monkeypatch
        key_secret = DataDirectory(stripe_fixture.data_dir).read_key_secret().decode()
        self.secrets = {"keys": key_secret, KEY: stripe_fixture.emulator.api_key + "\n"}

    @contextmanager
    def run_servers(self):
        sandbox = self.stripe_fixture.sandbox
        with (
            serve_emulators({"secretsmanager": self._serve_secrets_manager}) as secrets,
            serve_wsgi(lambda *request: self._console(*request)) as self.url,
        ):
            environment = {
                "AWS_ENDPOINT_URL_DYNAMODB": sandbox.aws.get_client("dynamodb").meta.endpoint_url,
                "AWS_ENDPOINT_URL_SECRETS_MANAGER": secrets.get_client(
                    "secretsmanager"
                ).meta.endpoint_url,
                "SHANNON_CATALOG": self.stripe_fixture.config_path,
                "SHANNON_TABLE": sandbox.settings.table,
                "SHANNON_ENDPOINTS": "{}",
                "SHANNON_KEY_SECRET": "keys",
                "SHANNON_PUBLIC_URL": self.url,
                "SHANNON_OIDC_ISSUER": self.url,
                "SHANNON_OIDC_CLIENT_ID": "unused",
                "SHANNON_STRIPE_KEY_NAME": KEY,
                "SHANNON_STRIPE_WEBHOOK_SECRET_NAME": WEBHOOK_SECRET,
                "SHANNON_STRIPE_URL": self.stripe_fixture.emulator.url,
            }
            for name, value in environment.items():
                self._monkeypatch.setenv(name, str(value))
            self._monkeypatch.setattr(
                target, "_open_stack_target", contextmanager(self._yield_target)
            )
            self._monkeypatch.setattr(self.stripe_fixture.emulator, "forward_to", None)
            yield self

    def run_setup(self, *options):
        return invoke_cli("payments", "setup", "--stack", "shannon-prod", *options)

    def start_console(self):
        self._console = runpy.run_path(ROOT / "functions/console/shannon_console/handler.py")["app"]

    def _yield_target(self, _name):
        sandbox, secret = self.stripe_fixture.sandbox, self.secrets["keys"].encode()
        target_fields = {
            "aws": target.AwsClients(),
            "table": sandbox.settings.table,
            "url": self.url,
        }
        yield target.Target(config=sandbox.config, key_secret=secret, **target_fields)

    def _serve_secrets_manager(self, environ, start_response):
        params = json.loads(Request(environ).get_data())
        name = params.get("SecretId") or params["Name"]
        if (name in self.secrets) == ("Name" in params):
            error_type = (
                "ResourceExistsException" if "Name" in params else "ResourceNotFoundException"
            )
            return send_json_response(
                start_response, 400, json.dumps({"__type": error_type}).encode()
            )
        self.secrets[name] = params.get("SecretString", self.secrets.get(name))
        return send_json_response(
            start_response, 200, json.dumps({"SecretString": self.secrets[name]}).encode()
        )


@pytest.fixture
def stack(stripe_fixture, monkeypatch):
    with FakeStack(stripe_fixture, monkeypatch).run_servers() as running:
        yield running


def test_payment_reaches_console_function_after_setup(stripe_fixture, stack):
    stripe_fixture.store.objects.clear()
    first = stack.run_setup()
    assert first.exit_code == 0, first.output
    assert "Kept" not in first.output
    assert stack.secrets[WEBHOOK_SECRET] not in first.output
    names = {product["name"] for product in stripe_fixture.store.list_objects("product")}
    assert names == {"Acme credit", "Acme Pro plan", "Acme Max plan"}
    stack.start_console()
    stripe_fixture.buy_credit(25)
    stripe_fixture.subscribe_to_plan("max")
    stripe_fixture.emulator.send_events()
    assert (stripe_fixture.get_credit(), stripe_fixture.get_plan()) == (
        25 * TOKENS_PER_DOLLAR,
        "max",
    )
    assert "shannon" not in json.dumps(stripe_fixture.store.objects).lower()


def test_setup_is_idempotent(stripe_fixture, stack):
    stack.run_setup()
    before = copy.deepcopy((stripe_fixture.store.objects, stack.secrets))
    second = stack.run_setup()
    assert (second.exit_code, "Made" in second.output) == (0, False)
    verification_session = stripe_fixture.store.list_objects("checkout.session")[0]
    assert stripe_fixture.store.objects.pop(verification_session["id"])["status"] == "expired"
    assert (stripe_fixture.store.objects, stack.secrets) == before


def test_checkout_works_in_an_account_with_managed_payments(stripe_fixture, stack, monkeypatch):
    monkeypatch.setattr(stripe_fixture.simulator, "has_managed_payments", True)
    assert "Verified  Checkout" in stack.run_setup().output
    session, _ = stripe_fixture.buy_credit(25)
    assert stripe_fixture.subscribe_to_plan()["status"] == "active"
    del session["_given"]["managed_payments"]
    with pytest.raises(InvalidRequestError, match="Managed Payments"):
        stripe_fixture.simulator.create_checkout_session(session["_given"])


def test_setup_fails_if_stripe_rejects_checkout(stripe_fixture, stack):
    rejection = {"error": {"type": "invalid_request_error", "message": "Set a business name."}}, 400
    stripe_fixture.intercept_request = lambda request: (
        rejection if (request.method, request.path) == ("POST", "/v1/checkout/sessions") else None
    )
    result = stack.run_setup()
    assert result.exit_code == 1
    assert "Stripe rejects a Checkout Session: Set a business name." in result.output
    assert WEBHOOK_SECRET not in stack.secrets


def test_webhook_endpoint_with_stale_secret_is_replaced(stripe_fixture, stack):
    stack.run_setup()
    stack.secrets[WEBHOOK_SECRET] = "whsec_stale"
    stack.run_setup()
    [endpoint] = stripe_fixture.store.list_objects("webhook_endpoint")
    assert stack.secrets[WEBHOOK_SECRET] == endpoint["_secret"]


def test_setup_of_new_price_keeps_old_price_active(stripe_fixture, stack, tmp_path):
    higher_price = _merge_overrides(CONFIG_OVERRIDES, {"plans": {"pro": {"monthly_usd": 60}}})
    stack.run_setup("--config", write_config(tmp_path / "next.toml", higher_price))
    assert stripe_fixture.create_session("plan", plan="pro")["amount_total"] == 5000
    portal = stripe_fixture.store.objects[stripe_fixture.create_session("portal")["configuration"]]
    assert portal["features"]["subscription_update"]["products"][0]["prices"] == [
        stripe_fixture.get_price(6000)["id"]
    ]


def test_setup_reports_missing_or_rejected_key(stack):
    del stack.secrets[KEY]
    assert f"under the name {KEY}" in stack.run_setup().output
    stack.secrets[KEY] = "sk_test_revoked"
    rejected = stack.run_setup()
    assert (rejected.exit_code, "Stripe: Invalid API Key" in rejected.output) == (1, True)


@pytest.mark.parametrize("name", [KEY, WEBHOOK_SECRET])
@pytest.mark.parametrize("value", ["", " \n", "whsec_"])
def test_empty_secret_fails_console_function_startup(stack, name, value):
    stack.secrets |= {WEBHOOK_SECRET: "whsec_good", name: value}
    with pytest.raises(SetupError, match="is empty"):
        stack.start_console()


def test_empty_secret_fails_sandbox_startup(tmp_path, vllm):
    config_path = write_config(tmp_path / "gateway.toml", CONFIG_OVERRIDES)
    secrets = {"SHANNON_STRIPE_KEY": "sk_test_1", "SHANNON_STRIPE_WEBHOOK_SECRET": ""}
    options = ("--config", config_path, "--data-dir", tmp_path / "data", "--backend-url", vllm.url)
    result = run_command("serve", "--port", 0, *options, env=os.environ | secrets)
    assert (result.returncode, "webhook secret is empty" in result.stderr) == (1, True)


def test_audit_reports_missing_payments_and_sync_applies_them(stripe_fixture):
    _, intent = stripe_fixture.buy_credit(40)
    stripe_fixture.deliver_events()
    missing_ids = [stripe_fixture.buy_credit(25)[0]["id"]]
    stripe_fixture.subscribe_to_plan("pro")
    missing_ids += [
        stripe_fixture.simulator.create_refund(intent, 1000)["id"],
        stripe_fixture.store.list_objects("invoice")[0]["id"],
    ]
    failed = stripe_fixture.run_cli("audit", "--stripe")
    assert failed.exit_code == 1
    assert all(
        f"{stripe_fixture.account_id}: {stripe_id} is missing" in failed.output
        for stripe_id in missing_ids
    )
    assert "pays for pro until" in failed.output
    assert stripe_fixture.get_credit() == 40 * TOKENS_PER_DOLLAR

    assert stripe_fixture.run_cli("payments", "sync").exit_code == 0
    assert (stripe_fixture.get_credit(), stripe_fixture.get_plan()) == (
        55 * TOKENS_PER_DOLLAR,
        "pro",
    )
    passed = stripe_fixture.run_cli("audit", "--stripe")
    assert (passed.exit_code, "compared: 3" in passed.output) == (0, True)

    stripe_fixture.accounts.set_suspended(stripe_fixture.account_id, True)
    assert "still renews" in stripe_fixture.run_cli("audit", "--stripe").output


def test_audit_paginates_stripe_lists(stripe_fixture, monkeypatch):
    monkeypatch.setattr("shannon_gateway.payments.stripe_reader._PAGE_SIZE", 2)
    missing_ids = [stripe_fixture.buy_credit(5)[0]["id"] for _ in range(5)]
    output = stripe_fixture.run_cli("audit", "--stripe").output
    assert all(stripe_id in output for stripe_id in missing_ids)


def test_try_payments_needs_no_stripe_account_and_persists_across_restart(serve):
    first = serve("--try-payments")
    with ConsoleClient(f"{first.url}/console/") as visitor:
        visitor.get(re.search(r"Console +(\S+)", first.read_output())[1])
        assert "Subscribe to Pro" in visitor.get("billing").text
        checkout = visitor.post_with_csrf("billing/credit", usd="10").json()["next"]
        paid = visitor.post(checkout, data={"do": "pay", "to": checkout.rpartition("/")[2]})
        assert "has arrived" in paid.text
    first.stop()
    second = serve("--try-payments")
    dashboard = re.search(r"Stripe +(http\S+)", second.read_output())[1]
    intent = re.search(r"pi_\w+", httpx.get(dashboard, timeout=60).text)[0]
    httpx.post(dashboard, data={"do": "refund half", "to": intent}, timeout=60)
    assert (
        second.create_client_with_key(first.api_key).get_balance()["credit"]
        == 5 * TOKENS_PER_DOLLAR
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"min_usd": 50, "max_usd": 10}, "min_usd of at most max_usd"),
        ({"suggested_usd": [2]}, "suggested_usd from 5 to 1000"),
        ({"api_key": "sk_live_1"}, "payments.api_key: unknown key"),
    ],
)
def test_invalid_payments_config_is_reported(tmp_path, table, message):
    with pytest.raises(ConfigError, match=message):
        load_config(write_config(tmp_path / "gateway.toml", {"payments": table}))
