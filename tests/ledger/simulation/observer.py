"""Reads the table after every write, updates the reference model, and compares the two."""

import hashlib

import orjson

from shannon_gateway.ledger.reservation_codec import decode_record_id
from tests.ledger.ledger_fixture import DAY
from tests.ledger.simulation.model import check_invariant
from tests.ledger.simulation.simulator import MAX_SKEW_SECONDS, WRITE_METHODS

BILLED_STATUSES = ("completed", "cut", "timed_out", "cancelled", "abandoned")
GRACE_SECONDS = 45
MIN_LEASE_SECONDS = 70  # after a request's last heartbeat
MAX_LEASE_SECONDS = 90


class Observer:
    def __init__(self, simulator, table, account_id, model):
        self.simulator, self.table, self.id, self.model = simulator, table, account_id, model
        self.item = self._read_item("account")
        self.records = {}
        self._keys = {}  # `ModelKey` by slot
        self._key_hashes = {self.item["key_hash"]["S"]}
        simulator.observer, simulator.take_snapshot = self._observe_write, model.take_snapshot
        simulator.recent_accounts.append(self.item)

    def find_model_key(self, api_key):
        """Return the `ModelKey` of `api_key`, None for the main key, or False if it is invalid."""
        digest, item = hashlib.sha256(api_key.encode()).hexdigest(), self.item
        if item["suspended"]["BOOL"]:
            return False
        for slot, key in _get_map_attribute(item, "named_keys").items():
            if key["M"]["h"]["S"] == digest[:32]:
                return self._keys[slot]
        return None if digest == item["key_hash"]["S"] else False

    def _observe_write(self, call):
        sk = (call.request.get("Key") or call.request.get("Item") or {"sk": {"S": ""}})["sk"]["S"]
        if call.method not in WRITE_METHODS:
            return
        if sk == "account":
            before, self.item = self.item, self._read_item("account")
            self.simulator.recent_accounts.append(self.item)
            self._track_reservations(
                call, _get_map_attribute(before, "holds"), _get_map_attribute(self.item, "holds")
            )
            self._track_wait_queue(call.process.intent, _get_map_attribute(self.item, "waiters"))
            self._track_keys(call.process.intent, before, self.item)
            self._track_account_fields(call, before, self.item)
        elif sk.startswith(("use_", "topup#")):
            is_late = sk in self.model.pending_entries and self._get_record_status(sk) == "expired"
            check_invariant(
                sk not in self.records or is_late,
                "a record is written once, except to replace an expired one",
            )
            check_invariant(
                sk in self.model.reservations or sk in self.model.pending_entries,
                "a record has a reservation or pending entry",
            )
            self.records[sk] = self._read_item(sk)

    def _track_reservations(self, call, old, new):
        intent = call.process.intent
        for name in old.keys() & new:
            if new[name] != old[name]:
                self._track_renewal(call, name, _parse_number(old[name]), _parse_number(new[name]))
        for name in new.keys() - old:
            if name.startswith("topup#"):
                self.model.add_pending_entry(name, intent)
            elif "M" in new[name]:
                check_invariant(
                    name in self.model.ended, "only a committed request is settled late"
                )
                self.model.add_pending_entry(name, self.model.ended[name])
            else:
                self._track_reserve(call, _to_record_id(name))
        for name in old.keys() - new:
            self._track_commit(_to_record_id(name))

    def _track_reserve(self, call, record_id):
        intent = call.process.intent
        check_invariant(
            self.find_model_key(intent.api_key) is intent.key,
            "a replaced or revoked key cannot reserve",
        )
        expires = intent.key and intent.key.expires
        check_invariant(not expires or call.sent_at < expires + 1, "an expired key cannot reserve")
        check_invariant(
            self.model.day >= call.process.start_time // DAY, "the day rolls over before a reserve"
        )
        self.simulator.counts["reservations"] += 1
        self.simulator.counts["fast path reservations"] += not call.last_snapshot
        intent.last_heartbeat_time = _get_heartbeat_time(call)
        self.model.add_reservation(record_id, intent, call.last_snapshot)

    def _track_renewal(self, call, name, old, new):
        intent = self.model.reservations[_to_record_id(name)]
        check_invariant(intent is call.process.intent, "only its owner changes a reservation")
        check_invariant(
            new // 100 == old // 100 and new > old, "a renewal only lengthens the lease"
        )
        if not self._has_lease_expired(intent):  # else another process may be about to recover it
            intent.last_heartbeat_time = _get_heartbeat_time(call)
        self.simulator.counts["renewals"] += 1

    def _track_commit(self, name):
        model = self.model
        if name in model.reservations and model.reservations[name].request.is_token_count:
            del model.reservations[name]
            return
        check_invariant(name in self.records, "nothing is charged without a record")
        if name.startswith("topup#"):
            model.commit_top_up(name)
        elif name in model.pending_entries:
            self.simulator.counts["late settlements"] += 1
            model.commit_late_settlement(
                name, *self._check_record_cost(name, model.pending_entries[name])
            )
        elif self._get_record_status(name) == "expired":
            check_invariant(
                self._has_lease_expired(model.reservations[name], GRACE_SECONDS),
                "a reservation is recovered only after its lease and grace period expire",
            )
            self.simulator.counts["recovered reservations"] += 1
            model.commit_reservation(name, 0, 0)
        else:
            model.commit_reservation(name, *self._check_record_cost(name, model.reservations[name]))

    def _has_lease_expired(self, intent, grace_seconds=0):
        return (
            self.simulator.now
            > intent.last_heartbeat_time + MIN_LEASE_SECONDS + grace_seconds - MAX_SKEW_SECONDS
        )

    def _check_record_cost(self, name, intent):
        """Check a usage record against `intent`, and return the expected (cost, coder calls)."""
        record, outcome, is_billed_per_call = (
            self.records[name],
            intent.outcome,
            intent.request.is_billed_per_call,
        )
        cost, calls = (
            (outcome.cost, is_billed_per_call)
            if outcome.status in BILLED_STATUSES or outcome.is_charged
            else (0, 0)
        )
        check_invariant(_parse_number(record["cost"]) == cost, "a record has its request's cost")
        if outcome.waived_cost and not outcome.is_charged:
            check_invariant(
                any(other is intent for other in self.model.waivers), "every waiver is counted"
            )
            check_invariant(
                _parse_number(record["waived_cost"]) == outcome.waived_cost,
                "a record has its waived cost",
            )
        key_name = record.get("key_name", {}).get("S")
        check_invariant(key_name == (intent.key and intent.key.name), "a record names its key")
        return cost, calls

    def _track_wait_queue(self, intent, waiters):
        known = self.model.waiters
        self.simulator.counts["waiters"] += len(waiters) > len(known)
        self.model.waiters = {
            record_id: known.get(record_id, intent) for record_id in map(decode_record_id, waiters)
        }

    def _track_keys(self, intent, before, after):
        old, new = _get_map_attribute(before, "named_keys"), _get_map_attribute(after, "named_keys")
        for slot, key in new.items():
            if (digest := key["M"]["h"]["S"]) and old.get(slot) != key:
                check_invariant(digest not in self._key_hashes, "a key hash is never reused")
                self._key_hashes.add(digest)
                self._keys[slot] = intent.new_key
                self.model.keys.append(intent.new_key)
        for slot, key in old.items():
            if key["M"]["h"]["S"] and new.get(slot) != key:
                name = orjson.loads(key["M"]["a"]["S"])[0]
                check_invariant(
                    getattr(intent, "revokes", None) == name, "only a revocation removes a key"
                )
        if before["key_hash"] != after["key_hash"]:
            check_invariant(
                after["key_hash"]["S"] not in self._key_hashes, "a key hash is never reused"
            )
            self._key_hashes.add(after["key_hash"]["S"])

    def _track_account_fields(self, call, before, after):
        model, intent = self.model, call.process.intent
        if before["day"] != after["day"]:
            check_invariant(
                _parse_number(after["day"]) <= call.sent_at // DAY, "no day starts early"
            )
            model.advance_to_day(_parse_number(after["day"]))
        elif before["plan"] != after["plan"]:
            check_invariant(hasattr(intent, "plan"), "only an operator changes the plan")
            model.set_plan(intent.plan)
        waived_tokens = _parse_number(after.get("waived", {"N": 0}))
        if waived_tokens > model.waived_tokens:
            self.simulator.counts["waivers"] += 1
            model.grant_waiver(intent)
        check_invariant(waived_tokens == model.waived_tokens, "waived tokens = the day's waivers")
        if "fence" in before:
            check_invariant(
                _parse_number(after["fence"]) >= _parse_number(before["fence"]),
                "the fencing timestamp never decreases",
            )
        for window in model.admissions:
            if before[window] != after[window]:
                # A waiter consumes its rate limit slot under the plan that it read.
                limit = max(
                    model.limits.per_minute, (call.last_snapshot or model).limits.per_minute
                )
                model.record_admission(window, int(call.sent_at), self.simulator.now, limit)
        model.check_balances(
            _parse_number(after["grant"])
            - _parse_number(after["spent"])
            + _parse_number(after["credit"]),
            _parse_number(after["calls_grant"]) - _parse_number(after["calls_spent"]),
        )
        if after.get("stamp", {}).get("S"):
            worst_cost = sum(request.worst_cost for request in model.list_token_requests(None))
            check_invariant(
                _parse_number(after["unheld"]) == model.balance - worst_cost,
                "stored available funds = balance - worst-case costs",
            )
        for slot, counters in _get_map_attribute(after, "key_sums").items():
            spent = self._keys[slot].spent
            check_invariant(
                _parse_number(counters["M"]["s"]) == spent,
                "a key's spent counter = its requests' costs",
            )

    def _get_record_status(self, name):
        return self.records.get(name, {}).get("status", {}).get("S")

    def _read_item(self, sk):
        key = {"pk": {"S": self.id}, "sk": {"S": sk}}
        return self.simulator.client.get_item(TableName=self.table, Key=key)["Item"]


def _get_heartbeat_time(call):
    """Return the time of `call`, capped at Lambda's 15-minute limit, which a stall can exceed."""
    return min(call.sent_at, call.process.start_time + 900)


def _get_map_attribute(item, name):
    return item.get(name, {"M": {}})["M"]


def _to_record_id(name):
    return name if name.startswith(("use_", "topup#")) else decode_record_id(name)


def _parse_number(value):
    return int(value["N"])
