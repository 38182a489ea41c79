"""Every setting of a home, so that a misspelt one is not passed over. All processes share one file."""

from taskyard._support.protojson import suggestion
from taskyard.errors import invalid, quoted
from taskyard.home import Home

NAMES = (
    *("address", "token", "project", "retry_for"),
    *("log_level", "health_listen", "metrics_listen"),
    *("gateway_metrics_listen", "scheduler_metrics_listen", "node_metrics_listen"),
    *("tls", "tls_ca", "tls_cert", "tls_key", "tls_client_auth", "tls_server_name", "allow_plaintext"),
    *("gateway_listen", "http_listen", "http_hosts", "http_url", "drain_seconds", "schedulers", "rate_limit"),
    *("scheduler_listen", "database", "link_token", "lease_seconds", "max_backlog"),
    *("keep_tasks_days", "keep_logs_days", "keep_artifacts_days", "artifact_store", "s3_endpoint"),
    *("node_token", "node_config", "node_state_dir", "node_isolation", "node_runner_socket"),
    *("node_allow_hosts", "webhook_allow_hosts"),
)


def refuse_unknown_settings(home: Home) -> None:
    for name in home.config:
        if name not in NAMES:
            raise invalid(
                f"{home.config_file} has an unknown setting {quoted(name)}: {suggestion(name, NAMES)}"
            )
