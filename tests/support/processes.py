"""Runs the real `shannon-gateway` command as a subprocess.

server = serve("--config", path)     # .url, .api_key (first start), .data_dir, .read_output()
server.create_client("prepaid", 1000).post_chat()
server.stop(signal.SIGKILL)
run_command("audit", "--data-dir", server.data_dir)    # a CompletedProcess, with text
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from click.testing import CliRunner

from shannon_cli.main import main
from tests.support import ROOT, wait_until
from tests.support.api_client import ApiClient

COMMAND = Path(sys.executable).with_name("shannon-gateway")


def run_command(*args, command=COMMAND, **options):
    return subprocess.run(
        [command, *map(str, args)], capture_output=True, text=True, timeout=120, **options
    )


class ServeProcess:
    def __init__(self, *args, data_dir, command=COMMAND, cwd=ROOT, env=None, start_seconds=180):
        self.data_dir = data_dir
        self._start_seconds = start_seconds
        self._api_clients = []
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command_line = [command, "serve", "--port", "0", "--data-dir", data_dir, *map(str, args)]
        if env is not None:
            env = {"SHANNON_WIKIPEDIA_URL": os.environ["SHANNON_WIKIPEDIA_URL"], **env}
        self.process = subprocess.Popen(
            command_line, stdout=self._log, stderr=subprocess.STDOUT, cwd=cwd, env=env
        )

    def __enter__(self):
        try:
            wait_until(self._is_ready, self._start_seconds)
        except BaseException:
            self.__exit__()
            raise
        self.url = re.search(r"Base URL +(http://[\d.:]+)", self.read_output())[1]
        key = re.search(r"API key +(\S+)\n", self.read_output())
        self.api_key = key and key[1]
        return self

    def __exit__(self, *_):
        for api_client in self._api_clients:
            api_client.close()
        self.stop()
        self._log.close()

    def read_output(self):
        return Path(self._log.name).read_text(encoding="utf-8")

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def create_client(self, plan="pro", credit=0):
        options = ("--plan", plan, "--credit", credit, "--data-dir", self.data_dir, "--json")
        created = CliRunner().invoke(main, ["accounts", "create", *map(str, options)])
        assert created.exit_code == 0, created.stderr
        account = json.loads(created.stdout)
        return self.create_client_with_key(account["api_key"], account["account_id"])

    def create_client_with_key(self, api_key, account_id=None):
        self._api_clients.append(ApiClient(self.url, api_key, account_id))
        return self._api_clients[-1]

    def _is_ready(self):
        assert self.process.poll() is None, self.read_output()
        return "Ctrl-C" in self.read_output()
