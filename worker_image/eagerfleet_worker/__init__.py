"""What runs in pods: agent, coordinator and engines. Internal."""

import os

# Before gRPC is loaded, which would otherwise log every connection that a peer closes.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
