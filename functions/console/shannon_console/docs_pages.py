"""The public documentation pages: the quickstart and the API reference."""

from flask import Blueprint, render_template

from shannon_console import snippets
from shannon_console.context import get_context

routes = Blueprint("docs_pages", __name__)


@routes.get("/quickstart")
def show_quickstart_page() -> str:
    base_url = get_context().base_url
    messages = [{"role": "user", "content": "Hello!"}]
    body = {"model": get_context().default_model, "messages": messages, "max_tokens": 1024}
    export_command = f'export {get_context().config.brand.api_key_variable}="YOUR_API_KEY"\n'
    return render_template(
        "quickstart.html",
        export=snippets.Snippet("Shell", "bash", export_command),
        first=snippets.build_chat_snippets(base_url, body, {}),
        streamed=snippets.build_chat_snippets(base_url, body | {"stream": True}, {}),
        anthropic=snippets.build_anthropic_snippet(base_url, body),
    )


@routes.get("/reference")
def show_reference_page() -> str:
    # Imported lazily: the OpenAPI document imports every dialect.
    from shannon_console.reference import build_error_rows, list_operations

    return render_template(
        "reference.html",
        operations=list_operations(get_context().base_url, get_context().default_model),
        errors=build_error_rows(),
    )
