image:
  repository: eagerfleet
  # Empty for the chart's appVersion. Give each build its own: nodes keep the image that they have for a tag.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by.
replicas: 2

# The namespaces whose Clusters are run, and in which the operator has rights. Empty for all.
watchNamespaces: []

# What announces the end of a node. Tasks, spares and coordinators leave it beforehand.
notices:
  # By key.
  taints:
    - cloud.google.com/impending-node-termination
    - aws-node-termination-handler/spot-itn
    - aws-node-termination-handler/asg-lifecycle-termination
    - aws-node-termination-handler/scheduled-maintenance
    - karpenter.sh/disrupted
    - ToBeDeletedByClusterAutoscaler
  # TYPE, or TYPE=TEXT where the message must have that text. Azure sets its one condition for harmless freezes too.
  conditions:
    - VMEventScheduled=Preempt
    - VMEventScheduled=Terminate
    - VMEventScheduled=Redeploy
    - VMEventScheduled=Reboot
  # Lets an operator with `watchNamespaces` read nodes, through a ClusterRole. One without always may.
  readNodes: false

kueue:
  # Lets an operator with `watchNamespaces` read flavors and priority classes, through a ClusterRole. One without always may.
  readClusterObjects: false

# Adds Clusters to the built-in roles view, edit and admin. It goes with the release that installs the CRD.
tenantRoles: true

# text or json, for the operator and the pods that it creates.
logFormat: text

crd:
  # Turn it off for every release but one, where there are several.
  install: true

resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
priorityClassName: ""

monitoring:
  # These two need the Prometheus operator's CRDs.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Added to all three, for whatever selects them.
  labels: {}
