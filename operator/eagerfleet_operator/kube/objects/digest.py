"""Tells whether a stored object is what we wrote. It cannot be compared itself, since others add defaults to it."""

import hashlib
import json

from eagerfleet_operator.spec.model import GROUP

# The annotation that holds it.
DIGEST = f"{GROUP}/digest"


def digest_of(value: object) -> str:
    """That of any JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
