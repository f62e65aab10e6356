# For `promtool test rules`. Each alert has a series that must fire it, and one that must not.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'hami_operator_leader{instance="a"}', values: 1x5 0 0x9}
      - {series: 'hami_operator_leader{instance="b"}', values: 0x6 1x3 0x5}
    alert_rule_test:
      - {alertname: HamiNoLeader, eval_time: 8m}
      - alertname: HamiNoLeader
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No replica of hami-operator leads, so no GPU pod is placed."}
  - interval: 1m
    input_series:
      - series: hami_operator_cache_fresh{instance="a",kind="pods"}
        values: 0x6
      - series: hami_operator_cache_fresh{instance="b",kind="pods"}
        values: 1x3 0x3
    alert_rule_test:
      - alertname: HamiWatchStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: pods}
            exp_annotations: {summary: "a cannot watch pods."}
  - interval: 1m
    input_series:
      # a stalls twice a minute. b stalls a hundred times in one minute, and never again.
      - {series: 'hami_operator_loop_lag_seconds_count{instance="a"}', values: 0+6000x20}
      - {series: 'hami_operator_loop_lag_seconds_bucket{instance="a",le="0.1"}', values: 0+5998x20}
      - {series: 'hami_operator_loop_lag_seconds_count{instance="b"}', values: 0+6000x20}
      - series: hami_operator_loop_lag_seconds_bucket{instance="b",le="0.1"}
        values: 0+6000x17 107900+6000x2
    alert_rule_test:
      - alertname: HamiLoopStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a keeps its callers waiting."}
  - interval: 1m
    input_series:
      - series: hami_gpu_memory_allocated_bytes{node="n",device_uuid="A"}
        values: 11x6
      - series: hami_gpu_memory_limit_bytes{node="n",device_uuid="A"}
        values: 10x6
      - series: hami_gpu_core_allocated_ratio{node="n",device_uuid="B"}
        values: 110x6
      - series: hami_gpu_core_limit_ratio{node="n",device_uuid="B"}
        values: 100x6
      - series: hami_gpu_memory_allocated_bytes{node="n",device_uuid="C"}
        values: 10x6
      - series: hami_gpu_memory_limit_bytes{node="n",device_uuid="C"}
        values: 10x6
    alert_rule_test:
      - alertname: HamiCardOvercommitted
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: 'n', device_uuid: A}
            exp_annotations: {summary: "Pods hold more of A on n than it offers."}
          - exp_labels: {severity: warning, node: 'n', device_uuid: B}
            exp_annotations: {summary: "Pods hold more of B on n than it offers."}
  - interval: 1m
    input_series:
      - series: hami_operator_bind_seconds_count{result="failed"}
        values: 0+1x20 20x20
      - series: hami_operator_bind_seconds_count{result="bound"}
        values: 0+1x40
    alert_rule_test:
      - {alertname: HamiBindsFailing, eval_time: 35m}
      - alertname: HamiBindsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "50% of GPU pods' binds fail."}
  - interval: 1m
    input_series:
      - series: hami_operator_drift_repairs_total{kind="pods"}
        values: 0+5x10
      - series: hami_operator_drift_repairs_total{kind="nodes"}
        values: 0 1x9
      - series: hami_operator_unreadable_events_total{kind="resourcequotas"}
        values: 0 1x9
    alert_rule_test:
      - alertname: HamiBooksDrifted
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: info, kind: pods}
            exp_annotations: {summary: "The operator has missed or misread changes to pods."}
          - exp_labels: {severity: info, kind: resourcequotas}
            exp_annotations: {summary: "The operator has missed or misread changes to resourcequotas."}
  - interval: 1m
    input_series:
      - series: hami_operator_waiting_pods{reason="CardTooSmall"}
        values: 1x61
      - series: hami_operator_waiting_pods{reason="GroupIncomplete"}
        values: 1x30 0 1x30
    alert_rule_test:
      - alertname: HamiPodsWaiting
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info, reason: CardTooSmall}
            exp_annotations: {summary: "GPU pods have been waiting for an hour with CardTooSmall."}
  - interval: 1m
    input_series:
      - series: hami_operator_misrouted_pods
        values: 0x4 2x12
    alert_rule_test:
      - {alertname: HamiPodsMisrouted, eval_time: 12m}
      - alertname: HamiPodsMisrouted
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "GPU pods name another scheduler, and will get no card."}
  - interval: 1m
    input_series:
      - series: hami_operator_node_problem{node="a",reason="NodeDevicePluginDown"}
        values: 1x11
      - series: hami_operator_node_problem{node="b",reason="NodeDevicePluginDown"}
        values: 1x8 stale
      - series: hami_operator_node_problem{node="not-ours",reason="NodeUnregistered"}
        values: 1x11
    alert_rule_test:
      - alertname: HamiNodeOutOfService
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, reason: NodeDevicePluginDown}
            exp_annotations: {summary: "a takes no new GPU pods: NodeDevicePluginDown."}
  - interval: 1m
    input_series:
      - series: hami_operator_unaccounted_pod{node="a",namespace="t",pod="p"}
        values: 1x6
      - series: hami_operator_unaccounted_pod{node="a",namespace="t",pod="q"}
        values: 1x2 stale
      - series: hami_operator_unaccounted_pod{node="not-ours",namespace="t",pod="r"}
        values: 1x6
      - series: hami_gpu_core_limit_ratio{node="a",device_uuid="A"}
        values: 100x6
    alert_rule_test:
      - alertname: HamiPodUnaccounted
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: t, pod: p}
            exp_annotations: {summary: "t/p has no allocation, and closes a to GPU pods."}
  - interval: 1m
    input_series:
      - series: hami_operator_stranded_pod{node="a",pod="p",device_uuid="A"}
        values: 1x6
      - series: hami_operator_stranded_pod{node="a",pod="q",device_uuid="B"}
        values: 1x2 stale
    alert_rule_test:
      - alertname: HamiCardLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, device_uuid: A}
            exp_annotations: {summary: "a no longer lists A, which pods hold."}
  - interval: 1m
    input_series:
      - series: hami_host_gpu_healthy{node="a",device_uuid="A"}
        values: 0x11
      - series: hami_host_gpu_healthy{node="a",device_uuid="B"}
        values: 1x4 0x6
    alert_rule_test:
      - alertname: HamiCardUnhealthy
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, device_uuid: A}
            exp_annotations: {summary: "A on a is unhealthy."}
  - interval: 1m
    input_series:
      - series: up{job="hami-agent",instance="a"}
        values: 0x6
      - series: up{job="hami-agent",instance="b"}
        values: 1x6
      - series: up{job="other",instance="c"}
        values: 0x6
    alert_rule_test:
      - alertname: HamiAgentDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The agent a does not answer."}
  - interval: 1m
    input_series:
      - series: hami_agent_allocations_total{node="a",outcome="refused"}
        values: 0x2 1x3
      - series: hami_agent_allocations_total{node="a",outcome="served"}
        values: 0+9x5
      - series: hami_agent_allocations_total{node="b",outcome="refused"}
        values: 3x5
    alert_rule_test:
      - alertname: HamiHandOverRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, outcome: refused}
            exp_annotations: {summary: "The agent on a turned a pod away: refused."}
  - interval: 1m
    input_series:
      - series: hami_host_gpu_memory_unaccounted_bytes{node="a",device_uuid="A"}
        values: 3221225472x31
      - series: hami_host_gpu_memory_unaccounted_bytes{node="a",device_uuid="B"}
        values: 1073741824x31
      - series: hami_host_gpu_memory_unaccounted_bytes{node="not-ours",device_uuid="C"}
        values: 3221225472x31
      - series: hami_gpu_memory_limit_bytes{node="a",device_uuid="A"}
        values: 10x31
    alert_rule_test:
      - alertname: HamiMemoryUnaccounted
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, device_uuid: A}
            exp_annotations: {summary: "3GiB of A on a is used outside any share."}
  - interval: 1m
    input_series:
      # a stays short through a failover. b gets its cards after ten minutes.
      - {series: 'hami_operator_queue_unmet_cards{instance="x",queue="a",model="H100"}', values: 1.5x8 stale}
      - {series: 'hami_operator_queue_unmet_cards{instance="y",queue="a",model="H100"}', values: _x8 1.5x8}
      - {series: 'hami_operator_queue_unmet_cards{instance="x",queue="a",vendor="DCU"}', values: 2x16}
      - {series: 'hami_operator_queue_unmet_cards{instance="x",queue="b"}', values: 2x10 0x6}
      - {series: 'hami_operator_queue_problem{queue="a",reason="ParentMissing"}', values: 1x16}
      - {series: 'hami_operator_queue_problem{queue="b",reason="NamespaceMissing"}', values: 1x5 stale}
    alert_rule_test:
      - alertname: HamiGuaranteeUnmet
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, queue: a}
            exp_annotations: {summary: "Pods in GpuQueue a wait for 1.5 of its guaranteed cards."}
          - exp_labels: {severity: warning, queue: a, vendor: DCU}
            exp_annotations: {summary: "Pods in GpuQueue a wait for 2 of its guaranteed DCU cards."}
      - alertname: HamiQueueInvalid
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, queue: a, reason: ParentMissing}
            exp_annotations: {summary: "Some of GpuQueue a has no effect: ParentMissing."}
