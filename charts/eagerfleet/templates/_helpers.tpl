{{- define "eagerfleet.name" -}}
{{- contains "eagerfleet" .Release.Name | ternary .Release.Name (printf "%s-eagerfleet" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "eagerfleet.image" -}}
{{- $tag := .Values.image.tag }}
{{- /* A values file gives a number as a float, which would print as 2.0261231e+07. */}}
{{- if not (kindIs "string" ($tag | default "")) }}{{ $tag = int64 $tag | toString }}{{ end }}
{{- printf "%s:%s" .Values.image.repository ($tag | default .Chart.AppVersion) -}}
{{- end }}

{{/* Each Cluster's NetworkPolicy admits the operator by the first two. */}}
{{- define "eagerfleet.selector" -}}
app.kubernetes.io/name: eagerfleet
app.kubernetes.io/component: operator
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "eagerfleet.metadata" -}}
name: {{ include "eagerfleet.name" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "eagerfleet.selector" . | nindent 2 }}
{{- end }}

{{- define "eagerfleet.monitoringMetadata" -}}
{{ include "eagerfleet.metadata" . }}
  {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "eagerfleet.rules" -}}
- {apiGroups: [eagerfleet.dev], resources: [clusters], verbs: [list, watch, patch, delete]}
- {apiGroups: [eagerfleet.dev], resources: [clusters/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [secrets], verbs: [get, create, update, patch, delete]}
- {apiGroups: [""], resources: [configmaps, services], verbs: [get, create, update]}
- {apiGroups: [""], resources: [events], verbs: [create, list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, create, update]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, create, update, delete]}
- {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: [get, create, update, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch, create, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads/status], verbs: [update]}
{{- end }}

{{- define "eagerfleet.subjects" -}}
- {kind: ServiceAccount, name: {{ include "eagerfleet.name" . }}, namespace: {{ .Release.Namespace }}}
{{- end }}
