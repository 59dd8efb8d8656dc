"""A scenario of concurrent first sign-ins, while an operator may withdraw an invitation."""

from contextlib import suppress

from shannon_gateway.accounts.owner_index import OwnerIndex
from shannon_gateway.accounts.service import AccountService
from shannon_gateway.clients.dynamodb_table import Table
from shannon_gateway.errors import ApiError
from tests.ledger.ledger_fixture import KEY_SECRET, make_config
from tests.ledger.simulation.model import check_invariant

ISSUER = "https://id.example.com"


class SignInScenario:
    """Ada has no account. Bob and Bea both have the verified email of one invited account."""

    def __init__(self, simulator, table="table"):
        self.simulator, self.table, self.config = simulator, table, make_config()
        self.invited = simulator.run_in_isolation(
            lambda process: self._create_account_service(process).create_account(
                "pro", 0, "b@example.com"
            )
        )
        self.account_ids_by_user = {"ada": set(), "bob": set(), "bea": set()}
        self.keys = {}
        self.should_withdraw = self.is_withdrawn = False

    def run(self, count):
        users = self.simulator.random.choices(list(self.account_ids_by_user), k=count)
        operations = [lambda process, user=user: self._sign_in(process, user) for user in users]
        self.should_withdraw = self.simulator.random.random() < 0.5
        if self.should_withdraw:
            operations.insert(
                self.simulator.random.randrange(count // 2), self._withdraw_invitation
            )
        self.simulator.run_operations(operations, 8)
        for user in self.account_ids_by_user:
            self.simulator.run_in_isolation(lambda process, user=user: self._sign_in(process, user))
        self.simulator.run_in_isolation(
            lambda process: self._check_ownership(self._create_account_service(process))
        )
        owner = self.simulator.run_in_isolation(
            lambda process: OwnerIndex(Table(process, self.table)).get_owner(
                self.invited.account_id
            )
        )
        check_invariant(
            owner.email == "b@example.com" or not owner.user_hash, "only the invited may accept"
        )
        self.simulator.run_in_isolation(
            lambda process: self._check_email_reassignment(self._create_account_service(process))
        )

    def _sign_in(self, process, user):
        email = "ada@example.com" if user == "ada" else "b@example.com"
        accounts, was_withdrawn = self._create_account_service(process), self.is_withdrawn
        with suppress(ApiError):
            account_id = accounts.ensure_user_account(ISSUER, user, email)
            self.account_ids_by_user[user].add(account_id)
            is_invited = account_id == self.invited.account_id
            check_invariant(
                not (was_withdrawn and is_invited), "a withdrawn invitation cannot be accepted"
            )
            key = accounts.get_main_key(account_id)
            is_same = self.keys.setdefault(account_id, key) == key
            check_invariant(
                is_same or (is_invited and self.should_withdraw), "an account is created once"
            )

    def _withdraw_invitation(self, process):
        with suppress(ApiError):
            self._create_account_service(process).link_owner(
                self.invited.account_id, "nobody@example.com"
            )
            self.is_withdrawn = True

    def _check_ownership(self, accounts):
        invited = {self.invited.account_id}
        check_invariant(
            all(len(ids - invited) <= 1 for ids in self.account_ids_by_user.values()),
            "one account per user",
        )
        check_invariant(
            set(accounts.list_account_ids()) == invited.union(*self.account_ids_by_user.values()),
            "no orphaned account",
        )
        if not self.should_withdraw:
            check_invariant(
                sum(invited <= ids for ids in self.account_ids_by_user.values()) == 1,
                "one user accepts",
            )
            check_invariant(
                accounts.resolve_account_id("b@example.com") in invited,
                "an email resolves to its account",
            )

    def _check_email_reassignment(self, accounts):
        old, new = (
            accounts.create_account("pro", 0, "c@example.com"),
            accounts.create_account("pro"),
        )
        accounts.link_owner(new.account_id, "c@example.com")
        accounts.delete_account(old.account_id)
        found_id = accounts.find_user_account(ISSUER, "cy", "c@example.com")
        check_invariant(
            found_id == new.account_id, "deleting an account keeps another account's email pointer"
        )

    def _create_account_service(self, process):
        return AccountService(process, self.table, self.config, KEY_SECRET, clock=process.get_time)
