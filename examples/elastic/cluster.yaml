# From the repository's root: eagerfleet run examples/elastic/cluster.yaml
# Then kill a task, or resize the job with `eagerfleet scale worker=5`. The digest stays the same.
apiVersion: eagerfleet.dev/v1
kind: Cluster
metadata:
  name: elastic
spec:
  jobs:
    worker:
      replicas: 3
      spares: 1
      command: [python, examples/elastic/train.py]
      preload: [numpy, eagerfleet]
      env:
        STEPS: "200"
        STEP_SECONDS: "0.05"
