# Example rules for the series of /metrics/workflows. Change the thresholds to suit your workflows.
groups:
  - name: workflows
    rules:
      - alert: WorkflowFailureRate
        expr: |
          sum by (namespace, workflow_type) (runglass_recently_closed_runs{status=~"failed|timed_out"})
            / sum by (namespace, workflow_type) (runglass_recently_closed_runs) > 0.05
          and sum by (namespace, workflow_type) (runglass_recently_closed_runs) >= 20
        for: 5m
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.workflow_type }} runs fail in {{ $labels.namespace }}"
      - alert: WorkflowOpenTooLong
        expr: runglass_oldest_open_run_age_seconds > 86400
        annotations:
          summary: "A {{ $labels.workflow_type }} run has been open for {{ $value | humanizeDuration }}"
      - alert: TaskQueueBacklog
        expr: runglass_queue_wait_seconds{percentile="95"} > 60
        for: 10m
        annotations:
          summary: "Steps wait {{ $value | humanizeDuration }} in {{ $labels.task_queue }}"
      - alert: RunglassMonitorFiring
        expr: runglass_monitor_firing_groups > 0 and runglass_monitor_muted == 0
        annotations:
          summary: "{{ $labels.monitor }} is firing in {{ $labels.namespace }}"

  - name: runglass
    rules:
      - alert: RunglassCannotReadWorkflows
        expr: up{job="runglass-workflows"} == 0 or runglass_workflow_metrics_complete == 0
        for: 5m
        annotations:
          summary: Runglass or one of its databases is down, or a source has runs to copy, so monitors may not be running
      - alert: RunglassMonitorNotEvaluated
        expr: runglass_monitor_up == 0 or runglass_monitor_overdue_seconds > 120
        for: 5m
        annotations:
          summary: "{{ $labels.monitor }} is not being evaluated in {{ $labels.namespace }}"
      - alert: RunglassNoticesUndelivered
        expr: runglass_undelivered_notices > 0
        for: 5m
        annotations:
          summary: "The channel {{ $labels.channel }} is not taking notices"
