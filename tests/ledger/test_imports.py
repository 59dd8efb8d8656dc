import subprocess
import sys


def test_the_api_cold_start_imports_no_administration_code():
    code = "import sys, shannon_gateway.api.app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "shannon_gateway.ledger" in modules
    for name in ("ledger.admin", "ledger.audit", "accounts", "reports", "payments"):
        assert f"shannon_gateway.{name}" not in modules
