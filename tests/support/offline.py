"""Runs third-party programs in an isolated network namespace, where the OS supports one.

    with run_offline(["codex", ...], allowed_url=gateway.url, env=env) as process: ...

Only `allowed_url` is reachable from the namespace. This file also runs in it, as a wrapper script.
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import warnings
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from urllib.parse import urlsplit

UNSHARE = ["unshare", "--map-root-user", "--net"]
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@cache
def can_isolate():
    with suppress(FileNotFoundError):
        if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0:
            return True
    warnings.warn("unshare failed, so third-party programs have network access", stacklevel=1)
    return False


@contextmanager
def run_offline(command, *, allowed_url=None, **options):
    """Yield a `Popen` of `command`, and kill its process group on exit."""
    port = urlsplit(allowed_url).port if allowed_url else 0
    with ExitStack() as stack:
        parent_socket, child_socket = map(stack.enter_context, socket.socketpair())
        if can_isolate():
            wrapper_command = [sys.executable, "-I", __file__, child_socket.fileno(), port]
            command, options["pass_fds"] = (
                [*UNSHARE, *wrapper_command, *command],
                [child_socket.fileno()],
            )
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
        stack.enter_context(process)
        stack.callback(_kill_process_group, process.pid)
        child_socket.close()
        if allowed_url and can_isolate():
            _, (descriptor,), *_ = socket.recv_fds(parent_socket, 1, 1)
            stack.enter_context(
                relay_connections(socket.socket(fileno=descriptor), ("127.0.0.1", port))
            )
        yield process


@contextmanager
def relay_connections(listener, target):
    """Forward each connection on `listener` to `target`: (host, port) or a Unix socket path."""

    def forward_connection(client_socket):
        family = socket.AF_UNIX if isinstance(target, str) else socket.AF_INET
        with client_socket, socket.socket(family) as target_socket, suppress(OSError):
            target_socket.connect(target)
            response_thread = _start_thread(_copy_stream, target_socket, client_socket)
            _copy_stream(client_socket, target_socket)
            response_thread.join()

    def accept_connections():
        with suppress(OSError):
            while True:
                _start_thread(forward_connection, listener.accept()[0])

    with listener:
        _start_thread(accept_connections)
        yield
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


def _copy_stream(source, destination):
    with suppress(OSError):
        while data := source.recv(65_536):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)


def _start_thread(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def _kill_process_group(pid):
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def _exec_in_namespace(descriptor, port, *command):
    """Enable loopback, send a listener for `port` over `descriptor`, and exec `command`."""
    with socket.socket() as listener, socket.socket(fileno=int(descriptor)) as parent_socket:
        fcntl.ioctl(listener, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        if int(port):
            listener.bind(("127.0.0.1", int(port)))
            listener.listen()
            socket.send_fds(parent_socket, [b"."], [listener.fileno()])
    os.execvp(command[0], command)


if __name__ == "__main__":
    _exec_in_namespace(*sys.argv[1:])
