"""Tests that the wheel contains everything the sandbox needs outside the checkout."""

import os
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from tests.support import ROOT


def test_built_wheel_serves_api_and_console(serve, tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    installed = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(installed)
    server = serve(cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(installed)})
    assert f"Config     {installed}" in server.read_output()
    api_client = server.create_client_with_key(server.api_key)
    assert (
        api_client.post_chat().json()["choices"][0]["message"]["content"] == "Hello from the model."
    )
    assert "Models and pricing" in api_client.http.get("/console/").text
    sources = Path(ROOT, "functions/console/shannon_console")
    assets = [path for path in sources.glob("*/*.*") if path.suffix != ".pyc"]
    assert assets
    for asset in assets:
        assert (installed / asset.relative_to(sources.parent)).exists()
