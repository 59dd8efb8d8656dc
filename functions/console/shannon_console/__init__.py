"""The web console: API keys, usage, models and pricing, the playground and the API docs."""

from shannon_console.app import create_app
from shannon_console.context import ConsoleContext, SignInProvider, User

__all__ = ["ConsoleContext", "SignInProvider", "User", "create_app"]
