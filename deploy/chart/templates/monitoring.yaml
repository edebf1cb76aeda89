{{- include "berth.defaults" . -}}
{{- if .Values.monitoring.enabled }}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) .Values.monitoring.labels (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
  namespace: {{ toJson .Release.Namespace }}
spec:
  endpoints:
  - bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    honorLabels: true
    path: /metrics
    port: https
    scheme: https
    tlsConfig:
      ca:
        secret:
          key: ca.crt
          name: berth-tls
      serverName: berth.{{ .Release.Namespace }}.svc
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      app.kubernetes.io/name: berth
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) .Values.monitoring.labels (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
  namespace: {{ toJson .Release.Namespace }}
spec:
  groups:
  - name: berth
    rules:
    - alert: BerthHasNoLeader
      annotations:
        description: No replica leads, so queued jobs and pinned pods wait. Run berth doctor.
      expr: absent(berth_leader == 1)
      for: 2m
      labels:
        severity: critical
    - alert: BerthHasNoStandby
      annotations:
        description: Only one replica runs. See why the other pod does not.
      expr: count(berth_leader) < 2
      for: 30m
      labels:
        severity: warning
    - alert: BerthPredictedWrongly
      annotations:
        description: >-
          A kubelet did not do what berth predicted. The WrongPrediction event on the pod
          names a snapshot to report.
      expr: increase(berth_predictions_total{result="wrong"}[1h]) > 0
      for: 0m
      labels:
        severity: warning
    - alert: BerthAgentSilent
      annotations:
        description: >-
          The agent on {{ "{{" }} $labels.node }} is silent, so the node takes no pod that it
          might pin. See its pod.
      expr: berth_node_report_age_seconds > 60
      for: 5m
      labels:
        severity: warning
    - alert: BerthGateRefusesOften
      annotations:
        description: >-
          The gate refuses most Bindings, so some scheduler does not ask the extender.
          Run berth doctor.
      expr: >-
        sum(rate(berth_gate_decisions_total{result="refused"}[5m])) >
        sum(rate(berth_gate_decisions_total{result="allowed"}[5m]))
      for: 15m
      labels:
        severity: warning
    - alert: BerthCertificateExpires
      annotations:
        description: >-
          The serving certificate ends within two weeks. Renew it, or see why its issuer
          does not.
      expr: berth_certificate_expiry_timestamp_seconds - time() < 14 * 86400
      for: 1h
      labels:
        severity: warning
    - alert: BerthCertificateNotTrusted
      annotations:
        description: "{{ "{{" }} $labels.object }} does not trust the certificate that berth serves. Run berth doctor."
      expr: berth_certificate_untrusted > 0
      for: 5m
      labels:
        severity: critical
    - alert: BerthSchedulerVersionSkew
      annotations:
        description: >-
          berth's own scheduler is for Kubernetes 1.{{ "{{" }} $value }}, which the cluster does
          not run. Install or upgrade berth again.
      expr: >-
        min(berth_kubernetes_minor_version{component="scheduler"}) !=
        max(berth_kubernetes_minor_version{component="apiserver"})
      for: 15m
      labels:
        severity: warning
    - alert: BerthQueueInactive
      annotations:
        description: >-
          The ClusterQueue {{ "{{" }} $labels.cluster_queue }} admits nothing. Its Active
          condition says why.
      expr: kueue_cluster_queue_status{status="pending"} == 1
      for: 30m
      labels:
        severity: warning
    - alert: BerthWatchStale
      annotations:
        description: >-
          The {{ "{{" }} $labels.kind }} watch of {{ "{{" }} $labels.instance }} is stale, so queued and
          pinning pods may wait. Its log has the error.
      expr: berth_watch_stale_seconds > 60
      for: 1m
      labels:
        severity: critical
    - alert: BerthWatchStalled
      annotations:
        description: >-
          A watch of {{ "{{" }} $labels.instance }} went silent and had to be reopened. Check the
          API server, and any proxy or load balancer before it.
      expr: >-
        sum by (instance) (increase(berth_watch_failures_total{reason="stalled"}[15m]))
        > 0
      for: 0m
      labels:
        severity: warning
    - alert: BerthApiRequestsFail
      annotations:
        description: >-
          Over a tenth of the requests of {{ "{{" }} $labels.instance }} to the API server fail.
          The code label of berth_api_requests_total says how.
      expr: >-
        sum by (instance)
        (rate(berth_api_requests_total{code=~"5..|401|429|error|timeout"}[5m])) > 0.1 * sum by (instance) (rate(berth_api_requests_total[5m]))
      for: 10m
      labels:
        severity: warning
    - alert: BerthWorkQueueBacklog
      annotations:
        description: >-
          The {{ "{{" }} $labels.name }} work queue has not drained. See whether the API server
          throttles berth, or berth lacks CPU.
      expr: berth_workqueue_depth > 100
      for: 15m
      labels:
        severity: warning
    - alert: BerthPlacementLockHeldLong
      annotations:
        description: >-
          The placement lock is often held for over 100 ms, and Bindings wait for it.
          Give berth more CPU, or remove its CPU limit.
      expr: >-
        increase(berth_lock_held_seconds_count{lock="placement"}[5m]) - ignoring (le)
        increase(berth_lock_held_seconds_bucket{lock="placement",le="0.1"}[5m]) > 5
      for: 10m
      labels:
        severity: warning
    - alert: BerthLockSaturated
      annotations:
        description: >-
          The {{ "{{" }} $labels.lock }} lock is held nearly all the time, so that controller
          falls behind. Give berth more CPU.
      expr: rate(berth_lock_held_seconds_sum[5m]) > 0.9
      for: 15m
      labels:
        severity: warning
{{- end }}
