# Keras under MultiWorkerMirroredStrategy. From the repository's root: eagerfleet run examples/mirrored/cluster.yaml
apiVersion: eagerfleet.dev/v1
kind: Cluster
metadata:
  name: mirrored
spec:
  # The strategy cannot take a single worker back, so all start again, from the last checkpoint.
  restartScope: Cluster
  jobs:
    worker:
      replicas: 2
      command: [python, examples/mirrored/train.py]
      preload: [tensorflow, keras]
      progressTimeout: 2m
