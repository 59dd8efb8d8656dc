"""One soak run: start the hosts, generate load, wait until idle, and check the results.

One sandbox and two Lambda instances run throughout, and are measured. Another sandbox and two more
instances are killed in rotation. All instances share the table and accounts of a third sandbox,
because the first one's streams saturate its table and would starve the instances.
"""

import json
import re
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.api.dialects import DIALECTS, RESPONSES
from tests.runtime.runtime_api import API_HANDLER, link_source_layers
from tests.soak import request_checker
from tests.soak.faulty_sandbox import MAX_IDLE_SECONDS, raise_open_file_limit
from tests.soak.gauges import ResourceGauge
from tests.soak.hosts import LambdaHost, SandboxHost
from tests.soak.ledger_checker import LedgerChecker
from tests.soak.plans import FREE_WORK_CREDIT, FREE_WORK_REQUEST, PLAIN_REQUEST, STALLED_READER
from tests.soak.traffic import LoadGenerator
from tests.support import ROOT, wait_until
from tests.support.scripted_vllm import ScriptedVllm

_QUICK_CLIENT_COUNT = 3  # on the first two sandboxes
_LOW_BALANCE_CREDIT = 1500  # low enough to cause quota errors


@dataclass
class Report:
    problems: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    outcomes: Counter = field(default_factory=Counter)  # by (on Lambda, outcome)
    open_streams: list = field(default_factory=list)
    gauges: list = field(default_factory=list)


def run_soak(directory, seconds, seed, scale, inject_faults=False):
    raise_open_file_limit()
    with ExitStack() as stack:
        vllm = stack.enter_context(ScriptedVllm())
        return _SoakRun(stack, vllm, directory, scale, inject_faults).run_phases(seconds, seed)


