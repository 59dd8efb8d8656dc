"""The `[brand]` configuration on every page, asset and API key."""

import re
import subprocess

import pytest
from click.testing import CliRunner

from shannon_cdk.packaging import bundles
from shannon_cli.commands.check import check
from shannon_cli.commands.serve import serve
from shannon_gateway.config import Brand, load_config
from tests.console.helpers import make_png
from tests.support.gateway import write_config

PAGES = ("", "totals", "credits", "playground", "models", "quickstart", "reference", "nope")
SVG = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 2 2"><circle r="1"/></svg>'


def make_acme_overrides(gateway, **brand):
    """Return configuration overrides that replace every occurrence of "Shannon"."""
    tiers = {name: None for name in gateway.config.models if "shannon" in name}
    return {
        "brand": {"name": "Acme", **brand},
        "default_model": "acme-1",
        "billing": {"upgrade_address": None},
        "models": tiers | {"acme-1": {"profile": "3", "backend": "small", "price": 1}},
    }


def test_custom_brand_replaces_default_name_everywhere(make_sandbox, gateway, make_console_client):
    branded_gateway, link = make_sandbox(
        make_acme_overrides(gateway, accent="#0f766e", support="help@acme.test")
    )
    api_client, client = (
        branded_gateway.create_client(),
        make_console_client(f"{branded_gateway.url}/console/"),
    )
    page_texts = [client.get("").text]
    client.get(link)
    page_texts += [client.get(path).text for path in PAGES]
    assert all("· Acme</title>" in text for text in page_texts)
    assert 'href="mailto:help@acme.test"' in page_texts[1]
    files = {path for text in page_texts for path in re.findall(r'"/console/(static/[^"]+)', text)}
    served = [client.get(path).text for path in files]
    assert sum("#0f766e" in text for text in served) == 2  # the styles and the logo
    models = api_client.http.get("/v1/models")
    assert {model["owned_by"] for model in models.json()["data"]} == {"acme", "open-weights"}
    for text in (*page_texts, *served, models.text):
        assert re.findall(r"(?i).{0,30}shannon.{0,30}", text) == []

    assert client.post_with_csrf("key").json()["key"].startswith("sk-acme-")
    assert client.post_with_csrf("keys", name="ci").json()["key"].startswith("sk-acme-")

    body = {"model": "acme-1", "messages": [{"role": "user", "content": "Hi"}]}
    [curl, *others] = re.findall(
        "<pre.*?</pre>",
        client.post_with_csrf("code", body=body, files={}).json()["html"],
        re.DOTALL,
    )
    assert all("ACME_API_KEY" in code for code in (curl, *others))


def test_key_created_before_brand_change_stays_valid_and_is_shown(
    make_sandbox, make_console_client
):
    key = make_sandbox()[0].create_client().api_key
    branded_gateway, link = make_sandbox({"brand": {"name": "Acme"}})
    client = make_console_client(f"{branded_gateway.url}/console/")
    client.get(link)
    assert client.post_with_csrf("key").json() == {"key": key}
    assert branded_gateway.http.get("/v1/balance", headers={"x-api-key": key}).status_code == 200


@pytest.mark.parametrize(
    ("logo", "media_type", "content"),
    [("logo.svg", "image/svg+xml", SVG.encode()), ("Our Logo.PNG", "image/png", make_png())],
)
def test_logo_is_served_from_config_directory(
    make_sandbox, make_console_client, tmp_path, logo, media_type, content
):
    (tmp_path / logo).write_bytes(content)
    branded_gateway, _ = make_sandbox({"brand": {"logo": logo}})
    client = make_console_client(branded_gateway.url)
    served = client.get(re.search(r'class="logo" src="(.+?)"', client.get("console/").text)[1])
    assert (served.headers["content-type"].split(";")[0], served.content) == (media_type, content)


def test_logo_is_bundled_only_with_console_function(tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "BUILD", tmp_path / "build")
    monkeypatch.setattr(bundles, "_compile_bytecode", lambda *_: None)
    (tmp_path / "logo.svg").write_text(SVG)
    config = write_config(tmp_path / "gateway.toml", {"brand": {"logo": "logo.svg"}})
    console, api = (
        load_config(
            bundles.Bundles().build_function_code(function, config) / "gateway.toml"
        ).brand.logo
        for function in ("console", "api")
    )
    assert console.read_text() == SVG
    assert not api.exists()


@pytest.mark.parametrize(("size", "expected"), [(None, "a file at"), (2**20 + 1, "up to 1 MiB")])
def test_missing_or_oversized_logo_fails_check_and_serve(tmp_path, vllm, size, expected):
    if size:
        (tmp_path / "logo.png").write_bytes(bytes(size))
    config = write_config(tmp_path / "gateway.toml", {"brand": {"logo": "logo.png"}})
    sandbox = ["--port", "0", "--data-dir", str(tmp_path / "data"), "--backend-url", vllm.url]
    for command, options in [(check, []), (serve, sandbox)]:
        result = CliRunner().invoke(command, ["--config", str(config), *options])
        assert result.exit_code == 1
        assert re.search(f"brand.logo: expected .*{expected}", result.output)


@pytest.mark.parametrize(
    ("name", "slug"),
    [("Acme", "acme"), ("Müller & Söhne", "mullersohne"), ("01.AI", "01ai"), ("智谱", "gateway")],
)
def test_brand_name_yields_key_prefix_and_valid_shell_variable(name, slug):
    brand = Brand(name=name)
    assert brand.slug == slug
    subprocess.run(["sh", "-c", f"export {brand.api_key_variable}=1"], check=True)


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"name": " "},
        {"logo": SVG},
        {"logo": "logo.bmp"},
        {"logo": "../logo.svg"},
        {"logo": "https://acme.test/logo.png"},
        {"accent": "teal; color: red"},
        {"support": "javascript:alert(1)"},
    ],
)
def test_invalid_brand_config_is_rejected(invalid_fields):
    with pytest.raises(ValueError, match="expected"):
        Brand(**invalid_fields)
