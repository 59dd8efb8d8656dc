"""Fixtures for the console tests.

deployment            The console handler behind an API Gateway stage, with a real OIDC provider
                      and open sign-up.
make_console_client   Creates a `ConsoleClient`: an HTTP client with cookies.
make_sandbox          `make_sandbox(overrides)` returns a new gateway and its sign-in link.
signed_in_account_id  The id of a new account to which `page` is signed in.
account_id            The same, with the playground open in `page`.
console_client        A `ConsoleClient` signed in to the account of `api_client`.
page                  A Chromium tab. A script error, or a request blocked by the CSP or the
                      loopback-only resolver, fails the test.
"""

from contextlib import ExitStack

import pytest

from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.gateway import Sandbox
from shannon_cli.sandbox.upstream import ModelServer
from shannon_gateway.config import load_config
from tests.console import external_tools
from tests.console.deployment import Deployment
from tests.console.helpers import ConsoleClient, generate_email
from tests.support.gateway import GatewayFixture, write_config

# The omnibox of each window would use more CPU than most tests. This list overrides Playwright's,
# so it repeats Playwright's entries for features that use the network or delay input.
_DISABLED_FEATURES = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,"
    "AimEnabled,DestroyProfileOnBrowserClose,HttpsUpgrades,MediaRouter,"
    "NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,Translate"
)
_LOW_CPU_FLAGS = (
    "--disable-gpu",
    "--disable-software-rasterizer",
    f"--disable-features={_DISABLED_FEATURES}",
)


@pytest.fixture(scope="session")
def _deployment(_gateway, tmp_path_factory):
    with Deployment(_gateway, tmp_path_factory.mktemp("console")).run_servers() as running:
        yield running


@pytest.fixture
def deployment(_deployment, gateway):
    _deployment.reset()
    return _deployment


@pytest.fixture
def make_console_client(deployment):
    with ExitStack() as stack:
        yield lambda url=deployment.console_url: stack.enter_context(ConsoleClient(url))


@pytest.fixture
def make_sandbox(vllm, tmp_path):
    data_directory = DataDirectory(tmp_path / "data")
    with data_directory.acquire_lock(), ModelServer(vllm.url) as model_server, ExitStack() as stack:

        def start_sandbox(overrides=None):
            config = load_config(write_config(tmp_path / "gateway.toml", overrides))
            sandbox = stack.enter_context(Sandbox(data_directory, config, model_server))
            gateway = GatewayFixture(sandbox, data_directory)
            stack.callback(gateway.close)
            return gateway, sandbox.sign_in_link

        yield start_sandbox


@pytest.fixture(scope="module")  # Playwright's event loop would conflict with other modules' tests
def browser():
    from playwright.sync_api import expect, sync_playwright

    from tests.console.browser_actions import TIMEOUT_SECONDS

    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        options = [only_loopback, *_LOW_CPU_FLAGS]
        yield playwright.chromium.launch(
            executable_path=external_tools.ensure_chromium(), args=options
        )


@pytest.fixture
def page(browser):
    from tests.console.browser_actions import TIMEOUT_SECONDS

    page_errors = []

    def record_console_error(message):
        if message.type == "error" and "responded with a status" not in message.text:
            page_errors.append(message.text)

    permissions = ["clipboard-read", "clipboard-write"]
    # Without `reduced_motion`, a pending response's animation uses CPU while a test waits.
    with browser.new_context(permissions=permissions, reduced_motion="reduce") as context:
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        tab = context.new_page()
        tab.on("pageerror", page_errors.append)
        tab.on("console", record_console_error)
        yield tab
    assert not page_errors


@pytest.fixture
def signed_in_account_id(page, deployment, make_console_client):
    client = make_console_client()  # signing in over HTTP uses far less CPU than in the browser
    client.sign_in(email := generate_email())
    name = "__Host-console"
    cookie = {"name": name, "value": client.cookies[name], "secure": True, "httpOnly": True}
    page.context.add_cookies([cookie | {"domain": "127.0.0.1", "path": "/"}])
    return deployment.gateway.accounts.resolve_account_id(email)


@pytest.fixture
def account_id(page, deployment, signed_in_account_id):
    page.goto(f"{deployment.console_url}playground")
    page.wait_for_selector("#message:enabled")
    return signed_in_account_id


@pytest.fixture
def console_client(make_console_client, gateway, api_client):
    gateway.accounts.link_owner(api_client.account_id, email := generate_email())
    client = make_console_client()
    client.sign_in(email)
    return client
