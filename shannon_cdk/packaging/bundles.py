"""Builds bundles.

Each is a directory named by the hash of its inputs, and so is built only once.
"""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import platformdirs
from filelock import FileLock

from shannon_cdk.packaging.interpreter import VERSION, ensure_lambda_python
from shannon_cdk.packaging.prune import prune_packages
from shannon_gateway.config import load_config

_PARENT_DIRECTORY = Path(__file__).parents[2]  # the checkout, or site-packages
_IS_CHECKOUT = (_PARENT_DIRECTORY / "requirements/api.txt").exists()
# The wheel has the lock files and the runtime's wrapper at the same paths under shannon_defaults.
_DATA_DIRECTORY = _PARENT_DIRECTORY if _IS_CHECKOUT else _PARENT_DIRECTORY / "shannon_defaults"
REQUIREMENTS = _DATA_DIRECTORY / "requirements"
BUILD = (
    _PARENT_DIRECTORY / "build/lambda"
    if _IS_CHECKOUT
    else platformdirs.user_cache_path("shannon-gateway", appauthor=False) / "lambda"
)

Architecture = Literal["aarch64", "x86_64"]

_PLATFORM_TAG = "manylinux_2_34"  # Lambda's Amazon Linux 2023 has glibc 2.34


@dataclass(frozen=True)
class LayerRequirements:
    """The AWS services whose botocore models a function's layer keeps."""

    services: tuple[str, ...] = ()


FUNCTIONS = {
    "api": LayerRequirements(
        (
            *("bedrock-agentcore", "bedrock-runtime", "dynamodb", "lambda", "s3"),
            *("sagemaker-runtime", "secretsmanager", "sqs"),
        ),
    ),
    "console": LayerRequirements(("dynamodb", "secretsmanager")),
    "prepare": LayerRequirements(("cloudformation", "dynamodb", "logs", "s3")),
    "media": LayerRequirements(),
}


@dataclass(frozen=True)
class Bundles:
    architecture: Architecture = "aarch64"

    def build_function_code(self, function: str, config_path: Path | None) -> Path:
        files = _list_package_files(f"shannon_{function}")
        if config_path and function == "console" and (logo := load_config(config_path).brand.logo):
            files[logo.name] = logo
        return _bundle_files(
            function, files | ({"gateway.toml": config_path} if config_path else {}), "/var/task"
        )

    def build_runtime_layer(self) -> Path:
        wrapper = _DATA_DIRECTORY / "layers/runtime/shannon-runtime"
        files = _list_package_files("shannon_runtime", "python/")
        return _bundle_files("runtime", files | {"shannon-runtime": wrapper}, "/opt")

    def build_gateway_layer(self) -> Path:
        files = _list_package_files("shannon_gateway", "python/")
        return _bundle_files("gateway", files, "/opt")

    def build_library_layer(self, function: str) -> Path:
        requirements = FUNCTIONS[function]
        lock_file = REQUIREMENTS / f"{function}.txt"

        def install_libraries(directory: Path) -> None:
            print(f"Installing the {function} function's libraries", file=sys.stderr)
            self.install_requirements(lock_file, directory / "python")
            prune_packages(directory / "python", requirements.services)

        inputs = [lock_file.read_bytes(), repr((requirements, self.architecture)).encode()]
        return _build_bundle(f"{function}-libraries", inputs, install_libraries, "/opt")

    def install_requirements(self, lock_file: Path, target: Path) -> None:
        """Install `lock_file`'s wheels for Lambda. Exit if a hash is missing or does not match."""
        result = subprocess.run(
            [
                *(sys.executable, "-m", "uv", "pip", "install", f"--python={sys.executable}"),
                f"--python-platform={self.architecture}-{_PLATFORM_TAG}",
                *(f"--python-version={VERSION}", "--only-binary=:all:", "--require-hashes"),
                "--link-mode=copy",  # a later chmod of a hard link would change uv's cache
                *(f"--requirements={lock_file}", f"--target={target}"),
            ],
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise SystemExit(f"uv could not install {lock_file}:\n{result.stderr}")
        (target / ".lock").unlink(missing_ok=True)


def _list_package_files(package: str, prefix: str = "") -> dict[str, Path]:
    """Return the files of the installed `package` by bundle path, without importing it."""
    spec = find_spec(package)
    assert spec, f"{package} is not installed"
    directory = Path(str(spec.origin)).parent
    names = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        f"{prefix}{package}/{name.as_posix()}": directory / name
        for name in sorted(names)
        if not any(part == "__pycache__" or part.startswith(".") for part in name.parts)
    }


def _bundle_files(name: str, files: Mapping[str, Path], mount_path: str) -> Path:
    contents = {relative: source.read_bytes() for relative, source in files.items()}

    def write_files(directory: Path) -> None:
        for relative, content in contents.items():
            (directory / relative).parent.mkdir(parents=True, exist_ok=True)
            (directory / relative).write_bytes(content)

    return _build_bundle(
        name, [repr(list(contents)).encode(), *contents.values()], write_files, mount_path
    )


def _build_bundle(
    name: str, inputs: list[bytes], populate: Callable[[Path], None], mount_path: str
) -> Path:
    build_scripts = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    digests = b"".join(hashlib.sha256(part).digest() for part in (*build_scripts, *inputs))
    bundle = BUILD / f"{name}-{hashlib.sha256(digests).hexdigest()[:16]}"
    BUILD.mkdir(parents=True, exist_ok=True)
    with FileLock(BUILD / f"{name}.lock"):
        if not bundle.exists():
            staging_directory = BUILD / f"{name}.draft"
            shutil.rmtree(staging_directory, ignore_errors=True)
            populate(staging_directory)
            _compile_bytecode(staging_directory, mount_path)
            _make_world_readable(staging_directory)
            staging_directory.rename(bundle)
    return bundle


def _compile_bytecode(directory: Path, mount_path: str) -> None:
    """Compile `directory` to unchecked-hash bytecode, because an asset's zip resets file mtimes."""
    python = ensure_lambda_python(BUILD / "python")
    options = [
        "-q",
        "-j0",
        "--invalidation-mode=unchecked-hash",
        f"-s{directory}",
        f"-p{mount_path}",
    ]
    subprocess.run([python, "-I", "-m", "compileall", *options, directory], check=True, stdout=2)


def _make_world_readable(directory: Path) -> None:
    """Make `directory` readable by all users regardless of the umask.

    Lambda runs as another user.
    """
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o755 if path.is_dir() or path.name == "shannon-runtime" else 0o644)
