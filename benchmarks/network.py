"""Moves the benchmark into a network namespace that has only loopback.

It blocks outbound connections, and inbound ones to a gateway that listens on all interfaces.
"""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

_CLONE_NEWUSER = 0x10000000  # makes root unnecessary
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def is_isolated() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def can_isolate() -> bool:
    """Return whether isolation works. A subprocess tests it, since unshare is irreversible."""
    probe_command = [sys.executable, "-P", __file__]
    return is_isolated() or subprocess.run(probe_command, capture_output=True).returncode == 0


def isolate_process() -> None:
    """Enter a new network namespace if possible. Call this before any thread starts."""
    if not is_isolated() and can_isolate():
        _enter_namespace()


def _enter_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "Could not create a network namespace")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as sock:
        fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


if __name__ == "__main__":
    _enter_namespace()
    sys.exit(not is_isolated())
