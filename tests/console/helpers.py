"""An HTTP client for the console, and test data builders."""

import html
import io
import random
import re
import secrets
import time

import httpx
from PIL import Image

from shannon_cli.sandbox.data_directory import DataDirectory
from shannon_cli.sandbox.emulators.dynamodb_storage import ItemStore
from shannon_gateway.accounts.service import AccountService
from shannon_gateway.events import Usage
from shannon_gateway.ledger import Ledger, Outcome, ReservationRequest

DAY_SECONDS = 86_400


def generate_email(domain="example.test"):
    return f"user-{secrets.token_hex(4)}@{domain}"


class ConsoleClient(httpx.Client):
    """An HTTP client that, like a browser, sends Secure cookies to loopback hosts."""

    def __init__(self, console_url):
        super().__init__(base_url=console_url, follow_redirects=True, verify=False, timeout=60)
        self.event_hooks["response"].append(self._clear_secure_flags)

    def _clear_secure_flags(self, _response):
        for cookie in self.cookies.jar:
            cookie.secure = False

    def sign_in(self, email):
        return self.post(self.get("sign-in").url, data={"email": email})

    def get_account_id(self):
        match = re.search(r"acct_\w+", self.get("").text)
        return match and match[0]

    def post_with_csrf(self, path, **body):
        token = re.search(r'data-csrf="(.*?)"', self.get("quickstart").text)[1]
        return self.post(path, json=body, headers={"X-CSRF-Token": token})


def create_account_with_usage(gateway, email, max_requests_per_day=2):
    """Create an account for `email` with 30 days of usage, written through the real ledger."""
    now, rng = time.time() - 29 * DAY_SECONDS - 600, random.Random(7)
    secret, config = DataDirectory(gateway.data_dir).read_key_secret(), gateway.config
    accounts = AccountService(gateway.aws, gateway.table, config, secret, clock=lambda: now)
    ledger = Ledger(gateway.aws, gateway.table, config, clock=lambda: now)
    credentials = accounts.create_account("pro", 50_000_000, email)
    models = [name for name in config.models if "coder" not in name]
    for _ in range(30):
        for _ in range(rng.randint(1, max_requests_per_day)):
            now += 1
            [model] = rng.choices(models, [9, 1, 1, 0, 6, 3, 0, 0, 7, 3])
            usage = Usage(
                prompt_tokens=rng.randint(200, 120_000),
                completion_tokens=rng.randint(50, 4000),
            )
            tokens = {"uncached": usage.prompt_tokens, "output": usage.completion_tokens}
            cost = config.calculate_cost(config.models[model], cached=0, **tokens)
            [status] = rng.choices(["completed", "cut", "failed"], [16, 1, 1])
            endpoint = rng.choice(["/v1/chat/completions", "/v1/messages", "/v1/responses"])
            request_id, price = rng.randbytes(6).hex(), config.models[model].price
            reservation_request = ReservationRequest(
                request_id=request_id, model=model, endpoint=endpoint, price=price
            )
            options = {
                "start_deadline": now,
                "upgrade_url": "",
                "is_client_disconnected": lambda: False,
            }
            reservation = ledger.reserve(
                ledger.parse_api_key(credentials.api_key),
                reservation_request,
                arrived_at=now,
                **options,
            )
            assert ledger.settle(reservation, Outcome(status, usage, cost)).state == "written"
            ledger.commit(reservation)
        now += DAY_SECONDS
    return credentials


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page.text)).split())


def duplicate_usage_record(gateway, api_client, count):
    """Add `count` copies of the latest usage record.

    They are written directly to the emulator's SQLite file, which is fast enough for 100,000.
    """
    [record] = api_client.http.get("/v1/usage?limit=1").json()["data"]
    items = ItemStore(gateway.data_dir / "table.sqlite")
    with items.begin_transaction(is_write=True):
        [stored] = items.get_item((api_client.account_id, record["id"]))
        for index in range(count):
            record_id = f"use_{record['created'] * 1000 - index - 1:013d}{0:012x}"
            copy = stored.replace(record["id"].encode(), record_id.encode())
            items.put_item((api_client.account_id, record_id), copy)
    items.close()


def make_png(color="red"):
    Image.new("RGB", (32, 32), color).save(content := io.BytesIO(), "PNG")
    return content.getvalue()
