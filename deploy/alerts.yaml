# Prometheus alerting rules for the replicas in deployment.yaml, scraped as the job `kubesched`.
# docs/operations.md has the command to type for each.
groups:
  - name: kubesched
    rules:
      - alert: KubeschedNoLeader
        expr: absent(leader_election_master_status{job="kubesched"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica holds the Lease, so no pod is being scheduled.

      - alert: KubeschedReplicaNotReady
        expr: kubesched_ready{job="kubesched"} == 0 or up{job="kubesched"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not take over. A plugin may be broken."

      - alert: KubeschedRestarted
        expr: changes(process_start_time_seconds{job="kubesched"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} restarted, as after a hung plugin or a lost Lease."

      - alert: KubeschedAttemptsFail
        expr: |
          sum by (profile) (
            rate(scheduler_schedule_attempts_total{job="kubesched", result="error"}[2m])
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Attempts of {{ $labels.profile }} keep ending in errors."

      # Only the leader knows that a pod without a condition waits at Permit, hence `min`.
      - alert: KubeschedPodsNotTried
        expr: |
          min by (scheduler_name) (scheduler_oldest_untried_pod_age_seconds{job="kubesched"})
            > 5 * 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pods that name {{ $labels.scheduler_name }} get no answer from any scheduler."

      # A standby has every pending pod in its queue, and has tried none.
      - alert: KubeschedPodsWaitLong
        expr: |
          max by (profile) (
            scheduler_oldest_pending_pod_age_seconds{job="kubesched"}
            and on (instance) leader_election_master_status{job="kubesched"} == 1
          ) > 15 * 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A pod of {{ $labels.profile }} has waited {{ $value | humanizeDuration }}."

      # A scheduling gate is its owner's choice.
      - alert: KubeschedPodsUnschedulable
        expr: |
          max by (profile, plugin) (
            scheduler_unschedulable_pods{job="kubesched", plugin!="SchedulingGates"}
          ) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.plugin }} keeps {{ $value }} pods of {{ $labels.profile }} waiting."

      # The points of the scheduling cycle, in which every other pod waits.
      - alert: KubeschedPluginSlow
        expr: |
          sum by (plugin) (rate(scheduler_plugin_execution_duration_seconds_sum{
            job="kubesched", extension_point=~"PreFilter|Filter|PreScore|Score|Reserve|Permit"
          }[5m]))
          /
          sum by (plugin) (rate(scheduler_plugin_execution_duration_seconds_count{
            job="kubesched", extension_point=~"PreFilter|Filter|PreScore|Score|Reserve|Permit"
          }[5m]))
            > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.plugin }} takes {{ $value | humanizeDuration }} a call."
