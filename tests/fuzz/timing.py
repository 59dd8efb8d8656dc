"""Prints the api function's duration and peak memory for large, over-limit and worst-case bodies.

python -m tests.fuzz.timing
"""

import tempfile
from pathlib import Path

from shannon_gateway.dialects import DIALECT_PATHS
from tests.fuzz.function import run_api_function, run_stub_model_gateway
from tests.fuzz.large_bodies import make_conversation, make_over_limit_cases, make_worst_cases


def main():
    sizes = {
        f"{name}, {turn_count} turns": (paths[0], make_conversation(name, turn_count))
        for name, paths in DIALECT_PATHS.items()
        for turn_count in (1, 100, 1000)
    }
    for cases in (sizes, _build_bodies(make_over_limit_cases()), _build_bodies(make_worst_cases())):
        with (
            tempfile.TemporaryDirectory() as directory,
            run_stub_model_gateway(Path(directory)) as gateway,
            run_api_function(
                Path(directory), gateway, gateway.create_client(credit=10**9).api_key
            ) as function,
        ):
            for name, (path, body) in cases.items():
                runs = [(function.post(path, body)[0], function.elapsed_seconds) for _ in range(3)]
                status, seconds = min(runs)
                measurements = (
                    f"{seconds * 1000:6.0f} ms {function.get_peak_memory_mb():4.0f} MB so far"
                )
                print(f"{name:26} {len(body.encode()):>10,} bytes  {status} {measurements}")


def _build_bodies(cases):
    return {name: (path, make_body()) for name, (*_, path, make_body) in cases.items()}


if __name__ == "__main__":
    main()
