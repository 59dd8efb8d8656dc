"""The list of an account's top-ups and refunds."""

from flask import Blueprint, render_template, request

from shannon_console.context import get_context
from shannon_console.sessions import require_account
from shannon_gateway.ledger import Cause

PAGE_SIZE = 50
CAUSE_LABELS: dict[Cause, str] = {
    "opening": "Opening credit",
    "top_up": "Top-up",
    "purchase": "Purchase",
    "plan_payment": "Payment for your plan",
    "refund": "Refund",
    "refund_failed": "Refund failed, credit restored",
    "dispute": "Disputed payment",
    "dispute_won": "Dispute closed, credit restored",
    "test_mode_reversal": "Test purchase reversed",
}

routes = Blueprint("credits", __name__)


@routes.get("/credits")
def show_credits_page() -> str:
    account, after = require_account(), request.args.get("after")
    credit_page = get_context().reports.get_credits_page(account["account_id"], PAGE_SIZE, after)
    return render_template(
        "credits.html",
        account=account,
        page=credit_page,
        causes=CAUSE_LABELS,
        is_first_page=after is None,
    )
