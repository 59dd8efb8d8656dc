"""Patches the downloader to treat a loopback mock as a public host.

No DNS lookup is made. `files.test` and `other.test` resolve to `PUBLIC_ADDRESS`, which the patched
check accepts. Every other host resolves to 127.0.0.1, which the real check rejects.
"""

from shannon_media import download, handler
from shannon_media.download import is_public_address

PUBLIC_ADDRESS = "localhost"
_NAMES = {"files.test": PUBLIC_ADDRESS, "other.test": PUBLIC_ADDRESS}


def patch_public_hosts(patch):
    patch(download, "resolve_host", lambda host: [_NAMES.get(host, "127.0.0.1")])
    patch(
        download,
        "is_public_address",
        lambda address: address == PUBLIC_ADDRESS or is_public_address(address),
    )


def handle(event, context):
    """Call the media handler with the patches applied, in a sandbox child process."""
    patch_public_hosts(setattr)
    return handler.handle(event, context)
