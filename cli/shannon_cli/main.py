"""The `shannon-gateway` command."""

from importlib import import_module

import click

# Each name is a module of `shannon_cli.commands`, imported only when that command runs.
_COMMANDS = {
    "serve": "Run the gateway on this machine, with no AWS account.",
    "accounts": "Create accounts, and manage their plans, credit and keys.",
    "keys": "Create, list and revoke an account's named keys.",
    "usage": "Report usage by account, key, model, day, month or request.",
    "audit": "Recompute every balance from its records.",
    "restore": "Carry later changes over to a table that was restored from a backup.",
    "payments": "Configure Stripe, and reconcile the ledger with it.",
    "check": "Validate the configuration, and show what it deploys and costs.",
    "preflight": "Check an AWS account before a first deployment. Changes nothing.",
    "smoke": "Test a running gateway in every dialect.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            import_module(f"shannon_cli.commands.{cmd_name}"), cmd_name
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shannon-gateway")
def main() -> None:
    """An OpenAI- and Anthropic-compatible gateway for your own open-weight models."""
