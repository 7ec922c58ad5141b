"""The number of the protocol between the operator, the coordinator and the agents."""

# Raise it only if pods that already run could not work with this operator. Every user must then suspend and resume
# each Cluster, since no code speaks an earlier protocol. An added field needs no new number.
PROTOCOL = 2
