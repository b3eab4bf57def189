# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml

tests:
  # DbosMetricsDown fires only when every copy is down.
  - interval: 1m
    input_series:
      - series: up{job="dbos", instance="a"}
        values: 0x10
      - series: up{job="dbos", instance="b"}
        values: 0x10
      - series: up{job="dbos-half", instance="a"}
        values: 0x10
      - series: up{job="dbos-half", instance="b"}
        values: 1x10
    alert_rule_test:
      - {alertname: DbosMetricsDown, eval_time: 4m, exp_alerts: []}
      - alertname: DbosMetricsDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: dbos, severity: critical}
            exp_annotations:
              summary: No dashboard answers, or none can reach the database.

  # DbosNoWorker fires for dead workers and for none, but not beside a live one.
  - interval: 1m
    input_series:
      - series: up{job="dbos", instance="a"}
        values: 1x10
      - series: up{job="dbos-dead", instance="a"}
        values: 1x10
      - series: dbos_workers{job="dbos-dead", instance="a", version="1"}
        values: 0x10
      - series: up{job="dbos-live", instance="a"}
        values: 1x10
      - series: dbos_workers{job="dbos-live", instance="a", version="1"}
        values: 0x10
      - series: dbos_workers{job="dbos-live", instance="a", version="2"}
        values: 2x10
    alert_rule_test:
      - {alertname: DbosNoWorker, eval_time: 4m, exp_alerts: []}
      - alertname: DbosNoWorker
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: dbos, severity: critical}
            exp_annotations:
              summary: No worker is live.
          - exp_labels: {job: dbos-dead, severity: critical}
            exp_annotations:
              summary: No worker is live.

  # DbosProblem fires for one that lasts.
  - interval: 1m
    input_series:
      - series: dbos_problems{job="dbos", instance="a", problem="unknown_queue"}
        values: 2x15
      - series: dbos_problems{job="dbos", instance="a", problem="parked"}
        values: 1x3 stale
    alert_rule_test:
      - {alertname: DbosProblem, eval_time: 9m, exp_alerts: []}
      - alertname: DbosProblem
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: dbos, problem: unknown_queue, severity: warning}
            exp_annotations:
              summary: "unknown_queue needs a person. See the overview, or dbos-pg status."

  # DbosQueueStalled fires but not for a quick queue or a paused one.
  - interval: 1m
    input_series:
      - series: dbos_queue_oldest_wait_seconds{job="dbos", instance="a", queue="mail"}
        values: 1000x10
      - series: dbos_queue_paused{job="dbos", instance="a", queue="mail"}
        values: 0x10
      - series: dbos_queue_oldest_wait_seconds{job="dbos", instance="a", queue="quick"}
        values: 800x10
      - series: dbos_queue_paused{job="dbos", instance="a", queue="quick"}
        values: 0x10
      - series: dbos_queue_oldest_wait_seconds{job="dbos", instance="a", queue="held"}
        values: 1000x10
      - series: dbos_queue_paused{job="dbos", instance="a", queue="held"}
        values: 1x10
    alert_rule_test:
      - {alertname: DbosQueueStalled, eval_time: 4m, exp_alerts: []}
      - alertname: DbosQueueStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: dbos, queue: mail, severity: warning}
            exp_annotations:
              summary: A workflow has been on queue mail for over 15 minutes.

  # DbosQueueLeftPaused fires only with workflows on it.
  - interval: 1m
    input_series:
      - series: dbos_workflows{job="dbos", instance="a", queue="mail", state="enqueued"}
        values: 4x70
      - series: dbos_queue_paused{job="dbos", instance="a", queue="mail"}
        values: 1x70
      - series: dbos_workflows{job="dbos", instance="a", queue="empty", state="enqueued"}
        values: 0x70
      - series: dbos_queue_paused{job="dbos", instance="a", queue="empty"}
        values: 1x70
      - series: dbos_workflows{job="dbos", instance="a", queue="busy", state="enqueued"}
        values: 4x70
      - series: dbos_queue_paused{job="dbos", instance="a", queue="busy"}
        values: 0x70
    alert_rule_test:
      - {alertname: DbosQueueLeftPaused, eval_time: 59m, exp_alerts: []}
      - alertname: DbosQueueLeftPaused
        eval_time: 61m
        exp_alerts:
          - exp_labels: {job: dbos, queue: mail, severity: warning}
            exp_annotations:
              summary: Queue mail has been paused for an hour, and workflows wait on it.

  # DbosWorkflowsFailing fires once for two copies, and not for a low share or a lone failure.
  - interval: 1m
    input_series:
      - series: dbos_workflow_ends_total{job="dbos", instance="a", workflow="pay", outcome="succeeded"}
        values: 0+90x30
      - series: dbos_workflow_ends_total{job="dbos", instance="a", workflow="pay", outcome="failed"}
        values: 0+10x30
      - series: dbos_workflow_ends_total{job="dbos", instance="b", workflow="pay", outcome="succeeded"}
        values: 0+90x30
      - series: dbos_workflow_ends_total{job="dbos", instance="b", workflow="pay", outcome="failed"}
        values: 0+10x30
      - series: dbos_workflow_ends_total{job="dbos", instance="a", workflow="mostly_fine", outcome="succeeded"}
        values: 0+96x30
      - series: dbos_workflow_ends_total{job="dbos", instance="a", workflow="mostly_fine", outcome="failed"}
        values: 0+4x30
      - series: dbos_workflow_ends_total{job="dbos", instance="a", workflow="rare", outcome="succeeded"}
        values: 0x30
      - series: dbos_workflow_ends_total{job="dbos", instance="a", workflow="rare", outcome="failed"}
        values: 0x10 1x20
    alert_rule_test:
      - {alertname: DbosWorkflowsFailing, eval_time: 4m, exp_alerts: []}
      - alertname: DbosWorkflowsFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: dbos, workflow: pay, severity: critical}
            exp_annotations:
              summary: Over 5% of pay workflows fail.

  # DbosStepsFailing fires but not for a low share or a lone failure.
  - interval: 1m
    input_series:
      - series: dbos_step_ends_total{job="dbos", instance="a", step="charge", outcome="succeeded"}
        values: 0+80x30
      - series: dbos_step_ends_total{job="dbos", instance="a", step="charge", outcome="failed"}
        values: 0+20x30
      - series: dbos_step_ends_total{job="dbos", instance="a", step="mostly_fine", outcome="succeeded"}
        values: 0+91x30
      - series: dbos_step_ends_total{job="dbos", instance="a", step="mostly_fine", outcome="failed"}
        values: 0+9x30
      - series: dbos_step_ends_total{job="dbos", instance="a", step="rare", outcome="succeeded"}
        values: 0x30
      - series: dbos_step_ends_total{job="dbos", instance="a", step="rare", outcome="failed"}
        values: 0x10 1x20
    alert_rule_test:
      - {alertname: DbosStepsFailing, eval_time: 4m, exp_alerts: []}
      - alertname: DbosStepsFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: dbos, step: charge, severity: warning}
            exp_annotations:
              summary: Over 10% of charge steps fail, after their retries.

  # DbosQueueWaitLong fires only if the 95th percentile is long.
  - interval: 1m
    input_series:
      - series: dbos_workflow_queue_wait_seconds_bucket{job="dbos", instance="a", workflow="pay", le="250"}
        values: 0+90x30
      - series: dbos_workflow_queue_wait_seconds_bucket{job="dbos", instance="a", workflow="pay", le="500"}
        values: 0+100x30
      - series: dbos_workflow_queue_wait_seconds_bucket{job="dbos", instance="a", workflow="pay", le="+Inf"}
        values: 0+100x30
      - series: dbos_workflow_queue_wait_seconds_bucket{job="dbos", instance="a", workflow="quick", le="250"}
        values: 0+96x30
      - series: dbos_workflow_queue_wait_seconds_bucket{job="dbos", instance="a", workflow="quick", le="500"}
        values: 0+100x30
      - series: dbos_workflow_queue_wait_seconds_bucket{job="dbos", instance="a", workflow="quick", le="+Inf"}
        values: 0+100x30
    alert_rule_test:
      - {alertname: DbosQueueWaitLong, eval_time: 10m, exp_alerts: []}
      - alertname: DbosQueueWaitLong
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: dbos, workflow: pay, severity: warning}
            exp_annotations:
              summary: Over 5% of pay workflows wait over 250 s to start.

  # DbosTimingsBehind fires but not at the usual lag.
  - interval: 1m
    input_series:
      - series: dbos_timings_behind_seconds{job="dbos", instance="a"}
        values: 0+60x30
      - series: dbos_timings_behind_seconds{job="dbos-fine", instance="a"}
        values: 15x30
    alert_rule_test:
      - {alertname: DbosTimingsBehind, eval_time: 14m, exp_alerts: []}
      - alertname: DbosTimingsBehind
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: dbos, severity: warning}
            exp_annotations:
              summary: Ends are not being counted, so the alerts on failures and waits are blind.
