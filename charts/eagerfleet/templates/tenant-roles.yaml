{{- if and .Values.tenantRoles .Values.crd.install }}
{{- $qualified := printf "%s-%s" (include "eagerfleet.name" .) .Release.Namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $qualified }}-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [eagerfleet.dev], resources: [clusters, clusters/status, clusters/scale], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $qualified }}-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [eagerfleet.dev], resources: [clusters], verbs: [create, update, patch, delete, deletecollection]}
  - {apiGroups: [eagerfleet.dev], resources: [clusters/scale], verbs: [update, patch]}
{{- end }}
