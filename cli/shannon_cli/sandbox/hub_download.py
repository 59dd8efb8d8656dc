"""Downloads a file from the Hugging Face hub, and resumes an interrupted download.

The hub client's `hf_hub_download` discards a partial file, so this module keeps its own.
"""

import hashlib
import re
from pathlib import Path
from urllib.parse import quote

import huggingface_hub
from filelock import FileLock
from huggingface_hub import constants
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

# epoll and poll take a 32-bit count of milliseconds, which overflows at 25 days.
_MAX_TIMEOUT_SECONDS = 24 * 60 * 60
_SHA256_PATTERN = re.compile(r"[0-9a-f]{64}")  # the ETag of a file in Git LFS or Xet


def clamp_hub_timeouts() -> None:
    """Limit the HF_HUB_*_TIMEOUT values that the hub client read from the environment."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def fetch_hub_file(repo: str, filename: str, revision: str | None, cache_directory: Path) -> Path:
    """Return the file from the hub client's cache or `cache_directory`; download it if absent."""
    cached_path = huggingface_hub.try_to_load_from_cache(repo, filename, revision=revision)
    if isinstance(cached_path, str):
        return Path(cached_path)
    url = huggingface_hub.hf_hub_url(repo, filename, revision=revision)
    target = cache_directory / repo / quote(revision or "main", safe="") / quote(filename, safe="")
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.exists():
            _download_file(url, target)
    return target


def _download_file(url: str, target: Path) -> None:
    clamp_hub_timeouts()
    metadata = huggingface_hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    etag = metadata.etag or ""
    # The ETag in the name prevents appending to another version of the file.
    partial_path = target.with_name(f"{target.name}.{quote(etag, safe='')}.partial")
    with partial_path.open("ab") as partial_file:
        http_get(
            url,
            partial_file,
            resume_size=partial_file.tell(),
            expected_size=metadata.size,
            headers=build_hf_headers(),
            displayed_filename=target.name,
        )
    if _SHA256_PATTERN.fullmatch(etag) and (digest := _compute_sha256(partial_path)) != etag:
        partial_path.unlink()
        raise ValueError(f"its SHA-256 is {digest}, expected {etag}. Run again to download it anew")
    partial_path.replace(target)


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
