"""Finds where a container gets values from Secrets, so that they can be kept out of status. Pure."""

from typing import Any

from eagerfleet_proto.stubs.control_pb2 import SecretSources

Object = dict[str, Any]


def secret_sources(pod: Object, container: Object) -> SecretSources:
    """Those of the user's template. Our own tokens are known by their form."""
    env = [each for each in container.get("env", ()) if not each.get("name", "").startswith("EAGERFLEET_")]
    named = [each.get("name", "") for each in env if "secretKeyRef" in each.get("valueFrom", {})]
    prefixes = [each.get("prefix", "") for each in container.get("envFrom", ()) if "secretRef" in each]
    volumes = {each.get("name") for each in pod.get("volumes", ()) if _holds_secrets(each)}
    return SecretSources(
        variables=named,
        prefixes=prefixes,
        plain_variables=[each.get("name", "") for each in env if prefixes and each.get("name") not in named],
        paths=[each.get("mountPath", "") for each in container.get("volumeMounts", ()) if each.get("name") in volumes],
    )


def _holds_secrets(volume: Object) -> bool:
    sources = volume.get("projected", {}).get("sources", ())
    is_projected = any("secret" in each or "serviceAccountToken" in each for each in sources)
    return "secret" in volume or is_projected or "secret" in volume.get("csi", {}).get("driver", "")
