"""`serve`: run the gateway locally."""

import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click
from pydantic import ValidationError

from shannon_cli.config_file import get_default_config_path
from shannon_cli.output import escape_unprintable
from shannon_cli.sandbox.data_directory import DataDirectory, get_default_data_dir
from shannon_cli.sandbox.gateway import Sandbox
from shannon_cli.sandbox.search import describe_search
from shannon_cli.sandbox.upstream import ModelServer
from shannon_gateway.config import ConfigError, GatewayConfig, Payments, Search, load_config

_DEFAULT_CONTEXT_WINDOW = 8192
_GIL_SWITCH_SECONDS = 0.05
_MAX_OPEN_FILES = 10_240  # macOS's limit; each stream uses four file descriptors


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    show_default=True,
    help="On 127.0.0.1. With 0, any free port.",
)
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=get_default_data_dir,
    help="Where accounts and usage are stored.  [default: in your user data directory]",
)
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The configuration file.  [default: ./gateway.toml, or else the built-in default]",
)
@click.option(
    "--backend-url",
    metavar="URL",
    help="An OpenAI-compatible server, such as http://127.0.0.1:8000/v1. "
    "Its API key, if any, is read from SHANNON_BACKEND_KEY.",
)
@click.option(
    "--backend-model",
    metavar="NAME",
    help="That server's name for its model.  [default: the first that it lists]",
)
@click.option(
    "--model",
    metavar="FILE",
    help="A GGUF file for llama.cpp: a path, or OWNER/REPOSITORY/FILE.gguf on the "
    "Hugging Face hub.  [default: SmolLM2-135M-Instruct]",
)
@click.option(
    "--context-window",
    type=click.IntRange(256),
    metavar="TOKENS",
    help=f"llama.cpp's context window.  [default: {_DEFAULT_CONTEXT_WINDOW}]",
)
@click.option("--search-url", metavar="URL", help="A SearXNG instance for web search.")
@click.option(
    "--try-payments",
    is_flag=True,
    help="Sell credit and plans through a Stripe emulator. No money moves.",
)
def serve(
    port: int,
    data_dir: Path,
    config: Path | None,
    backend_url: str | None,
    backend_model: str | None,
    model: str | None,
    context_window: int | None,
    search_url: str | None,
    try_payments: bool,
) -> None:
    """Run the gateway on this machine, with no AWS account.

    Without --backend-url, it sets up llama.cpp and a small model.
    """
    if backend_url is not None and (model or context_window):
        raise click.UsageError("--model and --context-window cannot be used with --backend-url.")
    if backend_model and backend_url is None:
        raise click.UsageError("--backend-model needs --backend-url.")
    config = config or get_default_config_path()
    gateway_config = _load_sandbox_config(config, search_url)
    if try_payments:
        gateway_config = gateway_config.model_copy(
            update={"payments": gateway_config.payments or Payments()}
        )
    data_directory = DataDirectory(data_dir)
    if backend_url is None:
        backend = _start_local_model_server(model, context_window or _DEFAULT_CONTEXT_WINDOW)
    else:
        backend = _connect_model_server(backend_url, backend_model)
    _prepare_process()
    with suppress(KeyboardInterrupt), ExitStack() as exit_stack:
        try:
            exit_stack.enter_context(data_directory.acquire_lock())
            stripe = None
            if gateway_config.payments:
                from shannon_cli.sandbox.payments import open_sandbox_stripe

                stripe = exit_stack.enter_context(
                    open_sandbox_stripe(data_directory, use_emulator=try_payments)
                )
            model_server, model_description = exit_stack.enter_context(backend)
            sandbox = exit_stack.enter_context(
                Sandbox(data_directory, gateway_config, model_server, port=port, stripe=stripe)
            )
            data_directory.record_run(config, sandbox.url)
        except OSError as error:
            raise click.ClickException(str(error)) from None
        banner_fields = {
            "Model": model_description,
            "Search": describe_search(sandbox.config),
            "Config": str(config),
            "Data": str(data_directory.path),
        }
        _print_startup_banner(sandbox, (stripe.banner_fields if stripe else {}) | banner_fields)
        while True:
            time.sleep(3600)


def _load_sandbox_config(config_path: Path, search_url: str | None) -> GatewayConfig:
    try:
        config = load_config(config_path)
        if problems := config.brand.find_logo_errors():
            raise ConfigError(f"{config_path}: {problems[0]}")
        if search_url is None:
            return config
        price = config.search.usd_per_search
        search = Search(provider="searxng", url=search_url, usd_per_search=price)
        return config.model_copy(update={"search": search})
    except ConfigError as error:
        raise click.ClickException(str(error)) from None
    except ValidationError:
        raise click.BadParameter("expected an http(s) URL", param_hint="--search-url") from None


@contextmanager
def _connect_model_server(url: str, model: str | None) -> Iterator[tuple[ModelServer, str]]:
    try:
        server = ModelServer(url, model, os.environ.get("SHANNON_BACKEND_KEY", "").strip())
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--backend-url") from None
    with server:
        yield server, f"{server.get_model_name() or 'any model'} at {server.url}"


@contextmanager
def _start_local_model_server(
    model: str | None, context_window: int
) -> Iterator[tuple[ModelServer, str]]:
    from shannon_cli.sandbox.downloads import DEFAULT_MODEL, resolve_model_file
    from shannon_cli.sandbox.llama import run_llama_server

    name = model or f"{DEFAULT_MODEL} (text only, and calls a tool only when forced)"
    with run_llama_server(resolve_model_file(model), context_window) as server:
        yield server, f"{name} in llama.cpp, with {context_window:,} tokens of context"


def _prepare_process() -> None:
    # Each thread waiting for the GIL wakes once per interval, and streams use hundreds of threads.
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    # A shell starts a background job with SIGINT ignored, so that handler is set explicitly too.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        requested_limit = (
            _MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_OPEN_FILES)
        )
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, requested_limit), hard))


def _print_startup_banner(sandbox: Sandbox, fields: dict[str, str]) -> None:
    """Print the sandbox's URLs and `fields`, and create the first account if there is none.

    The account is created only here, after the port is bound, so its API key is always printed.
    """
    fields = {"Base URL": f"{sandbox.url}/v1", "Console": sandbox.sign_in_link, **fields}
    if sandbox.accounts.list_account_ids():
        hint = "For another key, run `shannon-gateway accounts create` with the same --data-dir."
    else:
        plan = sandbox.config.billing.default_plan
        credentials = sandbox.accounts.create_account(plan)
        fields |= {
            "Account": f"{credentials.account_id}, on the plan {plan}",
            "API key": credentials.api_key,
        }
        hint = _format_curl_command(sandbox.url, credentials.api_key)
    table = "\n".join(f"  {name:10} {escape_unprintable(value)}" for name, value in fields.items())
    heading = "The sandbox is running. One model serves every backend that has no `url`."
    click.echo(f"{heading}\n\n{table}\n\n{hint}\n\nCtrl-C stops it.")


def _format_curl_command(url: str, api_key: str) -> str:
    body = {"messages": [{"role": "user", "content": "What is the capital of France?"}]}
    return (
        f"curl {url}/v1/chat/completions -H 'Authorization: Bearer {api_key}' "
        f"-H 'Content-Type: application/json' -d '{json.dumps(body)}'"
    )
