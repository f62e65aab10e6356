# Each alert has a paragraph under its name in docs/monitoring.md.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: hami-operator
  namespace: hami-system
spec:
  groups:
    - name: hami-operator
      rules:
        - alert: HamiNoLeader
          expr: absent(hami_operator_leader == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica of hami-operator leads, so no GPU pod is placed.
        - alert: HamiWatchStale
          expr: min by (instance, kind) (hami_operator_cache_fresh) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} cannot watch {{ $labels.kind }}."
        - alert: HamiLoopStalled
          expr: >-
            sum by (instance) (increase(hami_operator_loop_lag_seconds_count[5m]))
            - sum by (instance) (increase(hami_operator_loop_lag_seconds_bucket{le="0.1"}[5m])) > 5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} keeps its callers waiting."
        - alert: HamiCardOvercommitted
          expr: >-
            max by (node, device_uuid) (hami_gpu_memory_allocated_bytes)
            > max by (node, device_uuid) (hami_gpu_memory_limit_bytes)
            or max by (node, device_uuid) (hami_gpu_core_allocated_ratio)
            > max by (node, device_uuid) (hami_gpu_core_limit_ratio)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Pods hold more of {{ $labels.device_uuid }} on {{ $labels.node }} than it offers.
        - alert: HamiBindsFailing
          expr: >-
            sum(rate(hami_operator_bind_seconds_count{result="failed"}[10m]))
            / sum(rate(hami_operator_bind_seconds_count[10m])) > 0.25
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of GPU pods' binds fail."
        - alert: HamiBooksDrifted
          expr: >-
            sum by (kind) (increase(hami_operator_drift_repairs_total[1h])) > 10
            or sum by (kind) (increase(hami_operator_unreadable_events_total[1h])) > 0
          labels: {severity: info}
          annotations:
            summary: The operator has missed or misread changes to {{ $labels.kind }}.
        - alert: HamiPodsWaiting
          expr: max by (reason, vendor) (hami_operator_waiting_pods) > 0
          for: 1h
          labels: {severity: info}
          annotations:
            summary: GPU pods have been waiting for an hour with {{ $labels.reason }}.
        - alert: HamiPodsMisrouted
          expr: max by (vendor) (hami_operator_misrouted_pods) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: GPU pods name another scheduler, and will get no card.
        - alert: HamiGuaranteeUnmet
          expr: sum by (queue, vendor) (max by (queue, model, vendor) (hami_operator_queue_unmet_cards)) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: >-
              Pods in GpuQueue {{ $labels.queue }} wait for {{ $value }} of its guaranteed
              {{ with $labels.vendor }}{{ . }} {{ end }}cards.
        - alert: HamiQueueInvalid
          expr: max by (queue, reason) (hami_operator_queue_problem) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Some of GpuQueue {{ $labels.queue }} has no effect: {{ $labels.reason }}."
    - name: hami-nodes
      rules:
        - alert: HamiNodeOutOfService
          # A node without a registration is not ours, even if it has GPUs.
          expr: max by (node, reason) (hami_operator_node_problem{reason!="NodeUnregistered"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.node }} takes no new GPU pods: {{ $labels.reason }}."
        - alert: HamiPodUnaccounted
          expr: >-
            max by (node, namespace, pod) (hami_operator_unaccounted_pod) > 0
            and on (node) hami_gpu_core_limit_ratio
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ $labels.namespace }}/{{ $labels.pod }} has no allocation, and closes
              {{ $labels.node }} to GPU pods.
        - alert: HamiCardLost
          expr: max by (node, device_uuid) (hami_operator_stranded_pod) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.node }} no longer lists {{ $labels.device_uuid }}, which pods hold."
        - alert: HamiCardUnhealthy
          expr: max by (node, device_uuid) (hami_host_gpu_healthy) == 0
          # Longer than the agent takes to trust a card again after one error.
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.device_uuid }} on {{ $labels.node }} is unhealthy."
        - alert: HamiAgentDown
          expr: max by (instance) (up{job="hami-agent"}) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The agent {{ $labels.instance }} does not answer.
        - alert: HamiHandOverRefused
          expr: sum by (node, outcome) (increase(hami_agent_allocations_total{outcome!="served"}[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "The agent on {{ $labels.node }} turned a pod away: {{ $labels.outcome }}."
        - alert: HamiMemoryUnaccounted
          expr: >-
            max by (node, device_uuid) (hami_host_gpu_memory_unaccounted_bytes) > 2 * 2^30
            and on (node) hami_gpu_memory_limit_bytes
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ $value | humanize1024 }}B of {{ $labels.device_uuid }} on {{ $labels.node }} is
              used outside any share.
