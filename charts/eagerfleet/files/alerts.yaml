groups:
  - name: eagerfleet
    rules:
      - alert: EagerfleetHasNoLeader
        expr: absent(eagerfleet_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No eagerfleet operator leads, so no task is replaced.
      - alert: EagerfleetClusterNotReady
        expr: eagerfleet_cluster_phase{phase=~"Pending|Degraded"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Run: eagerfleet explain {{ $labels.cluster }} -n {{ $labels.namespace }}"
      - alert: EagerfleetClusterFailed
        expr: eagerfleet_cluster_phase{phase="Failed"} == 1
        labels: {severity: warning}
        annotations:
          summary: "Run: eagerfleet explain {{ $labels.cluster }} -n {{ $labels.namespace }}"
      - alert: EagerfleetUpgradeNeeded
        expr: eagerfleet_cluster_upgrade_needed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.cluster }} is not repaired until it is suspended and resumed."
      - alert: EagerfleetNamespaceNotWatched
        expr: eagerfleet_namespace_watched == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The operator cannot read {{ $labels.watched }}. Run helm upgrade, or take it out of watchNamespaces."
      - alert: EagerfleetSlowRecovery
        expr: histogram_quantile(0.5, sum by (namespace, cluster, le) (rate(eagerfleet_recovery_seconds_bucket[30m]))) > 10
        labels: {severity: info}
        annotations:
          summary: "Tasks of {{ $labels.namespace }}/{{ $labels.cluster }} take over 10 s to come back. Add spares."
      - alert: EagerfleetTrainingStartedOver
        expr: increase(eagerfleet_warnings_total{reason="StartedOver"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.cluster }} went back to step 0. Its script does not restore."
