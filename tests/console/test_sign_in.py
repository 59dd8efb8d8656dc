"""Sign-in, account resolution and session lifetime."""

import html
import json
import re
import time
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.accounts.service import AccountService
from shannon_gateway.config import Console
from tests.console.helpers import generate_email

CHROME_USER_AGENT = "Mozilla/5.0 (Macintosh) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36"
SAFARI_USER_AGENT = "Mozilla/5.0 (Macintosh) AppleWebKit/605.1.15 Version/18.0 Safari/605.1.15"


def parse_query(url):
    return {name: value for name, [value] in parse_qs(urlsplit(url).query).items()}


def test_first_sign_in_creates_one_account_on_default_plan(make_console_client, gateway):
    email, first, repeat = generate_email(), make_console_client(), make_console_client()
    landing_page = first.sign_in(email)
    repeat.sign_in(email)
    assert (
        first.get_account_id()
        == repeat.get_account_id()
        == gateway.accounts.resolve_account_id(email)
    )
    assert gateway.accounts.get_summary(first.get_account_id())["plan"] == "free"
    cookie = landing_page.history[-1].headers["set-cookie"]
    assert cookie.startswith("__Host-")
    assert {"Secure", "HttpOnly", "SameSite=Lax", "Path=/"} <= set(cookie.split("; "))
    assert landing_page.history[-1].content  # API Gateway's streams need a body


def test_external_provider_admits_only_invited_users(deployment, make_console_client, gateway):
    deployment.configure()
    email, client, before = (
        generate_email(),
        make_console_client(),
        gateway.accounts.list_account_ids(),
    )
    rejection = client.sign_in(email)
    assert rejection.status_code == 403
    assert f"{email} has no account here" in rejection.text
    assert (client.get_account_id(), gateway.accounts.list_account_ids()) == (None, before)

    invited = gateway.accounts.create_account("pro", email=(other := generate_email()).upper())
    form = client.get(
        re.search(r'href="(\S+)">Sign in as someone else', html.unescape(rejection.text))[1]
    )
    assert 'name="email"' in form.text
    invited_client = make_console_client()
    invited_client.sign_in(other)
    assert invited_client.post_with_csrf("key").json() == {"key": invited.api_key}


@pytest.mark.parametrize(
    ("domain", "assume_verified", "is_admitted"),
    [
        ("string.test", False, True),
        ("false.test", False, False),
        ("unverified.test", True, False),
        ("silent.test", False, False),
        ("silent.test", True, True),
    ],
)
def test_invitation_requires_verified_email(
    deployment, make_console_client, domain, assume_verified, is_admitted
):
    deployment.configure(assume_email_verified=assume_verified)
    invited = deployment.gateway.accounts.create_account(
        "pro", email=(email := generate_email(domain))
    )
    client = make_console_client()
    assert client.sign_in(email).status_code == (200 if is_admitted else 403)
    assert client.get_account_id() == (invited.account_id if is_admitted else None)


def test_stack_user_pool_admits_verified_users_with_public_client(
    deployment, make_console_client, gateway
):
    deployment.configure(external_provider=False)
    accounts, client = gateway.accounts.list_account_ids(), make_console_client()
    assert make_console_client().sign_in(generate_email("unverified.test")).status_code == 403
    assert gateway.accounts.list_account_ids() == accounts
    client.sign_in(generate_email("string.test"))
    assert client.get_account_id() not in (None, *accounts)
    sign_out_url = client.post_with_csrf("sign-out").json()["next"]
    assert parse_query(sign_out_url) == {
        "client_id": "public",
        "logout_uri": deployment.console_url,
    }
    assert client.get_account_id() is None


def test_provider_outage_affects_only_sign_in(deployment, make_console_client):
    status = 503

    def serve_discovery_document(environ, start_response):
        return send_json_response(start_response, status, json.dumps(metadata).encode())

    with serve_wsgi(serve_discovery_document) as issuer:
        metadata = {"issuer": f"{issuer}/", "authorization_endpoint": f"{issuer}/authorize"}
        deployment.configure(issuer=f"{issuer}/")
        client = make_console_client()
        assert "did not answer" in client.get("sign-in").text
        assert client.get("models").status_code == 200
        status = 200
        authorization_query = parse_query(
            client.get("sign-in", follow_redirects=False).headers["location"]
        )
    assert (authorization_query["code_challenge_method"], authorization_query["scope"]) == (
        "S256",
        "openid email",
    )


