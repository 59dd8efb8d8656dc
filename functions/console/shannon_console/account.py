"""The home page: balance, API keys, the spend chart and the request list."""

import time

from flask import Blueprint, render_template

from shannon_console import chart, quota_notices, usage
from shannon_console.context import get_context
from shannon_console.sessions import load_session_account

CHART_DAYS = 30

routes = Blueprint("account", __name__)


@routes.get("/")
def show_home_page() -> str:
    if (account := load_session_account()) is None:
        return render_template("welcome.html")
    account_id = account["account_id"]
    return render_template(
        "usage.html",
        account=account,
        plan=get_context().config.plans.get(account["plan"]),
        quota_notices=quota_notices.build_notices(account),
        named_keys=get_context().accounts.list_named_keys(account_id),
        default_reservation=quota_notices.get_default_reservation(),
        now=time.time(),
        chart=chart.build_chart(get_context().reports.get_daily_spend(account_id, CHART_DAYS)),
        **usage.build_requests_context(account_id),
    )
