# promtool test rules monitoring/alerts_test.yml
# A check without exp_alerts expects silence.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a failover is quiet, and a lasting loss of the leader is one alert
    interval: 1m
    input_series:
      - {series: 'taskyard_leader{instance="a"}', values: 1 1 0x20}
      - {series: 'taskyard_leader{instance="b"}', values: 0 0 0 1 1 1 0x17}
      - {series: 'taskyard_gateway_linked{instance="g"}', values: 1x5 0x17}
      - {series: 'taskyard_node_connected{instance="n"}', values: 1x5 0x17}
    alert_rule_test:
      - {alertname: TaskyardNoLeader, eval_time: 3m}
      - alertname: TaskyardNoLeader
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No scheduler leads, so nothing is submitted or dispatched."}
      - {alertname: TaskyardGatewayUnlinked, eval_time: 15m}
      - {alertname: TaskyardNodeDisconnected, eval_time: 15m}

  - name: every scheduler is gone
    interval: 1m
    input_series:
      - {series: 'up{job="taskyard", instance="a"}', values: 0x10}
      - {series: 'taskyard_build_info{job="taskyard", instance="a"}', values: 1 stale}
      - {series: 'up{job="other", instance="z"}', values: 0x10}
    alert_rule_test:
      - alertname: TaskyardNoLeader
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No scheduler leads, so nothing is submitted or dispatched."}
      - {alertname: TaskyardProcessDown, eval_time: 4m}
      - alertname: TaskyardProcessDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: taskyard, instance: a}
            exp_annotations: {summary: "a does not answer."}

  - name: a gateway and a node are cut off from a healthy leader
    interval: 1m
    input_series:
      - {series: 'taskyard_leader', values: 1x10}
      - {series: 'taskyard_gateway_linked{instance="g"}', values: 1 0x9}
      - {series: 'taskyard_node_connected{instance="n"}', values: 1 0x9}
    alert_rule_test:
      - {alertname: TaskyardGatewayUnlinked, eval_time: 2m}
      - alertname: TaskyardGatewayUnlinked
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: g}
            exp_annotations: {summary: "Gateway g cannot reach the leader."}
      - {alertname: TaskyardNodeDisconnected, eval_time: 4m}
      - alertname: TaskyardNodeDisconnected
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n}
            exp_annotations: {summary: "Node n runs but cannot reach a gateway."}

  - name: the database gets slow after 20 minutes
    interval: 1m
    input_series:
      - {series: 'taskyard_takeovers_total', values: 1x10 2x9 3+1x20}
      - {series: 'taskyard_commit_seconds_bucket{le="1.0"}', values: 0+100x20 2050+50x20}
      - {series: 'taskyard_commit_seconds_bucket{le="5.0"}', values: 0+100x41}
      - {series: 'taskyard_commit_seconds_bucket{le="+Inf"}', values: 0+100x41}
      - {series: 'taskyard_gateway_requests_total{code="OK"}', values: 0+100x41}
      - {series: 'taskyard_gateway_requests_total{code="NOT_FOUND"}', values: 0+100x41}
      - {series: 'taskyard_gateway_requests_total{code="UNAVAILABLE"}', values: 0x20 50+50x20}
    alert_rule_test:
      - {alertname: TaskyardLeaderFlapping, eval_time: 20m}
      - alertname: TaskyardLeaderFlapping
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The schedulers keep losing the lead."}
      - {alertname: TaskyardSlowCommits, eval_time: 25m}
      - alertname: TaskyardSlowCommits
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The slowest commits take more than a second."}
      - {alertname: TaskyardRequestErrors, eval_time: 25m}
      - alertname: TaskyardRequestErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "More than 5% of requests fail or are turned away."}

  - name: room and time run out
    interval: 1m
    input_series:
      - {series: 'taskyard_backlog_usage_ratio', values: 0.5x9 0.9x20}
      - {series: 'taskyard_certificate_expiry_timestamp_seconds{instance="g", setting="tls_cert"}', values: 1210200x30}
      - {series: 'taskyard_node_disk_free_bytes{instance="n"}', values: 50x9 5x20}
      - {series: 'taskyard_node_disk_size_bytes{instance="n"}', values: 100x30}
    alert_rule_test:
      - {alertname: TaskyardBacklogNearCap, eval_time: 12m}
      - alertname: TaskyardBacklogNearCap
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The backlog is past 80% of max_backlog, where submissions are refused."}
      - {alertname: TaskyardCertificateExpiring, eval_time: 5m}
      - alertname: TaskyardCertificateExpiring
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: g, setting: tls_cert}
            exp_annotations: {summary: "The tls_cert of g expires within 14 days."}
      - {alertname: TaskyardNodeDiskLow, eval_time: 15m}
      - alertname: TaskyardNodeDiskLow
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n}
            exp_annotations: {summary: "Node n has less than 10% of its disk free."}

  - name: tasks are blocked, some by choice
    interval: 1m
    input_series:
      - {series: 'taskyard_pending_tasks{project="web", blocker="no_node"}', values: 3x70}
      - {series: 'taskyard_pending_tasks{project="api", blocker="approval"}', values: 9x70}
      - {series: 'taskyard_pending_tasks{project="ml", blocker="budget"}', values: 2x70}
      - {series: 'taskyard_account_parked{account="team"}', values: 1x70}
      - {series: 'taskyard_refused_logins', values: 0x9 1x14 0 1x10}
    alert_rule_test:
      - {alertname: TaskyardTasksWithoutNode, eval_time: 10m}
      - alertname: TaskyardTasksWithoutNode
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, project: web}
            exp_annotations: {summary: "Project web has tasks that no node can run."}
      - {alertname: TaskyardBudgetSpent, eval_time: 3m}
      - alertname: TaskyardBudgetSpent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: info, project: ml}
            exp_annotations: {summary: "Project ml has used today's budget, and its tasks wait."}
      - {alertname: TaskyardAccountParked, eval_time: 50m}
      - alertname: TaskyardAccountParked
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, account: team}
            exp_annotations: {summary: "Account team has been at its usage limit for an hour."}
      - {alertname: TaskyardLoginRefused, eval_time: 5m}
      - alertname: TaskyardLoginRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "An agent's login was refused on a node."}

  - name: one project and one executor are in trouble
    interval: 1m
    input_series:
      - {series: 'taskyard_tasks_finished_total{project="web", status="failed"}', values: 0+1x60}
      - {series: 'taskyard_tasks_finished_total{project="web", status="completed"}', values: 0x60}
      - {series: 'taskyard_tasks_finished_total{project="api", status="failed"}', values: 0+1x60}
      - {series: 'taskyard_tasks_finished_total{project="api", status="completed"}', values: 0+9x60}
      - {series: 'taskyard_lease_losses_total', values: 0x9 1x19 2+1x30}
      - {series: 'taskyard_queue_wait_seconds_bucket{executor="codex", le="1800.0"}', values: 0x60}
      - {series: 'taskyard_queue_wait_seconds_bucket{executor="codex", le="3600.0"}', values: 0+1x60}
      - {series: 'taskyard_queue_wait_seconds_bucket{executor="codex", le="+Inf"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: TaskyardTasksFailing, eval_time: 10m}
      - alertname: TaskyardTasksFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, project: web}
            exp_annotations: {summary: "In project web more tasks fail than complete."}
      - {alertname: TaskyardLeaseLosses, eval_time: 25m}
      - alertname: TaskyardLeaseLosses
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Running attempts are being lost with their nodes."}
      - {alertname: TaskyardLongQueueWait, eval_time: 20m}
      - alertname: TaskyardLongQueueWait
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, executor: codex}
            exp_annotations: {summary: "Tasks for codex wait more than 30 minutes to start."}
