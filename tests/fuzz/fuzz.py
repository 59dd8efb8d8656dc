"""Fuzzes each target with atheris, then the API with schemathesis, one process at a time.

    python -m tests.fuzz.fuzz [--seconds 120] [NAME...]

Failing inputs and each run's log are written to build/fuzz/.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT

TARGET_NAMES = ("chat", "messages", "responses", "frames", "stream", "event", "config")
TARGET_NAMES += ("pdf", "word", "powerpoint", "excel", "openapi")
OUTPUT_DIRECTORY = ROOT / "build/fuzz"
_MAX_INPUT_BYTES = 2**15
_GRACE_SECONDS = 180


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TARGET_NAMES))
    parser.add_argument("--seconds", type=int, default=120, help="per target; default 120")
    parser.add_argument("--work-directory", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not set(options.names) <= set(TARGET_NAMES) or options.seconds < 1:
        parser.error(
            f"--seconds must be at least 1, and each NAME one of {', '.join(TARGET_NAMES)}"
        )
    if options.work_directory:
        (name,) = options.names
        run = _run_schemathesis if name == "openapi" else _run_atheris
        return run(name, options.seconds, options.work_directory)
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    return sum(not _run_target(name, options.seconds) for name in options.names or TARGET_NAMES)


def _run_target(name, seconds):
    log = OUTPUT_DIRECTORY / f"{name}.log"
    with tempfile.TemporaryDirectory() as directory, log.open("wb") as output:
        options = [name, "--seconds", str(seconds), "--work-directory", directory]
        status = subprocess.call(
            [sys.executable, "-m", __spec__.name, *options],
            cwd=ROOT,
            stdout=subprocess.DEVNULL,  # the gateway's own log
            stderr=output,
            timeout=seconds + 2 * _GRACE_SECONDS,
        )
    runs = re.search(r"executed_units: (\d+)|(\d+) generated", log.read_text(errors="replace"))
    outcome = f"FAILED: see {log}" if status else "passed"
    print(f"{name:10} {int(runs[1] or runs[2]) if runs else 0:>11,} inputs, {outcome}", flush=True)
    return status == 0


def _run_atheris(name, seconds, directory):
    import atheris

    with atheris.instrument_imports(
        include=["shannon_gateway", "shannon_media", "shannon_runtime"]
    ):
        from shannon_gateway import dialects
        from shannon_media import pdf  # noqa: F401
        from shannon_media.office import zip_formats  # noqa: F401
        from tests.fuzz.sandbox import run_isolated_sandbox
        from tests.fuzz.targets import make_target

        for dialect in dialects.DIALECT_PATHS:
            dialects.load_dialect(dialect)

    def mutate_input(data, max_bytes, seed):
        mutated = target.mutate_input(
            data, random.Random(seed), lambda old: atheris.Mutate(old, max_bytes)
        )
        return mutated[:max_bytes]

    with run_isolated_sandbox(directory) as (gateway, api_client):
        target = make_target(name, gateway, api_client)
        (corpus := directory / "corpus").mkdir()
        for index, seed in enumerate(target.seeds):
            (corpus / str(index)).write_bytes(seed)
        flags = {
            "max_total_time": seconds,
            "timeout": 20,
            "max_len": _MAX_INPUT_BYTES,
            "len_control": 0,
            "print_final_stats": 1,
            "artifact_prefix": OUTPUT_DIRECTORY / f"{name}-",
        }
        arguments = [name, str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
        atheris.Setup(arguments, target.check, custom_mutator=mutate_input)
        atheris.Fuzz()


def _run_schemathesis(_name, seconds, directory):
    from tests.fuzz.sandbox import run_isolated_sandbox

    checks = "not_a_server_error,content_type_conformance,response_schema_conformance,ignored_auth"
    with run_isolated_sandbox(directory) as (gateway, api_client):
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{gateway.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {api_client.api_key}", "--checks", checks),
            *("--phases", "coverage,fuzzing", "--max-time", str(seconds)),
            *("--request-timeout", "20", "--suppress-health-check", "all"),
        ]
        status = subprocess.call(
            command, cwd=directory, stdout=sys.stderr, timeout=seconds + _GRACE_SECONDS
        )
        assert api_client.get_balance()["reserved"] == 0
    return status


if __name__ == "__main__":
    sys.exit(main())