@pytest.mark.parametrize(
    "issuer", ["", "id.test", "http://id.test", "https://id.test/.well-known/openid-configuration"]
)
def test_invalid_issuer_config_is_rejected(issuer):
    with pytest.raises(ValueError, match="expected an issuer"):
        Console(issuer=issuer)


def test_callback_is_valid_once_and_only_in_initiating_browser(make_console_client, deployment):
    owner, other = make_console_client(), make_console_client()
    form = owner.get("sign-in")
    step = owner.post(form.url, data={"email": generate_email()}, follow_redirects=False)
    while not (callback := str(step.next_request.url)).startswith(deployment.console_url):
        step = owner.send(step.next_request, follow_redirects=False)
    other.get("sign-in")
    assert other.get(callback).status_code == 400
    assert other.get_account_id() is None
    assert owner.get(callback).status_code == 200
    assert owner.get(callback).status_code == 400


def test_failed_sign_in_shows_fixed_message_and_retry_link(make_console_client, deployment):
    client = make_console_client()
    cancelled = client.post(client.get("totals").url, data={"email": ""})
    assert "was cancelled" in cancelled.text
    stale = client.get("callback?code=a&state=b")
    assert "took too long" in stale.text
    assert not re.search("access_denied|mismatching_state", cancelled.text + stale.text)
    repeat = client.get(re.search(r'href="(\S+)">Sign in again', stale.text)[1])
    landing_page = client.post(repeat.url, data={"email": generate_email()})
    assert landing_page.url == f"{deployment.console_url}totals"
    page = make_console_client().get("callback?error=Call+us&error_description=Call+us")
    assert (page.status_code, "Call us" in page.text) == (400, False)


@pytest.mark.parametrize(
    "return_path", ["playground", "credits", "reference", "?id=a%2Fb&status=cut"]
)
def test_sign_in_redirects_to_original_page(make_console_client, deployment, return_path):
    client = make_console_client()
    page = client.get(return_path)
    if link := re.search(r'href="(\S+)">Sign in<', page.text):
        page = client.get(link[1])
    assert (
        client.post(page.url, data={"email": generate_email()}).url
        == deployment.console_url + return_path
    )


@pytest.mark.parametrize(
    "return_path", ["//example.test", "https://example.test", "../v1", "sign-in"]
)
def test_sign_in_ignores_invalid_return_path(make_console_client, deployment, return_path):
    client = make_console_client()
    form = client.get("sign-in", params={"next": return_path})
    assert client.post(form.url, data={"email": generate_email()}).url == deployment.console_url


@pytest.mark.parametrize("action_path", ["sign-out", "key/replace"])
def test_sign_out_and_rotation_invalidate_other_sessions_on_every_instance(
    make_console_client, deployment, action_path
):
    owner, other_browser, copied_cookie_client, email = (
        make_console_client(),
        make_console_client(),
        make_console_client(),
        generate_email(),
    )
    owner.sign_in(email)
    other_browser.sign_in(email)
    copied_cookie_client.cookies = owner.cookies
    assert (
        copied_cookie_client.post_with_csrf("key").json()
        == other_browser.post_with_csrf("key").json()
        == owner.post_with_csrf("key").json()
    )
    owner.post_with_csrf(action_path).raise_for_status()
    deployment.configure(open_sign_up=True)  # another instance
    assert (
        copied_cookie_client.post_with_csrf("key").status_code
        == other_browser.post_with_csrf("key").status_code
        == 401
    )
    assert owner.post_with_csrf("key").status_code == (401 if action_path == "sign-out" else 200)


def test_invalidated_session_cannot_end_newer_session(make_console_client):
    ended, later, email = make_console_client(), make_console_client(), generate_email()
    ended.sign_in(email)
    later.sign_in(email)
    later.post_with_csrf("key/replace").raise_for_status()
    ended.post_with_csrf("sign-out").raise_for_status()
    assert later.post_with_csrf("key").status_code == 200


def test_sign_out_during_ledger_outage_reports_remaining_sessions(console_client, faults):
    faults.fail_dynamodb("down")
    assert "other sessions could not be ended" in console_client.post_with_csrf("sign-out").text
    faults.reset()
    assert console_client.get_account_id() is None


