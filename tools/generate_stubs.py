"""Writes the Python stubs of proto/*.proto. Run it through `make generate`, which picks an old enough protoc."""

import sys
from importlib import resources
from pathlib import Path

from grpc_tools import protoc

PROTO = Path(__file__).resolve().parent.parent / "proto"
PACKAGE = "eagerfleet_proto/stubs"


def compile_protos(*outputs: str) -> int:
    sources = [f"{PACKAGE}/{path.name}" for path in sorted(PROTO.glob("*.proto"))]
    well_known = resources.files("grpc_tools") / "_proto"
    return int(protoc.main(["protoc", f"-I{PACKAGE}={PROTO}", f"-I{well_known}", *outputs, *sources]))


if __name__ == "__main__":
    sys.exit(compile_protos(f"--python_out={PROTO}", f"--pyi_out={PROTO}"))
