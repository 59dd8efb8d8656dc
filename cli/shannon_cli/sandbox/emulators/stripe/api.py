"""The Stripe API endpoints that the gateway calls."""

import hmac
import re
import secrets
from collections.abc import Callable
from typing import Any

from flask import Blueprint, abort, jsonify, request
from flask.typing import ResponseReturnValue

from shannon_cli.sandbox.emulators.stripe.simulator import PaymentSimulator
from shannon_cli.sandbox.emulators.stripe.store import (
    InvalidRequestError,
    ObjectStore,
    StripeObject,
    make_list_object,
    strip_private_fields,
)

OBJECT_TYPES = {
    "billing_portal/configurations": "billing_portal.configuration",
    "billing_portal/sessions": "billing_portal.session",
    "checkout/sessions": "checkout.session",
    "customers": "customer",
    "disputes": "dispute",
    "events": "event",
    "invoice_payments": "invoice_payment",
    "invoices": "invoice",
    "prices": "price",
    "products": "product",
    "refunds": "refund",
    "subscriptions": "subscription",
    "webhook_endpoints": "webhook_endpoint",
}
PATH_PATTERN = re.compile(f"({'|'.join(OBJECT_TYPES)})(?:/([^/]+)(/expire)?)?")
_INTEGER_PARAMETERS = {"gte", "limit", "quantity", "unit_amount"}
_BOOLEAN_PARAMETERS = {"active", "disabled", "enabled", "transfer_lookup_key"}
# List filters other than an equality test on the field of the same name.
_FILTERS: dict[str, Callable[[StripeObject, Any], bool]] = {
    "created": lambda candidate, bounds: candidate["created"] >= bounds["gte"],
    "ids": lambda candidate, ids: candidate["id"] in ids,
    "lookup_keys": lambda candidate, keys: candidate["lookup_key"] in keys,
    "subscription": lambda candidate, subscription: candidate.get("_subscription") == subscription,
}


def create_blueprint(store: ObjectStore, simulator: PaymentSimulator, api_key: str) -> Blueprint:
    blueprint, api = Blueprint("api", __name__), _Api(store, simulator)

    @blueprint.route("/v1/<path:path>", methods=["GET", "POST", "DELETE"])
    def handle_call(path: str) -> ResponseReturnValue:
        authorization = request.headers.get("Authorization", "")
        if not hmac.compare_digest(authorization.encode(), f"Bearer {api_key}".encode()):
            return _make_error_body("Invalid API Key provided"), 401
        collection, object_id, action = (PATH_PATTERN.fullmatch(path) or abort(404)).groups()
        try:
            with store.lock if request.method == "GET" else store.begin_transaction():
                return jsonify(
                    api.handle_request(collection, object_id, action, parse_parameters())
                )
        except InvalidRequestError as error:
            status = 404 if error.code == "resource_missing" else 400
            return _make_error_body(str(error), code=error.code, param=error.param), status

    return blueprint


def parse_parameters() -> StripeObject:
    """Parse the request's form-encoded parameters: `a[b][0]=c` becomes `{"a": {"b": ["c"]}}`."""
    tree: StripeObject = {}
    for name, text in request.values.items():
        *parents, leaf = re.findall(r"[^\[\]]+", name)
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = (
            int(text)
            if leaf in _INTEGER_PARAMETERS
            else text == "true"
            if leaf in _BOOLEAN_PARAMETERS
            else text
        )
    return {name: _convert_indexed_dicts(value) for name, value in tree.items()}


