"""`check`: validate the configuration, and estimate the quotas and cost of its deployment."""

from pathlib import Path

import click

from shannon_cli.config_file import get_default_config_path, report_config_errors
from shannon_cli.estimate import estimate_deployment
from shannon_cli.gpu_report import print_gpu_memory
from shannon_cli.output import escape_unprintable, json_option, print_result
from shannon_cli.region import find_region
from shannon_gateway.config.aws_validation import load_deployable_config
from shannon_gateway.conversation import JsonObject

_COST_LABELS = {
    "idle_month": "A month idle, with min_instances and warm_hours",
    "busy_month": "A month busy, at max_instances",
    "million_requests": "Plus, a million 10-second streams",
}


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--config", type=click.Path(path_type=Path), help="The same as FILE.")
@click.option("--hub", is_flag=True, help="Read each model's size from the Hugging Face hub.")
@json_option
def check(file: Path | None, config: Path | None, hub: bool, as_json: bool) -> None:
    """Validate the configuration, and show what it deploys and costs.

    FILE defaults to ./gateway.toml, or else the built-in default. No AWS call is made.
    """
    if file and config:
        raise click.UsageError("Give FILE or --config, not both.")
    path = file or config or get_default_config_path()
    with report_config_errors():
        gateway_config = load_deployable_config(path)
        if hub:
            from shannon_cli.hub_metadata import apply_hub_sizes  # the hub client loads slowly

            gateway_config = apply_hub_sizes(gateway_config)
        result = estimate_deployment(gateway_config, find_region())
    if as_json:
        print_result(result, as_json)
    else:
        click.echo(f"{escape_unprintable(str(path))} is valid.")
        _print_estimate(result)


def _print_estimate(result: JsonObject) -> None:
    click.echo("\nEndpoints to deploy")
    print_result(result["backends"], False, empty_message="None.")
    print_gpu_memory(result["gpu_memory"])
    if result["existing_endpoints"]:
        click.echo("\nExisting endpoints, whose cost is not counted")
        print_result(result["existing_endpoints"], False)
    if result["other_backends"]:
        click.echo("\nOther backends, whose cost is not counted")
        print_result(result["other_backends"], False)
    models = [_format_model(name, result["fallbacks"].get(name)) for name in result["models"]]
    _print_names("Published models", models)
    _print_names("Not published: disabled, or without weights", result["unpublished"])
    if result["canaries"]:
        click.echo("\nCanaries")
        print_result(result["canaries"], False)
    if result["fallback_losses"]:
        click.echo("\nYour loss when a fallback answers: its price minus the model's")
        print_result(result["fallback_losses"], False)
    click.echo("\nWeb search")
    print_result(result["search"], False)
    if network := result["network"]:
        click.echo("\nVPC endpoints needed, unless the subnets have a NAT gateway")
        print_result(network["endpoints"], False)
        click.echo("\nEgress needed from the subnets")
        print_result(network["egress"], False)
    click.echo("\nQuotas needed in the region")
    print_result(result["quotas"], False)
    click.echo("\nEstimated cost, at us-east-1 list prices")
    print_result(
        {title: _format_usd(result["usd"][key]) for key, title in _COST_LABELS.items()}, False
    )
    _print_names("Warnings", result["warnings"])


def _format_model(model: str, fallbacks: list[str] | None) -> str:
    return f"{model}, which falls back to {', then '.join(fallbacks)}" if fallbacks else model


def _print_names(title: str, names: list[str]) -> None:
    if names:
        click.echo(f"\n{title}\n" + "\n".join(f"  {escape_unprintable(name)}" for name in names))


def _format_usd(usd: float | None) -> str:
    return "unknown: give each backend above a usd_per_hour" if usd is None else f"${usd:,.2f}"
