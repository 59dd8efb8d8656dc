"""What `[payments]` adds to the stack."""

import sys

import pytest
import stripe

from shannon_cli.sandbox.emulators.stripe import StripeEmulator
from shannon_cli.sandbox.emulators.stripe.store import serialize_object
from shannon_gateway.accounts.service import AccountService
from shannon_gateway.clients.dynamodb_table import Table
from shannon_gateway.config import load_config
from shannon_gateway.config.payments import PAYMENT_NOT_APPLIED, WRONG_WEBHOOK_SECRET
from shannon_gateway.payments import webhook
from shannon_gateway.payments.checkout import CheckoutService
from shannon_gateway.payments.connection import connect_stripe
from shannon_gateway.payments.context import PaymentsContext
from shannon_gateway.payments.setup import set_up_products_and_portals
from tests.infra import local_account
from tests.infra.conftest import default_template, full_template, load_template  # noqa: F401
from tests.infra.template import format_arn
from tests.payments.stripe_fixture import TOKENS_PER_DOLLAR
from tests.runtime.runtime_api import make_proxy_event
from tests.support import ROOT


def test_only_the_console_may_read_stripes_secrets(full_template):  # noqa: F811
    names = [
        value for key, value in full_template.get_environment("console").items() if "STRIPE" in key
    ]
    assert len(names) == 2
    for name in names:
        read = (
            "secretsmanager:GetSecretValue",
            format_arn("secretsmanager", f"secret:{name}-AbCdEf"),
        )
        readers = [
            function_name
            for function_name in ("api", "console", "media")
            if full_template.is_allowed(function_name, *read)
        ]
        assert readers == ["console"]


@pytest.mark.parametrize("marker", [PAYMENT_NOT_APPLIED, WRONG_WEBHOOK_SECRET])
def test_logged_marker_triggers_an_alarm(full_template, marker):  # noqa: F811
    metric_filter = full_template.get_resource("Logs::MetricFilter", FilterPattern=f'"{marker}"')
    assert (
        metric_filter["LogGroupName"]
        == full_template.get_function("console")["LoggingConfig"]["LogGroup"]
    )
    [metric] = metric_filter["MetricTransformations"]
    metric_identity = {"Namespace": metric["MetricNamespace"], "MetricName": metric["MetricName"]}
    alarm = full_template.get_resource("CloudWatch::Alarm", **metric_identity)
    assert (alarm["Statistic"], alarm["Threshold"]) == ("Sum", 1)
    assert alarm["AlarmActions"]


@pytest.mark.skipif(sys.platform != "linux", reason="the wheels are for Linux")
def test_the_built_console_applies_events_within_its_role(
    full_template,  # noqa: F811
    vllm,
    tmp_path,
    monkeypatch,
):
    config_path, table, emulator = (
        ROOT / "examples/full.toml",
        full_template.outputs["TableName"],
        StripeEmulator(),
    )
    aws, gateway_config = (
        local_account.LocalAccount(full_template, config_path, tmp_path),
        load_config(config_path),
    )
    secrets = {"stripe-key": emulator.api_key, "stripe-webhook-secret": emulator.webhook_secret}
    monkeypatch.setattr(local_account, "_STRIPE_SECRETS", secrets)
    with aws.run_emulators(vllm), emulator.run_server():
        accounts = AccountService(aws.aws, table, gateway_config, local_account.SECRET.encode())
        connection = connect_stripe(emulator.api_key, emulator.url)
        context = PaymentsContext(connection, Table(aws.aws, table), accounts, gateway_config)
        list(set_up_products_and_portals(context))
        checkout, account_id = (
            CheckoutService(context, emulator.webhook_secret),
            accounts.create_account("free").account_id,
        )
        for url in (
            checkout.buy_credit(account_id, "25", "/Müller"),
            checkout.subscribe(account_id, "pro", "/Müller"),
        ):
            emulator.simulator.pay_session(emulator.store.objects[url.rpartition("/")[2]])
        environment = aws._build_environment("console") | {"SHANNON_STRIPE_URL": emulator.url}
        monkeypatch.setattr(aws, "_build_environment", lambda _: environment)
        with aws.start_function("console") as console:
            for body in map(serialize_object, emulator.store.take_events()):
                signature = stripe.WebhookSignature.generate_signature_header(
                    body, emulator.webhook_secret
                )
                event = make_proxy_event(
                    "POST", webhook.WEBHOOK_PATH, body, {"Stripe-Signature": signature}
                )
                assert b'"received"' in console.invoke(event).read_body()
            emulator.store.objects.clear()  # so that the last event cannot be applied again
            assert b"Send it again" in console.invoke(event).read_body()
            assert PAYMENT_NOT_APPLIED in console.read_log()
        summary = accounts.get_summary(account_id)
    assert (summary["credit"], summary["plan"], aws.denied) == (
        25 * TOKENS_PER_DOLLAR,
        "pro",
        set(),
    )


def test_stack_has_no_stripe_resources_without_payments_config(default_template):  # noqa: F811
    assert "stripe" not in default_template.path.read_text().lower()
