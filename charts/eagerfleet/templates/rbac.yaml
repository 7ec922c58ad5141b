{{- $name := include "eagerfleet.name" . }}
{{- $qualified := printf "%s-%s" $name .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "eagerfleet.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "eagerfleet.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "eagerfleet.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{- include "eagerfleet.subjects" . | nindent 2 }}
{{- range $namespace := .Values.watchNamespaces | default (list "") }}
{{- $kind := $namespace | empty | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $qualified }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
rules: {{- include "eagerfleet.rules" $ | nindent 2 }}
  {{- if not $namespace }}
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $qualified }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $qualified }}}
subjects: {{- include "eagerfleet.subjects" $ | nindent 2 }}
{{- end }}
{{- if or .Values.notices.readNodes (not .Values.watchNamespaces) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $qualified }}-nodes
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $qualified }}-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $qualified }}-nodes}
subjects: {{- include "eagerfleet.subjects" . | nindent 2 }}
{{- end }}
{{- if or .Values.kueue.readClusterObjects (not .Values.watchNamespaces) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $qualified }}-kueue
rules:
  - {apiGroups: [kueue.x-k8s.io], resources: [resourceflavors, workloadpriorityclasses], verbs: [get]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $qualified }}-kueue
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $qualified }}-kueue}
subjects: {{- include "eagerfleet.subjects" . | nindent 2 }}
{{- end }}
