# A tf.data service and a trainer that reads from it. From the repository's root:
#   eagerfleet run examples/data-service/cluster.yaml
apiVersion: eagerfleet.dev/v1
kind: Cluster
metadata:
  name: data-service
spec:
  jobs:
    dispatcher:
      command: [python, examples/data-service/main.py]
    data_worker:
      replicas: 2
      command: [python, examples/data-service/main.py]
    chief:
      command: [python, examples/data-service/main.py]
