# ParameterServerStrategy with a sidecar evaluator. From the repository's root:
#   CHECKPOINT_DIR=$(mktemp -d) eagerfleet run examples/parameter-server/cluster.yaml
apiVersion: eagerfleet.dev/v1
kind: Cluster
metadata:
  name: parameter-server
spec:
  jobs:
    chief:
      command: [python, examples/parameter-server/train.py]
    # These two only serve, so they need no script.
    ps:
      engine: tensorflow
    worker:
      engine: tensorflow
      replicas: 2
    # No member of the training cluster: it only reads checkpoints. Success waits for it.
    evaluator:
      command: [python, examples/parameter-server/evaluate.py]
