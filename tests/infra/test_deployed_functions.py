"""The built functions under Python 3.13, with the template's environment and roles."""

import importlib.metadata
import json
import re
import sys
from functools import partial
from pathlib import Path

import pytest

from shannon_cdk.packaging import FUNCTIONS, Bundles
from shannon_gateway.accounts.service import AccountService
from shannon_gateway.config import load_config
from shannon_gateway.reports.service import ReportService
from tests.infra.local_account import BUNDLES, SECRET, LocalAccount, build_layers
from tests.media.files import make_data_url, make_png
from tests.runtime.runtime_api import make_proxy_event
from tests.support import ROOT, api_role, wait_until
from tests.support.steps import Gate
from tests.support.web_site import serve_web_site

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the wheels are for Linux")

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
# For each file in events/: the function, the expected status, and a substring of the body.
EVENTS = {
    "chat": ("api", 200, '"content":"Hello from the model."'),
    "chat-stream": ("api", 200, "data: [DONE]"),
    "console": ("console", 200, 'href="/prod/console/models"'),
    "health": ("api", 200, '"ok"'),
    "messages-stream": ("api", 200, "event: message_stop"),
    "preflight": ("api", 200, "{}"),
    "responses-custom-domain": ("api", 200, '"text":"Hello from the model."'),
    "usage": ("api", 200, '"has_more"'),
}


@pytest.fixture(scope="module")
def account(default_template, _vllm, tmp_path_factory):
    local = LocalAccount(
        default_template, ROOT / "gateway.toml", tmp_path_factory.mktemp("account")
    )
    with local.run_emulators(_vllm):
        yield local


@pytest.fixture(scope="module")
def functions(account):
    with account.start_function("api") as api, account.start_function("console") as console:
        yield {"api": api, "console": console}


@pytest.fixture(autouse=True)
def _no_call_is_denied(account, vllm):
    yield
    assert not account.denied


def make_account_service(account, aws):
    config = load_config(ROOT / "gateway.toml")
    return AccountService(aws, account.template.outputs["TableName"], config, SECRET.encode())


def create_api_key(account):
    return make_account_service(account, account.aws).create_account("free").api_key


def send_request(function, key, path, body=None):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    method, text = ("POST", json.dumps(body)) if body else ("GET", None)
    return function.invoke(make_proxy_event(method, path, text, headers))


def request_json(*args):
    call = send_request(*args)
    body = call.read_body()
    assert call.metadata["statusCode"] == 200, body
    return json.loads(body)


def test_response_streams_and_is_charged(account, functions, vllm):
    api, key, gate = functions["api"], create_api_key(account), Gate()
    vllm.queue_script("First", gate, " second")
    chunks = send_request(api, key, "/v1/chat/completions", HELLO | {"stream": True}).iter_chunks()
    assert any(b'"First"' in data for data in chunks)  # the model is still blocked at the gate
    gate.open()
    assert b"".join(chunks).endswith(b"data: [DONE]\n\n")
    [record] = request_json(api, key, "/v1/usage")["data"]
    assert (
        request_json(api, key, "/v1/balance")["balance"] == 1_000_000 - record["cost"] < 1_000_000
    )
    lines = [json.loads(line) for line in api.read_log().splitlines()]
    [line] = [line for line in lines if line["request_id"] == record["request_id"]]
    assert (line["service"], line["Cost"]) == ("shannon-prod", record["cost"])
    assert key not in api.read_log()


def test_default_tier_falls_back_to_bedrock_while_scaled_to_zero(account, functions):
    api, key = functions["api"], create_api_key(account)
    account.faults.fail_sagemaker("no capacity", times=2)
    response = request_json(api, key, "/v1/chat/completions", HELLO)
    assert response["choices"][0]["message"]["content"] == "From Bedrock."
    hosted = send_request(api, key, "/v1/chat/completions", HELLO | {"model": "Qwen3.5-4B"})
    assert b"model_starting" in hosted.read_body()


def test_default_search_calls_agentcore_with_the_function_role(account, functions):
    api, key = functions["api"], create_api_key(account)
    response = request_json(api, key, "/v1/chat/completions", HELLO | {"web_search": True})
    assert response["sources"][0]["title"] == "Porto"
    assert ("api", api_role.SEARCH_ACTION) in {call[:2] for call in account.calls}
    assert request_json(api, key, "/v1/usage")["data"][0]["search_cost"] == 35_000


def test_a_model_without_weights_is_not_published(account, functions):
    ids = [
        model["id"]
        for model in request_json(functions["api"], create_api_key(account), "/v1/models")["data"]
    ]
    assert len(ids) == 10
    assert not [id for id in ids if "DeepSeek" in id]


@pytest.mark.parametrize("path", sorted((ROOT / "events").iterdir()), ids=lambda path: path.stem)
def test_each_sample_event_returns_the_expected_response(account, functions, path):
    name, status, substring = EVENTS[path.stem]
    event = path.read_bytes().replace(b"YOUR_API_KEY", create_api_key(account).encode())
    call = functions[name].invoke(event)
    assert substring in call.read_body().decode()
    assert call.metadata["statusCode"] == status


