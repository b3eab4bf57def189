# Every copy of the dashboard reports the same database, so the rules take the maximum over
# `instance`, and never the sum. Give each database a job of its own, whose name starts with "dbos".
groups:
  - name: dbos
    rules:
      - alert: DbosMetricsDown
        expr: max without (instance) (up{job=~"dbos.*"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No dashboard answers, or none can reach the database.

      # A worker that stops cleanly takes its series with it, so zero is not enough to look for.
      - alert: DbosNoWorker
        expr: max by (job) (up{job=~"dbos.*"}) == 1 unless on (job) dbos_workers > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is live.

      - alert: DbosProblem
        expr: max without (instance) (dbos_problems) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.problem }} needs a person. See the overview, or dbos-pg status."

      - alert: DbosQueueStalled
        expr: >
          max without (instance) (dbos_queue_oldest_wait_seconds unless dbos_queue_paused == 1)
          > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A workflow has been on queue {{ $labels.queue }} for over 15 minutes.

      - alert: DbosQueueLeftPaused
        expr: >
          max without (instance) (dbos_queue_paused) == 1
          and on (job, queue) dbos_workflows{state="enqueued"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} has been paused for an hour, and workflows wait on it.

      - alert: DbosWorkflowsFailing
        expr: >
          max without (instance) (
            sum without (outcome) (rate(dbos_workflow_ends_total{outcome="failed"}[10m]))
            / sum without (outcome) (rate(dbos_workflow_ends_total[10m]))
          ) > 0.05
          and on (job, workflow) increase(dbos_workflow_ends_total{outcome="failed"}[10m]) >= 3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of {{ $labels.workflow }} workflows fail.

      - alert: DbosStepsFailing
        expr: >
          max without (instance) (
            sum without (outcome) (rate(dbos_step_ends_total{outcome="failed"}[10m]))
            / sum without (outcome) (rate(dbos_step_ends_total[10m]))
          ) > 0.1
          and on (job, step) increase(dbos_step_ends_total{outcome="failed"}[10m]) >= 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of {{ $labels.step }} steps fail, after their retries.

      - alert: DbosQueueWaitLong
        expr: >
          max without (instance) (
            histogram_quantile(0.95, rate(dbos_workflow_queue_wait_seconds_bucket[10m]))
          ) > 250
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of {{ $labels.workflow }} workflows wait over 250 s to start.

      - alert: DbosTimingsBehind
        expr: max without (instance) (dbos_timings_behind_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Ends are not being counted, so the alerts on failures and waits are blind.
