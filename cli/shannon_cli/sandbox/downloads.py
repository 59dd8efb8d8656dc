"""Locates llama.cpp and a model in the user's cache directory, and downloads them on first use."""

import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import click
import platformdirs
from filelock import FileLock

from shannon_cli.sandbox.supervised_process import run_supervised

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
_CONVERTED_MODEL_DIRECTORY = f"smollm2-{_REVISION[:8]}-2"  # the suffix is the converter's version
_HUB_FILE_PATTERN = re.compile(
    r"(?:https://huggingface\.co/|hf\.co/)?(?P<repo>\w[\w.-]*/[\w.-]+)[/:]"
    r"(?:(?:blob|resolve)/(?P<revision>[^/]+)/)?(?P<file>[^?]+\.gguf)(?:\?.*)?"
)
_INSTALL_COMMAND = (sys.executable, "-m", "shannon_cli.sandbox.install_llama")
_SERVER_PATH = "Library/bin/llama-server.exe" if sys.platform == "win32" else "bin/llama-server"


def ensure_llama_server() -> Path:
    return _ensure_cached("llama.cpp", _install_llama) / _SERVER_PATH


def resolve_model_file(name: str | None) -> Path:
    """Return the path of the GGUF file `name`, which is local or on the Hugging Face hub.

    If `name` is None, return the default model.
    """
    if name is None:
        return _ensure_cached(_CONVERTED_MODEL_DIRECTORY, _convert_default_model) / "model.gguf"
    if (local := Path(name).expanduser()).is_file():
        return local
    if not (hub := _HUB_FILE_PATTERN.fullmatch(name)):
        raise click.ClickException(
            f"--model: there is no file {name}. For one on the Hugging Face hub, "
            "give OWNER/REPOSITORY/FILE.gguf."
        )
    return _download_from_hub(hub["repo"], hub["file"], hub["revision"])


def _get_cache_directory() -> Path:
    return platformdirs.user_cache_path("shannon-gateway", appauthor=False, ensure_exists=True)


def _ensure_cached(name: str, populate: Callable[[Path], None]) -> Path:
    cache = _get_cache_directory()
    directory = cache / name
    completion_marker = directory / "complete"
    with FileLock(cache / f"{name}.lock"):
        if not completion_marker.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            populate(directory)
            completion_marker.touch()
    return directory


def _install_llama(prefix: Path) -> None:
    click.echo(
        f"Installing llama.cpp from conda-forge into {prefix} (once, about 200 MB)", err=True
    )
    # Outside `prefix`, so that an interrupted install keeps the packages that it has downloaded.
    package_cache = _get_cache_directory() / "conda"
    # In a subprocess, because the installer is native code that can crash after a failure.
    with run_supervised([*_INSTALL_COMMAND, str(prefix), str(package_cache)]) as child:
        if child.wait() != 0:
            raise click.ClickException(
                "Could not install llama.cpp. Check the network and try again, "
                "or name a model server of your own with --backend-url."
            )
    shutil.rmtree(package_cache, ignore_errors=True)


def _convert_default_model(output_directory: Path) -> None:
    from shannon_cli.sandbox.gguf_converter import SOURCE_FILES, convert_to_gguf

    click.echo(f"Fetching {DEFAULT_MODEL} (once, about 270 MB)", err=True)
    sources = {name: _download_from_hub(DEFAULT_MODEL, name, _REVISION) for name in SOURCE_FILES}
    click.echo(f"Converting it into {output_directory}", err=True)
    convert_to_gguf(sources, output_directory / "model.gguf")


def _download_from_hub(repo: str, file: str, revision: str | None) -> Path:
    from shannon_cli.sandbox.hub_download import fetch_hub_file

    try:
        return fetch_hub_file(repo, file, revision, _get_cache_directory() / "hub")
    except Exception as error:  # the hub client propagates its HTTP library's exceptions
        raise click.ClickException(
            f"Could not fetch {file} from {repo} on the Hugging Face hub: {error}"
        ) from None
