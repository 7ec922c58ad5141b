{{- /* A template, because Helm never upgrades what is in crds/. Kept at uninstall, or every Cluster would go with it. */}}
{{- if .Values.crd.install }}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- $version := .Chart.Version }}
{{- $digest := toJson $crd.spec | sha256sum }}
{{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $crd.metadata.name }}
{{- $notes := dig "metadata" "annotations" dict $live }}
{{- $liveVersion := get $notes "eagerfleet.dev/chart-version" | default "0.0.0-0" }}
{{- if lt ((semver $version).Compare (semver $liveVersion)) 0 }}
  {{- /* An older schema would prune the newer fields from every Cluster. */}}
  {{- $_ := set $crd "spec" $live.spec }}
  {{- $version = $liveVersion }}
  {{- $digest = get $notes "eagerfleet.dev/schema-digest" }}
{{- end }}
{{- $isOurs := and (eq (get $notes "meta.helm.sh/release-name") .Release.Name) (eq (get $notes "meta.helm.sh/release-namespace") .Release.Namespace) }}
{{- /* Helm refuses to touch what another release owns, so the CRD is left out where it needs no change. */}}
{{- if or $isOurs (ne $digest (get $notes "eagerfleet.dev/schema-digest")) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "eagerfleet.dev/chart-version" $version "eagerfleet.dev/schema-digest" $digest) }}
{{ toYaml $crd }}
{{- end }}
{{- end }}
