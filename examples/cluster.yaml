# Three eager workers and a warm spare. `kubectl apply -f` it, or `eagerfleet run` it.
apiVersion: eagerfleet.dev/v1
kind: Cluster
metadata:
  name: demo
spec:
  jobs:
    worker:
      replicas: 3
      spares: 1
