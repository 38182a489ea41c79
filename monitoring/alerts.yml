# docs/how-to/operations.md says what to do for each alert. The rules assume one installation:
# for several, group each aggregation by their label, and add it to each `on`.
groups:
  - name: taskyard-service
    rules:
      - alert: TaskyardNoLeader
        expr: (max(taskyard_leader) or vector(0)) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No scheduler leads, so nothing is submitted or dispatched.
      - alert: TaskyardLeaderFlapping
        expr: sum(increase(taskyard_takeovers_total[15m])) > 4
        labels: {severity: warning}
        annotations:
          summary: The schedulers keep losing the lead.
      - alert: TaskyardSlowCommits
        expr: histogram_quantile(0.99, sum by (le) (rate(taskyard_commit_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slowest commits take more than a second.
      - alert: TaskyardProcessDown
        expr: up == 0 and on (job, instance) max_over_time(taskyard_build_info[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: TaskyardGatewayUnlinked
        expr: taskyard_gateway_linked == 0 and on () max(taskyard_leader) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Gateway {{ $labels.instance }} cannot reach the leader."
      - alert: TaskyardRequestErrors
        expr: |
          sum(rate(taskyard_gateway_requests_total{code=~"INTERNAL|UNAVAILABLE|RESOURCE_EXHAUSTED"}[5m]))
            / sum(rate(taskyard_gateway_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of requests fail or are turned away.
      - alert: TaskyardBacklogNearCap
        expr: max(taskyard_backlog_usage_ratio) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The backlog is past 80% of max_backlog, where submissions are refused.
      - alert: TaskyardCertificateExpiring
        expr: taskyard_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.setting }} of {{ $labels.instance }} expires within 14 days."

  - name: taskyard-work
    rules:
      - alert: TaskyardTasksWithoutNode
        expr: sum by (project) (taskyard_pending_tasks{blocker="no_node"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Project {{ $labels.project }} has tasks that no node can run."
      - alert: TaskyardLongQueueWait
        expr: histogram_quantile(0.9, sum by (executor, le) (rate(taskyard_queue_wait_seconds_bucket[1h]))) > 1800
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Tasks for {{ $labels.executor }} wait more than 30 minutes to start."
      - alert: TaskyardTasksFailing
        expr: |
          sum by (project) (increase(taskyard_tasks_finished_total{status="failed"}[1h])) >= 5
            and
          sum by (project) (increase(taskyard_tasks_finished_total{status="failed"}[1h]))
            > sum by (project) (increase(taskyard_tasks_finished_total{status="completed"}[1h]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "In project {{ $labels.project }} more tasks fail than complete."
      - alert: TaskyardLeaseLosses
        expr: sum(increase(taskyard_lease_losses_total[30m])) >= 5
        labels: {severity: warning}
        annotations:
          summary: Running attempts are being lost with their nodes.
      - alert: TaskyardLoginRefused
        # A refused login is tried again every 15 minutes, which clears the gauge for a moment.
        expr: max(max_over_time(taskyard_refused_logins[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An agent's login was refused on a node.
      - alert: TaskyardAccountParked
        expr: max by (account) (taskyard_account_parked) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Account {{ $labels.account }} has been at its usage limit for an hour."
      - alert: TaskyardBudgetSpent
        expr: sum by (project) (taskyard_pending_tasks{blocker="budget"}) > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Project {{ $labels.project }} has used today's budget, and its tasks wait."

  - name: taskyard-nodes
    rules:
      - alert: TaskyardNodeDisconnected
        expr: taskyard_node_connected == 0 and on () max(taskyard_leader) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.instance }} runs but cannot reach a gateway."
      - alert: TaskyardNodeDiskLow
        expr: taskyard_node_disk_free_bytes / taskyard_node_disk_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.instance }} has less than 10% of its disk free."