def test_cookie_update_does_not_extend_session_expiry(make_console_client, monkeypatch):
    client, real_time = make_console_client(), time.time
    client.sign_in(generate_email())
    monkeypatch.setattr(time, "time", lambda: real_time() + 11 * 3600)
    client.get("sign-in", follow_redirects=False)
    assert client.get_account_id()
    monkeypatch.setattr(time, "time", lambda: real_time() + 13 * 3600)
    assert client.get_account_id() is None


def test_suspension_and_relinking_apply_to_active_session(make_console_client, gateway):
    client = make_console_client()
    client.sign_in(generate_email())
    account_id = client.get_account_id()
    gateway.accounts.set_suspended(account_id, True)
    for rejection in (
        client.get(""),
        client.get("usage.csv"),
        client.post_with_csrf("key/replace"),
    ):
        assert (rejection.status_code, "suspended" in rejection.text) == (403, True)
    gateway.accounts.set_suspended(account_id, False)
    assert client.post_with_csrf("key").status_code == 200
    gateway.accounts.link_owner(account_id, generate_email())
    assert client.post_with_csrf("key").status_code == 401


@pytest.mark.parametrize(
    ("path", "method_name"), [("keys", "create_key"), ("key/replace", "rotate_key")]
)
def test_key_created_during_account_relink_is_not_returned(
    make_console_client, gateway, monkeypatch, path, method_name
):
    client, original_method = make_console_client(), getattr(AccountService, method_name)
    client.sign_in(generate_email())

    def relink_then_call(accounts, account_id, *args, **kwargs):
        monkeypatch.setattr(AccountService, method_name, original_method)
        gateway.accounts.link_owner(account_id, generate_email())
        return original_method(accounts, account_id, *args, **kwargs)

    monkeypatch.setattr(AccountService, method_name, relink_then_call)
    response = client.post_with_csrf(path, name="ci")
    assert (response.status_code, "sk-" in response.text) == (401, False)


@pytest.mark.parametrize(
    "path",
    [
        "key",
        "key/prepare",
        "key/replace",
        "keys",
        "keys/revoke",
        "sign-out",
        "markdown",
        "code",
        "standing",
    ],
)
def test_post_requires_own_sessions_csrf_token(make_console_client, gateway, path):
    client, other = make_console_client(), make_console_client()
    assert client.post(path).status_code == 401
    client.sign_in(generate_email())
    other_token = re.search(r'data-csrf="(.+?)"', other.sign_in(generate_email()).text)[1]
    key = gateway.accounts.get_main_key(client.get_account_id())
    for headers in ({}, {"X-CSRF-Token": other_token}, {"X-CSRF-Token": "é".encode()}):
        assert client.post(path, headers=headers).status_code == 403
    assert client.get(path).status_code == 405
    assert gateway.accounts.get_main_key(client.get_account_id()) == key


def test_sandbox_sign_in_requires_printed_link_and_token_is_not_stored(serve, make_console_client):
    server = serve()
    link = re.search(r"Console +(\S+)", server.read_output())[1]
    client = make_console_client(f"{server.url}/console/")
    home_page = client.get(server.url)
    assert (home_page.url.path, "Models and pricing" in home_page.text) == ("/console/", True)
    for invalid_path in ("sign-in", "callback", "callback?token=é", link[:-1]):
        assert "Use the printed link" in client.get(invalid_path).text
    assert client.get_account_id() is None

    client.get(link)
    assert client.post_with_csrf("key").json() == {"key": server.api_key}
    for path in ("", "models", "usage.csv", link):
        assert client.get(path, headers={"Host": "rebound.test"}).status_code == 400
    for agent, secure in [(CHROME_USER_AGENT, True), (SAFARI_USER_AGENT, False)]:
        cookie = httpx.get(link, headers={"User-Agent": agent}, timeout=60).headers["set-cookie"]
        assert ("; Secure" in cookie) == secure

    server.stop()
    token = parse_query(link)["token"]
    stored = b"".join(path.read_bytes() for path in server.data_dir.iterdir() if path.is_file())
    assert token.encode() not in stored
    assert server.api_key.encode() not in stored
    assert server.read_output().count(token) == 1
