"""A pytest plugin that configures bytecode caching and garbage collection for the test run.

`pyproject.toml` loads it with `-p`, before `conftest.py` imports any library.
"""

import gc
import os
import sys

import pytest

# Container images often set PYTHONDONTWRITEBYTECODE. Each worker and each subprocess would then
# compile every module that it imports, which takes several times longer than the import.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Exclude the imported modules and the collected items from later garbage collections."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()
