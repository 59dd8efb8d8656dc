"""Runs the clients, DynamoDB outages and kills for a minimum duration and request count."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tests.soak.faulty_sandbox import DYNAMODB_FAULTS
from tests.soak.plans import make_plan
from tests.support import wait_until

MAX_REQUESTS = 500_000
_THINK_SECONDS = 0.2
_SAMPLE_COUNT = 600
_MIN_REQUESTS_PER_HOST = 8  # a slow machine runs past `seconds` to reach it


class LoadGenerator:
    def __init__(self, seed, scale, seconds, accounts_by_host):
        """`accounts_by_host` maps each host to the credentials of its accounts."""
        self.plans = {}  # by marker
        self.results = []
        self.events = Counter()
        self._seed = seed
        self._scale = scale
        self._seconds = seconds
        self._accounts_by_host = accounts_by_host
        self._numbers = itertools.count()
        self._stop_event = threading.Event()
        self._kill_targets = []

    def generate_load(self, clients, sandboxes, kill_targets, sample):
        """Run `clients`, each a (host, is_slow) pair, while injecting outages and kills."""
        self._kill_targets = kill_targets
        jobs = [(self._run_client_loop, *client) for client in clients]
        jobs += [
            (self._inject_outages, sandboxes),
            (self._kill_hosts,),
            (self._sample_periodically, sample),
        ]
        hosts, start_index = {host for host, _ in clients}, len(self.results)

        def has_enough_requests():
            counts = Counter(result.host for result in self.results[start_index:])
            return all(counts[host] >= _MIN_REQUESTS_PER_HOST for host in hosts - set(kill_targets))

        with ThreadPoolExecutor(len(jobs)) as pool:
            try:
                running = [pool.submit(*job) for job in jobs]
                self._stop_event.wait(self._seconds)
                wait_until(lambda: has_enough_requests() or any(job.done() for job in running), 300)
            finally:
                self._stop_event.set()
        for job in running:
            job.result()

    def send_request(self, host, is_slow=False, **overrides):
        number = next(self._numbers)
        # A stalled reader's 8 MiB response changes the heap size by more than a slow leak
        # would, so the measured instances get theirs only after the load.
        can_stall_reader = host.on_lambda and host in self._kill_targets
        plan = make_plan(
            self._seed, number, self._scale, is_slow=is_slow, can_stall_reader=can_stall_reader
        )
        plan = replace(plan, **overrides)
        self.plans[plan.marker] = plan
        self.results.append(
            host.send_request(plan, self._accounts_by_host[host][plan.account].api_key)
        )

    def _run_client_loop(self, host, is_slow):
        self._stop_event.wait(random.uniform(0, self._scale.word_seconds * 30) if is_slow else 0)
        while not self._stop_event.is_set() and len(self.plans) < MAX_REQUESTS:
            self.send_request(host, is_slow)
            self._stop_event.wait(random.uniform(0, _THINK_SECONDS))

    def _inject_outages(self, sandboxes):
        rng, max_outage_seconds = random.Random(self._seed), self._scale.max_outage_seconds
        for kind in itertools.cycle(DYNAMODB_FAULTS):
            phases = [("intermittent", rng.uniform(4, 8)), (kind, rng.uniform(0.1, 1))]
            for fault, duration_factor in phases:
                for sandbox in sandboxes:
                    sandbox.set_dynamodb_fault(fault)
                if self._stop_event.wait(duration_factor * max_outage_seconds):
                    for sandbox in sandboxes:
                        sandbox.set_dynamodb_fault("none")
                    return
            self.events["DynamoDB outages"] += 1

    def _kill_hosts(self):
        for host in itertools.cycle(self._kill_targets):
            if self._stop_event.wait(self._scale.kill_seconds):
                return
            host.kill_and_restart()
            self.events["kills"] += 1

    def _sample_periodically(self, sample):
        while not self._stop_event.wait(max(self._seconds / _SAMPLE_COUNT, 0.1)):
            sample()
