"""Confines file ops to the job's `fileRoots`."""

import os
import re
from collections.abc import Sequence

from eagerfleet_proto.status import Code, StatusError


def _is_under(path: str, root: str) -> bool:
    if "://" in path or "://" in root:
        # A URL is compared as text, so it must hold nothing that a file system would interpret.
        plain = not re.search(r"::|[?#%\\]|/\.\.(/|$)", path)
        return plain and "://" in root and path.startswith(root.removesuffix("/") + "/")
    return os.path.realpath(path).startswith(os.path.join(os.path.realpath(root), ""))


def check(roots: Sequence[str], path: str) -> None:
    """Raises PERMISSION_DENIED unless `path` is under a root. Symbolic links count as what they point to."""
    if not any(_is_under(path, root.removeprefix("file://")) for root in roots):
        raise StatusError(
            Code.PERMISSION_DENIED,
            f"{path} is outside this job's fileRoots ({', '.join(roots) or 'none'}). "
            "Add its directory to the job's `fileRoots` in the Cluster's spec.",
        )