class _SoakRun:
    def __init__(self, stack, vllm, directory, scale, inject_faults):
        self._vllm = vllm
        self._scale = scale
        self._baseline_timeout_seconds = 1 if inject_faults else 20
        self._report = Report()
        self._generations = {}  # by marker
        self._running = []
        vllm.requests = deque()
        self._sandboxes = _, _, self._shared = [
            SandboxHost(name, directory / name, vllm.url, scale)
            for name in ("sandbox", "killed", "shared")
        ]
        sources = (
            ROOT / "layers/gateway/shannon_gateway",
            Path(__file__).with_name("injected_faults.py"),
        )
        wrapper = link_source_layers(directory / "opt", *sources)
        handler = "injected_faults.app" if inject_faults else API_HANDLER
        self._instances = [
            LambdaHost(f"lambda {n}", wrapper, handler, self._shared) for n in range(1, 5)
        ]
        self._hosts = [*self._sandboxes, *self._instances]
        for host in self._hosts:
            stack.enter_context(closing(host))

    def run_phases(self, seconds, seed):
        report, (measured_sandbox, kill_target, _), instances = (
            self._report,
            self._sandboxes,
            self._instances,
        )
        accounts_by_host = dict(
            zip(
                self._sandboxes,
                _map_concurrently(self._start_sandbox, self._sandboxes),
                strict=True,
            )
        )
        accounts_by_host |= dict.fromkeys(instances, accounts_by_host[self._shared])
        load_generator = self._load_generator = LoadGenerator(
            seed, self._scale, seconds, accounts_by_host
        )
        self._vllm.respond = lambda body: load_generator.plans[_find_markers(body)[0]].make_script()
        _map_concurrently(LambdaHost.start, instances)
        _map_concurrently(self._warm_up_host, self._hosts)
        measured = instances[:2]
        for host in measured:
            self._queue_settlement(host)
        self._close_idle_connections()
        report.gauges = [ResourceGauge(host) for host in (measured_sandbox, *measured)]

        clients = [(measured_sandbox, True)] * self._scale.streams + [
            (kill_target, True)
        ] * _QUICK_CLIENT_COUNT
        clients += [
            (host, False)
            for host in (*[measured_sandbox, kill_target] * _QUICK_CLIENT_COUNT, *instances)
        ]
        clients.append((self._shared, False))
        load_generator.generate_load(
            clients, self._sandboxes, [*instances[2:], kill_target], self._sample_gauges
        )

        _map_concurrently(self._try_for_free_work, [self._shared, *measured])
        _map_concurrently(self._send_stalled_request, measured)
        self._drain_and_check_leaks()
        self._check_results(accounts_by_host)
        return report

    def _start_sandbox(self, sandbox):
        sandbox.start()
        accounts = sandbox.create_account_service()
        account_arguments = [("pro", 0), ("prepaid", _LOW_BALANCE_CREDIT)]
        account_arguments += [("pro", 10**6)] * (self._scale.accounts - 2)
        # The last two are for `FREE_WORK_REQUEST` and for the idle phases.
        account_arguments += [("prepaid", FREE_WORK_CREDIT), ("pro", 10**6)]
        return [accounts.create_account(*arguments) for arguments in account_arguments]

    def _warm_up_host(self, host):
        for dialect in DIALECTS:  # each is imported on first use
            self._load_generator.send_request(host, **PLAIN_REQUEST, dialect=dialect)

    def _queue_settlement(self, host):
        """Make `host` enqueue a settlement: the first imports botocore, which resembles a leak."""
        sandbox, respond = self._shared, self._vllm.respond

        def respond_during_outage(body):
            sandbox.set_dynamodb_fault("error")
            return respond(body)

        self._vllm.respond = respond_during_outage
        self._load_generator.send_request(host, **PLAIN_REQUEST | {"stream": False})
        self._vllm.respond = respond
        sandbox.set_dynamodb_fault("none")

    def _try_for_free_work(self, host):
        for _ in range(6):
            self._load_generator.send_request(host, **FREE_WORK_REQUEST)

    def _send_stalled_request(self, host):
        if self._scale.stalled_reader_share:
            self._load_generator.send_request(host, **STALLED_READER)

    def _sample_gauges(self):
        for gauge in self._report.gauges:
            gauge.record_sample()
        self._report.open_streams.append(self._count_running_generations())

    def _count_running_generations(self):
        while self._vllm.requests:
            self._running.append(generation := self._vllm.requests.popleft())
            self._generations.setdefault(_find_markers(generation.body)[0], []).append(generation)
        self._running = [
            generation for generation in self._running if not generation.ended.is_set()
        ]
        return len(self._running)

    def _close_idle_connections(self):
        """Wait for the idle timeout, then send each host a request to evict idle connections."""
        time.sleep(MAX_IDLE_SECONDS)
        for host in self._hosts:  # a stored response uses every connection pool
            self._load_generator.send_request(host, **PLAIN_REQUEST, dialect=RESPONSES)
        self._sandboxes[0].close_connections()
        time.sleep(0.2)

    def _drain_and_check_leaks(self):
        function_timeout = self._sandboxes[0].config.limits.function_timeout_seconds
        with suppress(AssertionError):
            wait_until(lambda: not self._count_running_generations(), function_timeout)
        if self._running:
            self._report.problems.append(f"{len(self._running)} generations are still running")
        self._close_idle_connections()
        self._count_running_generations()
        for gauge in self._report.gauges:
            with suppress(AssertionError):  # `list_problems` reports the leak
                wait_until(gauge.is_at_baseline, self._baseline_timeout_seconds)
            self._report.problems += gauge.list_problems()
        _map_concurrently(LambdaHost.close, self._instances)

    def _check_results(self, accounts_by_host):
        report, results = self._report, self._load_generator.results
        report.counts += self._load_generator.events
        logs = {
            host: request_checker.read_log(host, results, accounts_by_host[host], report)
            for host in self._hosts
        }
        for sandbox in self._sandboxes:
            instances = self._instances if sandbox is self._shared else []
            sandbox_results = [result for result in results if result.host in (sandbox, *instances)]
            ledger_checker = LedgerChecker(sandbox, accounts_by_host[sandbox])
            for result in sandbox_results:
                plan = result.plan
                checker = request_checker.RequestChecker(
                    result,
                    accounts_by_host[sandbox][plan.account].account_id,
                    logs[result.host].get(plan.request_id),
                    self._generations.get(plan.marker, []),
                    sandbox.config,
                )
                checker.check_request(ledger_checker, report)
            ledger_checker.check_accounts(report)


def _find_markers(body):
    return re.findall(request_checker.MARKER, json.dumps(body))


def _map_concurrently(action, hosts):
    with ThreadPoolExecutor(len(hosts)) as pool:
        return list(pool.map(action, hosts))
