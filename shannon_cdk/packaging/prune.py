"""Removes unused files from installed packages, to shorten cold starts."""

import gzip
import json
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any


def prune_packages(packages: Path, services: Collection[str]) -> None:
    # Scripts and RECORD files contain the path of the host's interpreter.
    shutil.rmtree(packages / "bin", ignore_errors=True)
    shutil.rmtree(packages / "aws_lambda_powertools/event_handler")  # unused: it cannot stream
    for record in packages.glob("*.dist-info/RECORD"):
        record.unlink()
    for directory in packages.glob("boto*/data/*/"):
        if directory.name not in services:
            shutil.rmtree(directory)
    if services:
        _prune_botocore(packages / "botocore/data")


def _prune_botocore(data: Path) -> None:
    """Shrink the service models and endpoints.json in `data`, which botocore parses in full."""
    prefixes = set()
    for path in list(data.glob("*/*/service-2.json.gz")):
        model = json.loads(gzip.decompress(path.read_bytes()), object_hook=_strip_documentation)
        prefixes.add(model["metadata"]["endpointPrefix"])
        _write_json(path.with_suffix(""), model)
        path.unlink()
    endpoints = json.loads((data / "endpoints.json").read_bytes())
    for partition in endpoints["partitions"]:
        known = partition["services"]
        partition["services"] = {name: known[name] for name in known if name in prefixes}
    _write_json(data / "endpoints.json", endpoints)


def _strip_documentation(item: dict[str, Any]) -> dict[str, Any]:
    if isinstance(item.get("documentation"), str):
        item["documentation"] = ""  # botocore requires the key in S3's `clientContextParams`
    return item


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, separators=(",", ":")))
