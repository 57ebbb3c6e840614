# For `promtool test rules`: when each alert of deploy/alerts.yaml begins to fire.
rule_files: [../../deploy/alerts.yaml]
tests:
  - name: a handover is no outage, and a leader that stays away is
    interval: 1m
    input_series:
      - series: leader_election_master_status{job="kubesched", instance="a"}
        values: 1 1 0 0 1 0x10
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 3m}
      - {expr: *firing, eval_time: 6m}
      - expr: *firing
        eval_time: 7m
        exp_samples: [{labels: '{alertname="KubeschedNoLeader"}', value: 1}]

  - name: a standby with a full queue beside an idle leader, a scheduling gate, a wait at Permit
    interval: 1m
    input_series:
      - &leader
        series: leader_election_master_status{job="kubesched", instance="a"}
        values: 1x60
      - series: leader_election_master_status{job="kubesched", instance="b"}
        values: 0x60
      - series: scheduler_oldest_pending_pod_age_seconds{job="kubesched", instance="a", profile="p"}
        values: 0x60
      - series: scheduler_oldest_pending_pod_age_seconds{job="kubesched", instance="b", profile="p"}
        values: 0+60x60
      - series: scheduler_oldest_untried_pod_age_seconds{job="kubesched", instance="a", scheduler_name="p"}
        values: 0x60
      - series: scheduler_oldest_untried_pod_age_seconds{job="kubesched", instance="b", scheduler_name="p"}
        values: 0+60x60
      - series: scheduler_unschedulable_pods{job="kubesched", instance="a", plugin="SchedulingGates", profile="p"}
        values: 3x60
    promql_expr_test:
      - {expr: ALERTS, eval_time: 60m}

  - name: one replica is unready and one is down
    interval: 1m
    input_series:
      - *leader
      - {series: 'kubesched_ready{job="kubesched", instance="b"}', values: 0x10}
      - {series: 'up{job="kubesched", instance="c"}', values: 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="KubeschedReplicaNotReady"}', value: 2}]

  - name: a restart
    interval: 1m
    input_series:
      - *leader
      - {series: 'process_start_time_seconds{job="kubesched", instance="a"}', values: 7 7 9x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="KubeschedRestarted"}', value: 1}]
      - {expr: *firing, eval_time: 17m}

  - name: one error, and later errors that go on
    interval: 1m
    input_series:
      - *leader
      - series: scheduler_schedule_attempts_total{job="kubesched", result="error", profile="p"}
        values: 0 1x8 1+6x10
    promql_expr_test:
      - {expr: *firing, eval_time: 6m}
      - {expr: *firing, eval_time: 15m}
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="KubeschedAttemptsFail"}', value: 1}]

  - name: a mistyped scheduler
    interval: 1m
    input_series:
      - *leader
      - series: scheduler_oldest_untried_pod_age_seconds{job="kubesched", scheduler_name="kubeshed"}
        values: 1+60x10
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
    alert_rule_test:
      - eval_time: 6m
        alertname: KubeschedPodsNotTried
        exp_alerts:
          - exp_labels: {severity: critical, scheduler_name: kubeshed}
            exp_annotations: {summary: Pods that name kubeshed get no answer from any scheduler.}

  - name: pods that fit nowhere
    interval: 1m
    input_series:
      - *leader
      - series: scheduler_oldest_pending_pod_age_seconds{job="kubesched", instance="a", profile="p"}
        values: 1+60x20
      - series: scheduler_unschedulable_pods{job="kubesched", instance="a", plugin="Quota", profile="p"}
        values: 4x20
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="KubeschedPodsUnschedulable"}', value: 1}]
    alert_rule_test:
      - eval_time: 16m
        alertname: KubeschedPodsWaitLong
        exp_alerts:
          - exp_labels: {severity: warning, profile: p}
            exp_annotations: {summary: A pod of p has waited 16m 1s.}

  - name: a slow filter, beside a bind that may take its time
    interval: 1m
    input_series:
      - *leader
      - series: scheduler_plugin_execution_duration_seconds_sum{job="kubesched", plugin="Quota", extension_point="Filter"}
        values: 0+2x20
      - series: scheduler_plugin_execution_duration_seconds_count{job="kubesched", plugin="Quota", extension_point="Filter"}
        values: 0+10x20
      - series: scheduler_plugin_execution_duration_seconds_sum{job="kubesched", plugin="DefaultBinder", extension_point="Bind"}
        values: 0+9x20
      - series: scheduler_plugin_execution_duration_seconds_count{job="kubesched", plugin="DefaultBinder", extension_point="Bind"}
        values: 0+10x20
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="KubeschedPluginSlow"}', value: 1}]
