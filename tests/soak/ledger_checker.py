"""Checks the table after a run: every usage record and reservation belongs to a request."""

import time
from collections import Counter

from shannon_cli.sandbox.emulators.dynamodb import TABLE
from shannon_gateway.clients.aws import AwsClients
from shannon_gateway.ledger import Ledger
from shannon_gateway.ledger.reconciler import GRACE_PERIOD_SECONDS
from shannon_gateway.ledger.reservation_codec import LEASE_SECONDS
from shannon_gateway.reports.service import ReportService
from tests.soak.plans import FREE_WORK_CREDIT, FREE_WORK_REQUEST
from tests.support import wait_until
from tests.support.processes import run_command


class LedgerChecker:
    def __init__(self, sandbox, accounts):
        """Read the ledger with the clock past the last lease's expiry, to avoid waiting for it."""
        self._sandbox = sandbox
        self._accounts = accounts
        wait_until(lambda: not any(sandbox.data.settlements_path.glob("*.json")), 60)
        aws, config = AwsClients(sandbox.emulator_urls), sandbox.config
        # The first read may end a grace period of the run, and the last ends the one that follows.
        for period_count in range(3):
            now = time.time() + LEASE_SECONDS + period_count * GRACE_PERIOD_SECONDS
            ledger = Ledger(aws, TABLE, config, clock=lambda now=now: now)
            auth_contexts = [
                ledger.authenticate(ledger.parse_api_key(account.api_key)) for account in accounts
            ]
            self._balances = list(map(ledger.get_balance, auth_contexts))
        self._records = {}  # by account and request id
        for account in accounts:
            for record in ReportService(aws, TABLE, config.billing).iter_usage_records(
                account.account_id
            ):
                self._records.setdefault((account.account_id, record["request_id"]), []).append(
                    record
                )
        self._allowed_expiries = Counter()
        free_work_id = accounts[FREE_WORK_REQUEST["account"]].account_id
        self._free_work_records = list(
            ReportService(aws, TABLE, config.billing).iter_usage_records(free_work_id)
        )

    def pop_records(self, account_id, request_id):
        return self._records.pop((account_id, request_id), [])

    def allow_expiry(self, account_id):
        self._allowed_expiries[account_id] += 1

    def check_accounts(self, report):
        """Add ledger problems to `report`. Call it after every request's `pop_records`."""
        for account, balance in zip(self._accounts, self._balances, strict=True):
            account_id = account.account_id
            expired = self.pop_records(account_id, None)
            report.counts["expired reservations"] += len(expired)
            if len(expired) > self._allowed_expiries[account_id] or any(
                record["cost"] for record in expired
            ):
                report.problems.append(
                    f"{account_id}: reservations expired with no kill or fault: {expired}"
                )
            if balance["reserved"]:
                report.problems.append(
                    f"{account_id}: {balance['reserved']} tokens are still reserved"
                )
        report.problems += [f"usage record without a request: {key}" for key in self._records]
        self._check_waiver_limit(report)
        audit = run_command("audit", "--data-dir", self._sandbox.data.path)
        if audit.returncode:
            report.problems.append(f"audit: {audit.stderr}")

    def _check_waiver_limit(self, report):
        """Check that the clients that try for free work got at most their balance each day."""
        waived_by_day = Counter()
        for record in self._free_work_records:
            waived_by_day[record["created"] // 86_400] += record["waived_cost"]
            report.counts["granted waivers" if record["waived_cost"] else "denied waivers"] += 1
        if max(waived_by_day.values(), default=0) > FREE_WORK_CREDIT:
            report.problems.append(f"waived cost exceeds {FREE_WORK_CREDIT=}: {waived_by_day}")
