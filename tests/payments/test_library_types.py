"""The validation against Stripe's types, which every payment test runs, detects mismatches."""

import pytest

from tests.payments.library_types import find_object_mismatches, find_parameter_mismatches


@pytest.mark.parametrize(
    "invalid",
    [
        {"object": "subscription", "current_period_end": 1},
        {"object": "subscription", "status": "cancelled"},
        {"object": "refund", "amount": "5"},
        {"object": "refund", "metadata": {"credit": 5}},
        {"object": "invoice", "parent": {"subscription_details": {"id": "sub_1"}}},
        {
            "object": "invoice",
            "lines": {"data": [{"object": "line_item", "price": 1}], "object": "list"},
        },
    ],
)
def test_invalid_object_is_detected(invalid):
    assert find_object_mismatches(invalid)


@pytest.mark.parametrize(
    "invalid",
    [{"payment_method_types": ["card"]}, {"mode": "once"}, {"line_items": [{"price_data": {}}]}],
)
def test_invalid_parameters_are_detected(invalid):
    assert find_parameter_mismatches("checkout.session", "Create", invalid)