def test_schema_validator_runs_from_the_layer(account, functions, vllm):
    vllm.queue_script("[1,1]")
    vllm.queue_script("[1,2]")
    json_schema = {"name": "ids", "schema": {"type": "array", "uniqueItems": True}}
    body = {
        "messages": [{"role": "user", "content": "Hi"}],
        "response_format": {"type": "json_schema", "json_schema": json_schema},
    }
    response = request_json(functions["api"], create_api_key(account), "/v1/chat/completions", body)
    assert response["choices"][0]["message"]["content"] == "[1,2]"


def test_largest_event_fits_the_function_memory_limit(account, functions, vllm):
    # Makes Python store the string at 4 bytes per character.
    text = "word " * (6 * 2**20 // 5 - 2000) + "\N{GRINNING FACE}"
    vllm.context_window = 10**7
    body = {"messages": [{"role": "user", "content": text}]}
    assert request_json(functions["api"], create_api_key(account), "/v1/chat/completions", body)[
        "choices"
    ]
    status = Path(f"/proc/{functions['api'].process.pid}/status").read_text()
    peak_mb = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024
    assert peak_mb < 0.8 * account.template.get_function("api")["MemorySize"]


def test_the_roles_allow_every_call_and_no_other_action(full_template, vllm, tmp_path):
    """Uses examples/full.toml, which has web search, with the provider's URL set to a fake."""
    with serve_web_site() as brave:
        brave.pages["/res/v1/web/search"] = (200, {"type": "search"})
        config_path = tmp_path / "full.toml"
        source = (ROOT / "examples/full.toml").read_text()
        config_path.write_text(source.replace("[search]\n", f'[search]\nurl = "{brave.url}"\n'))
        account = LocalAccount(full_template, config_path, tmp_path)
        with (
            account.run_emulators(vllm),
            account.start_function("api") as api,
            account.start_function("console") as console,
        ):
            call_api_routes(api, create_api_key(account))
            settle_through_queue(account, api, vllm)
            assert (
                b"Qwen3.5-9B"
                in console.invoke(make_proxy_event("GET", "/console/models")).read_body()
            )
            call_console_services(account)
    assert brave.requests[0].headers["X-Subscription-Token"] == SECRET
    assert not account.denied
    assert {
        action for principal, action, _ in account.calls if principal == "api"
    } == api_role.ALLOWED_ACTIONS
    for name in ("api", "console"):
        granted = {
            action for action, _ in full_template.get_grants(name) if not action.startswith("logs:")
        }
        assert granted == {action for principal, action, _ in account.calls if principal == name}
        wildcard_resources = {
            resource for _, resource in full_template.get_grants(name) if "*" in resource
        }
        assert wildcard_resources <= {
            f"{full_template.get_environment('api')['SHANNON_RESPONSE_BUCKET']}.Arn/*"
        }


def test_role_enforcement_records_calls_outside_the_api_role(api_client, monkeypatch):
    monkeypatch.setattr(api_role, "ALLOWED_ACTIONS", set())
    api_client.post_chat(
        [
            {"type": "text", "text": "?"},
            {"type": "image_url", "image_url": {"url": make_data_url(make_png())}},
        ]
    )
    wait_until(lambda: api_client.get_balance()["reserved"] == 0)
    assert {"dynamodb:UpdateItem", "lambda:InvokeFunction"} < set(api_role.denied_actions)
    api_role.denied_actions.clear()


def call_api_routes(api, key):
    image = {"type": "image_url", "image_url": {"url": make_data_url(make_png())}}
    image_messages = [{"role": "user", "content": [{"type": "text", "text": "What is it?"}, image]}]
    request_json(api, key, "/v1/chat/completions", {"messages": image_messages, "web_search": True})
    request_json(api, key, "/v1/messages/count_tokens", HELLO)
    request_json(api, key, "/v1/usage")
    stored = request_json(api, key, "/v1/responses", {"input": "Hello"})
    deletion = make_proxy_event("DELETE", f"/v1/responses/{stored['id']}", None, {"x-api-key": key})
    assert json.loads(api.invoke(deletion).read_body())["deleted"]


def settle_through_queue(account, api, vllm):
    owner = make_account_service(account, account.aws).create_account("free")
    key = owner.api_key
    vllm.queue_script("First", gate := Gate(), " second")
    chunks = send_request(api, key, "/v1/chat/completions", HELLO | {"stream": True}).iter_chunks()
    assert any(b'"First"' in data for data in chunks)
    account.faults.fail_dynamodb("error", operation="PutItem")
    gate.open()
    assert b"".join(chunks).endswith(b"data: [DONE]\n\n")
    api.read_log()  # waits for the invocation to finish
    account.faults.clear_faults()
    assert request_json(api, key, "/v1/balance")["reserved"] > 0
    id = owner.account_id
    assert (
        make_account_service(account, account.make_function_clients("console")).get_summary(id)[
            "reserved"
        ]
        > 0
    )
    with account.queue.run_poller(partial(account.invoke_function, "settle")):
        [record] = request_json(api, key, "/v1/usage")["data"]
    assert (
        request_json(api, key, "/v1/balance")["balance"] == 1_000_000 - record["cost"] < 1_000_000
    )


def call_console_services(account):
    """Make the service calls of the console's signed-in pages, with the console's role."""
    aws = account.make_function_clients("console")
    accounts, reports = (
        make_account_service(account, aws),
        ReportService(
            aws, account.template.outputs["TableName"], load_config(ROOT / "gateway.toml").billing
        ),
    )
    id = accounts.ensure_user_account("https://issuer.test", "subject", "user@example.com")
    assert accounts.find_user_account("https://issuer.test", "subject", None) == id
    assert accounts.get_main_key(id) != accounts.rotate_key(id).api_key
    assert accounts.get_summary(id)["plan"] == "free"
    assert not reports.get_usage_page(id, 10, None)["data"]
    assert not list(reports.iter_usage_records(id))
    reports.get_daily_spend(id)


@pytest.mark.parametrize(
    ("name", "module_pattern"),
    [
        ("api", r"shannon_gateway\.(?!payments)"),
        ("console", r"shannon_console\.(?!handler)|shannon_gateway\.(openapi|dialects|payments)"),
        ("media", r"shannon_media"),
    ],
)
def test_function_layers_satisfy_lazy_imports(account, name, module_pattern):
    roots = ROOT / "layers/gateway", ROOT / "functions" / name
    paths = (
        path.relative_to(root).with_suffix("") for root in roots for path in root.rglob("*.py")
    )
    modules = [".".join(path.parts).removesuffix("__init__").rstrip(".") for path in paths]
    imports = [f"import {item}" for item in modules if re.match(module_pattern, item)]
    assert len(imports) > 5
    assert account.run_python(name, "\n".join([*imports, "print('ok')"])) == b"ok\n"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_layers_are_arm64_precompiled_and_within_the_size_limit(default_template, name):
    layers = build_layers(name, Bundles())
    assert len(layers) == len(default_template.get_function(name)["Layers"])
    files = [path for layer in layers for path in layer.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 100 * 2**20  # Lambda's limit is 250 MB
    machines = {path.read_bytes()[18:20] for path in files if path.suffix == ".so"}
    assert machines == {(183).to_bytes(2, "little")}  # ELF e_machine for AArch64
    for source in (path for path in files if path.suffix == ".py"):
        with (source.parent / f"__pycache__/{source.stem}.cpython-313.pyc").open("rb") as bytecode:
            # Unchecked hash: valid regardless of the source's mtime.
            assert bytecode.read(8)[4] == 1


def test_lock_files_pin_exactly_what_is_deployed():
    def list_installed_pins(name):
        path = [str(Bundles().build_library_layer(name) / "python")]
        return {
            f"{item.name.lower().replace('_', '-')}=={item.version}"
            for item in importlib.metadata.distributions(path=path)
        }

    for name in FUNCTIONS:
        lock_text = (ROOT / f"requirements/{name}.txt").read_text()
        assert list_installed_pins(name) == set(re.findall(r"^[^#\s]+", lock_text, re.MULTILINE))
    assert not [
        pin for pin in list_installed_pins("api") if pin.startswith(("flask", "pillow", "lxml"))
    ]
    assert not [pin for pin in list_installed_pins("media") if pin.startswith("boto")]


def test_prepare_function_can_create_its_aws_clients(account):
    program = (
        "from shannon_gateway.clients.aws import AwsClients;"
        "print(*(AwsClients().get_client(s).meta.endpoint_url for s in {}))"
    )
    urls = account.run_python("prepare", program.format(("cloudformation", "dynamodb", "s3")))
    assert re.findall(rb"https://(\w+)", urls) == [b"cloudformation", b"dynamodb", b"s3"]


def test_pruned_botocore_resolves_aws_endpoints(account):
    """Creating a client sends no request."""
    services = FUNCTIONS["api"].services
    program = (
        "from shannon_gateway.clients.aws import AwsClients\n"
        f"print(*(AwsClients().get_client(service).meta.endpoint_url for service in {services}))"
    )
    hosts = [service.replace("sagemaker-runtime", "runtime.sagemaker") for service in services]
    expected = [f"https://{host}.us-east-1.amazonaws.com" for host in hosts]
    expected[services.index("s3")] = "https://s3.amazonaws.com"
    variables = {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true"}
    assert account.run_python("api", program, variables=variables).decode().split() == expected
    data = BUNDLES.build_library_layer("api") / "python/botocore/data"
    assert {directory.name for directory in data.iterdir() if directory.is_dir()} == set(services)
