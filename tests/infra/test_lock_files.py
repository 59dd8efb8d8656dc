"""The lock files agree with pyproject.toml. If a test here fails, run `make lock`."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shannon_cdk.packaging import FUNCTIONS, Bundles
from tests.support import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def read_pins(lock_name):
    """Return (name, version, is_direct) for each pin of requirements/`lock_name`.txt."""
    text = (ROOT / f"requirements/{lock_name}.txt").read_text()
    entries = re.findall(r"^([\w.-]+)==(\S+)[^#]*# via (.*)", text, re.MULTILINE)
    return [(name, version, "(pyproject.toml" in via) for name, version, via in entries]


def expand_group(group_name):
    for entry in PYPROJECT["dependency-groups"][group_name]:
        yield from [entry] if isinstance(entry, str) else expand_group(entry["include-group"])


def assert_locked(requirement_lines, lock_name):
    requirements = [Requirement(line) for line in requirement_lines]
    direct_pins = [(name, version) for name, version, direct in read_pins(lock_name) if direct]
    assert {canonicalize_name(each.name) for each in requirements} == dict(direct_pins).keys()
    for requirement in requirements:
        versions = [pin for name, pin in direct_pins if name == canonicalize_name(requirement.name)]
        assert any(version in requirement.specifier for version in versions), requirement


def test_constraints_pin_every_requirement_within_its_range():
    project = PYPROJECT["project"]
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]
    build = [*PYPROJECT["build-system"]["requires"], *expand_group("build")]
    assert_locked([*project["dependencies"], *extras, *build], "constraints")


@pytest.mark.parametrize("function", FUNCTIONS)
def test_function_deploys_its_group_at_the_tested_versions(function):
    assert_locked(expand_group(function), function)
    tested_pins = {pin[:2] for pin in read_pins("constraints")}
    assert {pin[:2] for pin in read_pins(function)} <= tested_pins


@pytest.mark.parametrize(
    ("hash_option", "expected_error"),
    [("", "must have a hash"), (f"--hash=sha256:{'0' * 64}", "Hash mismatch")],
)
def test_bundle_build_rejects_a_missing_or_wrong_hash(tmp_path, hash_option, expected_error):
    [version] = [version for name, version, _ in read_pins("api") if name == "jmespath"]
    lock_file = tmp_path / "lock.txt"
    lock_file.write_text(f"jmespath=={version} {hash_option}\n")
    with pytest.raises(SystemExit, match=expected_error):
        Bundles().install_requirements(lock_file, tmp_path / "python")
