"""A few seconds of `make soak`."""

from tests.soak.plans import QUICK
from tests.soak.run import run_soak


def test_short_soak_reports_no_problems(tmp_path):
    report = run_soak(tmp_path, 5, 1, QUICK)
    assert report.problems == []
    assert report.counts["kills"]
    assert report.counts["granted waivers"]
    assert report.counts["denied waivers"]
    # The warm-up and idle phases account for 15 and 22 of these.
    assert report.outcomes[False, "complete"] > 15
    assert report.outcomes[True, "complete"] > 22


def test_soak_detects_injected_faults(tmp_path):
    problems = run_soak(tmp_path, 3, 1, QUICK, inject_faults=True).problems
    for expected in (
        "threads grew",
        "sockets grew",
        "memory grew",
        "wrong charge",
        "request's text",
    ):
        assert any(expected in problem for problem in problems), expected
