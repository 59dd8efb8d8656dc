"""CloudWatch monitoring: alarms, a dashboard and saved queries."""

from constructs import Construct

from shannon_cdk.functions import Functions
from shannon_cdk.monitoring.alarms import Alarms
from shannon_cdk.monitoring.dashboard import add_dashboard
from shannon_cdk.monitoring.metrics import Metrics
from shannon_cdk.monitoring.queries import add_saved_queries
from shannon_cdk.rest_api import RestApi
from shannon_gateway.config import GatewayConfig


class Monitoring(Construct):
    def __init__(
        self, scope: Construct, config: GatewayConfig, functions: Functions, rest_api: RestApi
    ) -> None:
        super().__init__(scope, "Monitoring")
        metrics = Metrics(config, functions, rest_api.api)
        alarms = Alarms(self, metrics, config.deployment.alarm_emails)
        if config.payments:
            alarms.add_payment_alarms(functions.logs["console"])
        add_dashboard(self, metrics, alarms.alarms, functions.logs["api"])
        add_saved_queries(self, functions.logs["api"], rest_api.access_logs)
