from pathlib import Path

import pytest

from tests.runtime.runtime_api import link_source_layers, run_function


@pytest.fixture(scope="module")
def wrapper(tmp_path_factory):
    return link_source_layers(tmp_path_factory.mktemp("opt"))


@pytest.fixture(scope="module")
def probe_root():
    return Path(__file__).with_name("probe")


@pytest.fixture
def probe(wrapper, probe_root):
    with run_function(wrapper, probe_root) as function:
        yield function
