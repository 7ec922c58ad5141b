{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "eagerfleet.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "eagerfleet.selector" . | nindent 6 }}
  podMetricsEndpoints:
    # The operator's `namespace` label is that of the Cluster.
    - {port: metrics, honorLabels: true}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- $metadata := include "eagerfleet.monitoringMetadata" . | fromYaml }}
  {{- set $metadata "name" (printf "%s-clusters" $metadata.name) | toYaml | nindent 2 }}
spec:
  namespaceSelector: {{ .Values.watchNamespaces | empty | ternary (dict "any" true) (dict "matchNames" .Values.watchNamespaces) | toJson }}
  selector:
    matchExpressions:
      - {key: eagerfleet.dev/uid, operator: Exists}
  podTargetLabels: [eagerfleet.dev/cluster, eagerfleet.dev/role, eagerfleet.dev/job, eagerfleet.dev/index]
  podMetricsEndpoints:
    - {port: ef-metrics}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "eagerfleet.monitoringMetadata" . | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "eagerfleet.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  eagerfleet.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
