"""Fixtures that test the gateway through its public interfaces, built on `tests/support/`.

    def test_answer(api_client, vllm):
        vllm.queue_script(Reasoning("Let me see."), "Paris", ToolCall("f", {"x": 1}))
        api_client.openai.chat.completions.create(model="Qwen3.5-4B", messages=[...])
        assert vllm.last_request.body["messages"] == [...]

gateway        An in-process sandbox with the default configuration, shared between tests: `.url`,
               `.aws`, `.table`, `.config`, `.accounts`, `.data_dir`, `.http` (no API key), and
               `.create_client(plan="pro", credit=0)` for a new account.
api_client     A new `pro` account on it: `.account_id`, `.api_key`, `.openai`, `.anthropic`,
               `.http` (httpx, with the key), `.post_chat(**fields)`, `.get_balance()`. No retries.
make_gateway   `make_gateway({"limits": {"ping_seconds": 0.05}})`: another sandbox, with those
               values merged into the configuration.
vllm           The fake model server of every gateway; see support/scripted_vllm.py and steps.py.
virtual_clock  Freezes each request's clock, which only `Elapse(seconds)` steps advance.
wikipedia      The fake search provider of every default gateway; see support/wikipedia.py.
faults         Records AWS calls and injects faults into them; see support/aws_faults.py.
serve          `serve(*args)` runs the real command with `vllm` as its backend; see
               support/processes.py, which also has `run_command`.
local_aws      Clients for an empty table (named `TABLE`) and SageMaker, with no gateway.

`vllm` and `faults` are reset for each test. `support.wait_until` polls a condition.
moto's `mock_aws` does not intercept the DynamoDB and SageMaker calls of `AwsClients()`: set their
`AWS_ENDPOINT_URL_...` variables to the URLs of `local_aws`.
"""

import os
import time
from contextlib import ExitStack
from functools import cache

import botocore.session
import hypothesis
import pytest
from botocore.hooks import EventAliaser
from moto.dynamodb.parsing.reserved_keywords import ReservedKeywords

from shannon_cli.sandbox.emulators.dynamodb import DynamoDb
from shannon_cli.sandbox.emulators.sagemaker import SageMaker
from shannon_cli.sandbox.emulators.server import serve_emulators
from shannon_cli.sandbox.upstream import ModelServer
from tests.support import UNREACHABLE_URL, api_role
from tests.support.aws_faults import AwsFaults
from tests.support.gateway import run_gateway
from tests.support.processes import ServeProcess
from tests.support.scripted_vllm import ScriptedVllm
from tests.support.virtual_clock import VIRTUAL_CLOCK
from tests.support.wikipedia import serve_wikipedia

for name in [name for name in os.environ if name.startswith(("AWS_", "SHANNON_BACKEND_"))]:
    del os.environ[name]
os.environ.update(
    AWS_ENDPOINT_URL=UNREACHABLE_URL,
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)

# Each sandbox has its own botocore session. With one loader, they parse each service model once.
botocore.session.create_loader = cache(botocore.session.create_loader)
# Resolving event name aliases is most of a new session's cost, and the result never differs.
EventAliaser._alias_event_name = staticmethod(cache(EventAliaser(None)._alias_event_name))
# moto searches this list for each attribute name in each expression.
ReservedKeywords.KEYWORDS = frozenset(ReservedKeywords.get_reserved_keywords())

# Hypothesis also draws the constants of whichever modules are loaded, so a seed does not quite fix
# the examples: a property must hold for every value that its strategy allows.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


# xdist assigns files in this order, so that no worker starts a long file at the end of the run.
_SLOWEST_PATHS = (
    "tests/infra/test_stack.py",  # synthesizes the stacks that later files share
    "tests/test_benchmarks.py",
    "tests/soak/",
    "tests/console/",
    "tests/sandbox/",
    "tests/ledger/",
    "tests/fuzz/",
    "tests/templates/",
    "tests/infra/",
    "tests/payments/",
    "tests/media/",
)


def pytest_collection_modifyitems(items):
    # False sorts first, and the sort is stable.
    items.sort(key=lambda item: [not item.nodeid.startswith(path) for path in _SLOWEST_PATHS])


@pytest.fixture(autouse=True)
def _avoid_utc_midnight():
    """Sleep past 00:00 UTC if it is under 30 s away, since daily allowances reset then."""
    if (seconds_left := -time.time() % 86_400) < 30:
        time.sleep(seconds_left)


@pytest.fixture(autouse=True)
def _assert_no_denied_iam_actions():
    api_role.denied_actions.clear()
    yield
    assert not api_role.denied_actions


@pytest.fixture(scope="session")
def _vllm():
    with ScriptedVllm() as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def _wikipedia():
    with serve_wikipedia() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHANNON_WIKIPEDIA_URL", server.url)
        yield server


@pytest.fixture
def wikipedia(_wikipedia):
    _wikipedia.requests.clear()
    return _wikipedia


@pytest.fixture(scope="session")
def _faults():
    return AwsFaults()


@pytest.fixture(scope="session")
def _gateway(_vllm, _faults, tmp_path_factory):
    with run_gateway(tmp_path_factory.mktemp("gateway"), _vllm, _faults) as gateway:
        yield gateway


@pytest.fixture
def vllm(_vllm):
    yield _vllm
    _vllm.reset()


@pytest.fixture
def virtual_clock():
    with VIRTUAL_CLOCK.enable() as clock:
        yield clock


@pytest.fixture
def faults(_faults):
    _faults.reset()
    yield _faults
    _faults.reset()


@pytest.fixture
def gateway(_gateway, vllm, faults):
    yield _gateway
    _gateway.close_clients()


@pytest.fixture
def api_client(gateway, faults):
    new_client = gateway.create_client()
    faults.calls.clear()
    return new_client


@pytest.fixture
def make_gateway(vllm, faults, tmp_path_factory):
    with ExitStack() as stack:
        yield lambda overrides=None, **options: stack.enter_context(
            run_gateway(tmp_path_factory.mktemp("gateway"), vllm, faults, overrides, **options)
        )


@pytest.fixture
def serve(vllm, tmp_path):
    with ExitStack() as stack:

        def start_server(*args, data_dir=tmp_path / "data", backend_url=vllm.url, **options):
            backend = ["--backend-url", backend_url] if backend_url else []
            return stack.enter_context(ServeProcess(*backend, *args, data_dir=data_dir, **options))

        yield start_server


@pytest.fixture
def local_aws(vllm, faults, tmp_path):
    with DynamoDb(tmp_path / "table.sqlite") as table, ModelServer(vllm.url) as model_server:
        apps = {"dynamodb": table, "sagemaker-runtime": SageMaker(model_server)}
        with serve_emulators(
            {name: faults.wrap_app(name, app) for name, app in apps.items()}
        ) as aws:
            yield aws
