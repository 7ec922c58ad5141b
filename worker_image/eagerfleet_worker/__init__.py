"""What runs in pods: agent, coordinator and engines. Internal."""

import importlib
import os

# Before gRPC is loaded, which would otherwise log every connection that a peer closes.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")

# A value that suits the user's protobuf may not suit ours, and the user's program still needs it.
if (_theirs := os.environ.pop("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", None)) is not None:
    importlib.import_module("google.protobuf.descriptor")
    os.environ["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] = _theirs
