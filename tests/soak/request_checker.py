"""Cross-checks each request's plan, response, log entry, usage record and generation."""

import json
import math
import re
from dataclasses import dataclass
from fractions import Fraction
from hashlib import sha256

import httpx

from shannon_gateway.config import GatewayConfig
from tests.api.dialects import CHAT, CODER, parse_sse_events
from tests.soak.hosts import RequestResult
from tests.soak.plans import CLIENT_ERRORS

MARKER = r"<\d+>"
_DISCONNECT_ERRORS = ("BrokenPipeError", "ConnectionResetError", "ConnectionError")
_BENIGN_FAULTS = (None, "brief pause")
_REJECTION_STATUSES = {"flood": 429, "quota": 429, "line": 503, "ledger": 503}
_TIMEOUT_STATUSES = {"first_token": 503, "deadline": 504}
_RECORD_METRICS = {"prompt_tokens": "PromptTokens", "completion_tokens": "CompletionTokens"}


class MismatchError(Exception):
    pass


def check_condition(is_satisfied, problem):
    if not is_satisfied:
        raise MismatchError(problem)


def read_log(host, results, accounts, report):
    """Return the log entries of `host` by request id, and add unexpected lines to `report`.

    The only other lines allowed are for a client disconnect or a deferred settlement.
    """
    host_results = [result for result in results if result.host is host]
    unlogged = {result.plan.request_id for result in host_results}
    disconnected = {
        result.invocation for result in host_results if result.end == "disconnected"
    } - {None}
    sensitive_pattern = re.compile(
        "|".join([MARKER, *(re.escape(account.api_key) for account in accounts)])
    )
    entries = {}
    for text in host.read_log_lines():
        entry = json.loads(text) if text.startswith("{") else {}
        if sensitive_pattern.search(text):
            report.problems.append(f"{host.name} logged a prompt, a response or a key")
        elif entry.get("request_id") in unlogged and "crash" not in entry:
            unlogged.remove(entry["request_id"])
            entries[entry["request_id"]] = entry
        elif entry.get("message") == "settlement deferred" and "ledger_error" in entry:
            report.counts["failed attempts to apply a queued settlement"] += 1
        elif (
            entry.get("function_request_id") not in disconnected
            or entry["exception_name"] not in _DISCONNECT_ERRORS
        ):
            report.problems.append(f"{host.name} logged: {text[:600]}")
    return entries