def _convert_indexed_dicts(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    children = {name: _convert_indexed_dicts(child) for name, child in value.items()}
    return list(children.values()) if "0" in children else children


def _make_error_body(message: str, **details: str | None) -> StripeObject:
    return {"error": {"type": "invalid_request_error", "message": message, **details}}


class _Api:
    def __init__(self, store: ObjectStore, simulator: PaymentSimulator) -> None:
        self._store = store
        self._simulator = simulator

    def handle_request(
        self, collection: str, object_id: str | None, action: str | None, params: StripeObject
    ) -> StripeObject:
        kind = OBJECT_TYPES[collection]
        expand = [name.removeprefix("data.") for name in params.pop("expand", [])]
        if object_id is None:
            if request.method == "GET":
                return self._list_objects(collection, params, expand)
            return self._create_object(kind, params)
        stripe_object = self._store.get_object(kind, object_id)
        if action:
            self._simulator.expire_session(stripe_object)
        elif request.method == "DELETE" and kind == "subscription":
            self._simulator.cancel_subscription(stripe_object, immediately=True)
        elif request.method == "DELETE":
            del self._store.objects[object_id]
            return {"id": object_id, "object": kind, "deleted": True}
        elif request.method == "POST":
            _update_object(stripe_object, params)
        return self._expand_object(stripe_object, expand)

    def _list_objects(
        self, collection: str, params: StripeObject, expand: list[str]
    ) -> StripeObject:
        limit, after = params.pop("limit", 10), params.pop("starting_after", None)
        if "customer" in params:
            self._store.get_object("customer", params["customer"])
        matches = self._store.list_objects(OBJECT_TYPES[collection])
        if after:
            matches = matches[[candidate["id"] for candidate in matches].index(after) + 1 :]
        if collection == "subscriptions" and "status" not in params:
            matches = [candidate for candidate in matches if candidate["status"] != "canceled"]
        for name, expected in params.items():
            predicate = _FILTERS.get(name)
            matches = [
                candidate
                for candidate in matches
                if (predicate(candidate, expected) if predicate else candidate[name] == expected)
            ]
        page = [self._expand_object(candidate, expand) for candidate in matches[:limit]]
        return make_list_object(page, f"/v1/{collection}", has_more=len(matches) > limit)

    def _expand_object(self, stripe_object: StripeObject, expand: list[str]) -> StripeObject:
        expanded = strip_private_fields(stripe_object)
        if "payments" in expand:
            expanded["payments"] = make_list_object(
                self._store.list_objects("invoice_payment", invoice=stripe_object["id"])
            )
        if "payment_intent" in expand and stripe_object["payment_intent"]:
            expanded["payment_intent"] = strip_private_fields(
                self._store.objects[stripe_object["payment_intent"]]
            )
        return expanded

    def _create_object(self, kind: str, params: StripeObject) -> StripeObject:
        store = self._store
        match kind:
            case "customer":
                return store.add_object(kind, "cus", **{"email": None, **params})
            case "product":
                if params["id"] in store.objects:
                    raise InvalidRequestError("Product already exists.", "resource_already_exists")
                return store.add_object(kind, "prod", active=True, **params)
            case "price":
                return self._create_price(params)
            case "billing_portal.configuration":
                return store.add_object(kind, "bpc", active=True, **params)
            case "billing_portal.session":
                store.get_object("billing_portal.configuration", params["configuration"])
                created = store.add_object(kind, "bps", **params)
                return created | {"url": f"{request.url_root}portal/{created['id']}"}
            case "checkout.session":
                created = self._simulator.create_checkout_session(params)
                created["url"] = f"{request.url_root}checkout/{created['id']}"
                return strip_private_fields(created)
            case "webhook_endpoint":
                secret = f"whsec_{secrets.token_hex(16)}"
                created = store.add_object(kind, "we", status="enabled", _secret=secret, **params)
                return strip_private_fields(created) | {"secret": secret}
        raise InvalidRequestError(f"The emulator cannot create a {kind}.")

    def _create_price(self, params: StripeObject) -> StripeObject:
        self._store.get_object("product", params["product"])
        may_transfer = params.pop("transfer_lookup_key", False)
        for existing_price in self._store.list_objects("price", lookup_key=params["lookup_key"]):
            if not may_transfer:
                raise InvalidRequestError(
                    f"A price ({existing_price['id']}) already uses that lookup key."
                )
            existing_price["lookup_key"] = None
        return self._store.add_object("price", "price", active=True, **params)


def _update_object(stripe_object: StripeObject, params: StripeObject) -> None:
    if "metadata" in params:
        params["metadata"] = stripe_object["metadata"] | params["metadata"]
    if "disabled" in params:
        params["status"] = "disabled" if params.pop("disabled") else "enabled"
    stripe_object.update(params)
