"""examples/cdk_app.py, synthesized from the built wheel outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from shannon_cdk.packaging.bundles import BUILD
from shannon_cdk.packaging.interpreter import VERSION, ensure_lambda_python
from tests.infra.settings import COMPANY_SETTINGS
from tests.infra.template import Template, format_arn
from tests.support import ROOT
from tests.support.gateway import write_config

WHEEL_MARKER = "# from the wheel\n"


def test_example_app_synthesizes_from_the_wheel(tmp_path):
    site, app, cache, programs = (tmp_path / name for name in ("site", "app", "cache", "bin"))
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert all(path.name.startswith("shannon_") for path in site.iterdir())
    # The checkout is importable too, so mark the wheel's files to tell which were bundled.
    for path in "shannon_api/handler.py", "shannon_defaults/layers/runtime/shannon-runtime":
        (site / path).write_text((site / path).read_text() + WHEEL_MARKER)
    app.mkdir()
    shutil.copy(ROOT / "examples/cdk_app.py", app)
    write_config(app / "gateway.toml", {"deployment": COMPANY_SETTINGS})
    programs.mkdir()  # reuse the interpreter and uv's downloads, but no bundle
    (programs / f"python{VERSION}").symlink_to(ensure_lambda_python(BUILD / "python"))
    uv_cache = subprocess.check_output([sys.executable, "-m", "uv", "cache", "dir"], text=True)
    environment = os.environ | {
        "CDK_OUTDIR": str(app / "cdk.out"),
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(site),
        "UV_CACHE_DIR": uv_cache.strip(),
        "XDG_CACHE_HOME": str(cache),
    }

    subprocess.run([sys.executable, "cdk_app.py"], cwd=app, env=environment, check=True)

    assert list(cache.glob("shannon-gateway/lambda/api-libraries-*/python/pydantic"))
    for pattern in "asset.*/shannon_api/handler.py", "asset.*/shannon-runtime":
        [bundled] = (app / "cdk.out").glob(pattern)
        assert bundled.read_text().endswith(WHEEL_MARKER)
    assert os.access(bundled, os.X_OK)
    template = Template(app / "cdk.out")
    [(table_id, table)] = template.find_resources("DynamoDB::Table").items()
    assert template.outputs["TableName"] == table_id
    assert template.is_allowed("api", "dynamodb:Query", format_arn("dynamodb", f"table/{table_id}"))
    # The settings apply to the gateway's resources, and not to the app's own.
    assert "Tags" not in table
    roles = template.find_resources("IAM::Role")
    [unbounded_role] = [id for id, role in roles.items() if "PermissionsBoundary" not in role]
    assert unbounded_role.startswith("Auditor")
    assert all("VpcConfig" in item for item in template.find_resources("Lambda::Function").values())
    # The stack's name has a capital letter, and an endpoint's name is in lower case.
    endpoint = template.get_resource("SageMaker::Endpoint")["EndpointName"]
    log_group = format_arn("logs", f"log-group:/aws/sagemaker/Endpoints/{endpoint}")
    assert template.is_allowed("prepare", "logs:TagResource", log_group)
    command = [Path(sys.executable).with_name("cfn-lint"), "--ignore-checks", "W3005", "--"]
    subprocess.run([*command, template.path], check=True)