@dataclass
class RequestChecker:
    result: RequestResult
    account_id: str
    log_entry: dict | None
    generations: list  # the scripted vLLM's records
    config: GatewayConfig

    def check_request(self, ledger_checker, report):
        result, plan = self.result, self.result.plan
        records = ledger_checker.pop_records(self.account_id, plan.request_id)
        try:
            self._check_isolation()
            record = self._check_usage_record(records, ledger_checker)
            outcome = self._check_outcome(record)
        except (MismatchError, AssertionError, LookupError, ValueError) as error:
            description = f"{plan.dialect.path}, stream={plan.stream}, {plan.client_behavior}"
            report.problems.append(
                f"{result.host.name}, {plan.request_id} ({description}, fault={plan.fault}): "
                f"{error!r}"
            )
            outcome = "wrong"
        report.outcomes[result.host.on_lambda, outcome] += 1
        report.counts["settlements that were queued"] += (self.log_entry or {}).get(
            "QueuedSettlements", 0
        )

    def _check_isolation(self):
        result, plan = self.result, self.result.plan
        markers = set(re.findall(MARKER, result.body.decode(errors="replace")))
        check_condition(markers <= {plan.marker}, "the response has another request's text")
        if result.status:
            check_condition(
                result.headers["x-request-id"] == plan.request_id, "another request's id"
            )
        check_condition(len(self.generations) <= 1, "the backend was called twice")
        for generation in self.generations:
            prompt = re.findall(MARKER, json.dumps(generation.body))
            check_condition(prompt == [plan.marker], "the prompt has another request's text")
            salt = sha256(self.account_id.encode()).hexdigest()
            check_condition(generation.body["cache_salt"] == salt, "another account's cache")
        if entry := self.log_entry:
            is_authenticated = entry.get("cause") != "authentication"
            allowed = [self.account_id] if is_authenticated else [None]
            allowed += [None] if entry.get("cause") == "ledger" else []
            check_condition(entry.get("account_id") in allowed, "the log has another account")
            check_condition(entry["endpoint"] == plan.dialect.path, "the log has another endpoint")
            check_condition(entry.get("model") in (None, plan.model), "the log has another model")
            check_condition(
                result.status in (None, entry.get("http_status")), "the log has another status"
            )

    def _check_usage_record(self, records, ledger_checker):
        result, entry = self.result, self.log_entry
        check_condition(len(records) <= 1, "the request has several usage records")
        check_condition(entry or result.host_process.was_killed, "the request has no log entry")
        if not records:
            check_condition(
                not (entry and self.generations), "the model ran, and there is no usage record"
            )
            if not entry or entry.get("cause") == "ledger":
                ledger_checker.allow_expiry(self.account_id)
            return None
        (record,) = records
        check_condition(
            (record["cost"], record["waived_cost"]) in self._list_allowed_costs(record),
            f"wrong charge: {record}",
        )
        if entry:
            check_condition(
                entry["outcome"] == record["status"], f"the log has {entry['outcome']}: {record}"
            )
            for field, metric in (_RECORD_METRICS | {"cost": "Cost"}).items():
                check_condition(
                    entry.get(metric, 0) == record[field], f"the log has another {field}: {record}"
                )
        if record["status"] == "completed":
            (generation,) = self.generations
            for field in ("prompt_tokens", "cached_tokens", "completion_tokens"):
                check_condition(
                    record[field] == getattr(generation, field),
                    f"the model had other {field}: {record}",
                )
        elif record["cost"] and record["completion_tokens"]:
            (generation,) = self.generations
            check_condition(
                record["completion_tokens"] <= generation.completion_tokens,
                f"overcounted: {record}",
            )
        return record

    def _list_allowed_costs(self, record):
        """Return the (`cost`, `waived_cost`) pairs that `record` may have."""
        plan, token_cost = self.result.plan, self._compute_token_cost(record)
        charged = (0 if plan.model == CODER and plan.dialect is CHAT else token_cost, 0)
        if record["status"] != "failed" and record["completion_tokens"]:
            return [charged]
        # A client can provoke these endings, so their waiver may be denied.
        is_waivable = (
            record["status"] != "failed"
            or plan.fault == "empty answer"
            or (self.log_entry or {"cause": "deadline"}).get("cause") == "deadline"
        )
        return [(0, token_cost), *([charged] if is_waivable else [])]

    def _compute_token_cost(self, record):
        plan = self.result.plan
        price = self.config.models[plan.model].price
        usd = (
            (record["prompt_tokens"] - record["cached_tokens"]) * Fraction(price.input)
            + record["cached_tokens"] * Fraction(price.cached_input)
            + record["completion_tokens"] * Fraction(price.output)
        )
        return math.ceil(usd / Fraction(self.config.billing.usd_per_million_balance_tokens))

    def _check_outcome(self, record):
        result, plan = self.result, self.result.plan
        check_condition(
            result.end in ("ended", "disconnected", "killed"), f"the response is {result.end}"
        )
        if self.log_entry:
            function_timeout = self.config.limits.function_timeout_seconds
            check_condition(
                self.log_entry["duration_ms"] < function_timeout * 1000,
                "duration_ms exceeds the function timeout",
            )
        if result.end == "killed":
            return "interrupted by a kill"
        if result.end == "disconnected":
            if record and plan.fault in _BENIGN_FAULTS and plan.marker.encode() in result.body:
                check_condition(
                    record["completion_tokens"], f"delivered tokens were not billed: {record}"
                )
            if plan.client_behavior == "stops reading" and result.status == 200:
                return "client stopped reading"
            return "client disconnected"
        response = httpx.Response(result.status, headers=result.headers, content=bytes(result.body))
        if result.status != 200:
            check_condition(response.json()["error"]["message"], "an error with no message")
            return self._check_error(record)
        body = (
            plan.dialect.assemble_stream(parse_sse_events(response))
            if plan.stream
            else response.json()
        )
        if body is None:
            return self._check_error(record)
        return self._check_completion(plan.dialect.parse_response(body), record)

    def _check_error(self, record):
        check_condition(
            not record or record["status"] == "failed", f"an error was billed: {record}"
        )
        if not self.log_entry:
            return "an error, and then a kill"
        status, fault, cause = (
            self.result.status,
            self.result.plan.fault,
            self.log_entry.get("cause"),
        )
        if cause in _REJECTION_STATUSES:
            check_condition(
                status == _REJECTION_STATUSES[cause] and not self.generations,
                f"{status} for {cause}",
            )
            return f"{status}, {cause}"
        if fault in CLIENT_ERRORS:
            check_condition(status == CLIENT_ERRORS[fault], f"{status} for a {fault}")
            return "4xx, client error"
        if cause in _TIMEOUT_STATUSES:
            check_condition(
                self._has_used_time_limit(0.5), f"timed out too early: {self.log_entry}"
            )
            check_condition(status in (200, _TIMEOUT_STATUSES[cause]), f"{status} for {cause}")
            return "timed out before output, not billed"
        is_expected = fault not in _BENIGN_FAULTS
        check_condition(
            cause == "backend" and is_expected,
            f"an error without an injected fault: {self.log_entry}",
        )
        check_condition(status in (200, 500, 502), f"{status} for the backend's failure")
        return "backend failure, " + ("in the stream" if status == 200 else "as a 5xx")

    def _check_completion(self, completion, record):
        plan = self.result.plan
        text = "".join(plan.words)
        check_condition(record, "the response has no usage record")
        if plan.fault == "empty answer":
            check_condition(completion.cost == record["cost"], f"wrong charge: {record}")
            return "empty, waived or charged"
        reported = completion.cost, completion.prompt_tokens, completion.completion_tokens
        billed = record["cost"], record["prompt_tokens"], record["completion_tokens"]
        check_condition(
            reported == billed, f"wrong charge: the response has {reported}, its record {billed}"
        )
        if completion.finish_reason == "length":
            check_condition(
                self._has_used_time_limit(1) and text.startswith(completion.text),
                "truncated before the time limit, or with other text",
            )
            return "truncated at the time limit"
        check_condition(plan.fault in _BENIGN_FAULTS, "a faulty response was reported as complete")
        actual = completion.reasoning, completion.text, completion.calls
        check_condition(
            actual == (plan.reasoning, text, plan.calls),
            f"the response differs from the model's output: {actual}",
        )
        return "complete"

    def _has_used_time_limit(self, fraction):
        limit_ms = self.config.limits.streamed_seconds * 1000
        return not self.log_entry or self.log_entry["duration_ms"] >= limit_ms * fraction
