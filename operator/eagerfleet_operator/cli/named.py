"""A Cluster on Kubernetes, as the target of a command."""

import base64
import contextlib
from functools import cached_property
from typing import Any

from eagerfleet import Error
from eagerfleet.lowlevel.cluster import Endpoint, ask, find_endpoint
from eagerfleet.lowlevel.kube import Kube
from eagerfleet_operator.cli.target import Target
from eagerfleet_operator.report.tasks import TaskState, details
from eagerfleet_operator.spec.model import GROUP, PLURAL, VERSION
from eagerfleet_operator.spec.validation import check_scale, check_spec
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.reasons import Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_operator.state.storage import RECORD_KEY, UnreadableRecordError, record_name, unpack
from eagerfleet_operator.state.view import membership_of
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs.control_pb2 import Request

# How long to wait for the operator's answer, before the stored status is shown instead.
LIVE_STATUS_SECONDS = 3.0
# The words of a coordinator that has no operator.
OPERATOR_SILENT = "the operator is not answering"


class NamedTarget(Target):
    """Goes through the API server where it can, which works even while the coordinator or the operator is down."""

    def __init__(self, name: str, namespace: str | None, context: str | None) -> None:
        self._kube = Kube(name, namespace, context)
        self._context = context
        self._closing = contextlib.ExitStack()

    @cached_property
    def endpoint(self) -> Endpoint:
        """The coordinator, through a port-forward."""
        found = find_endpoint(self._kube.name, namespace=self._kube.namespace, kube_context=self._context)
        return self._closing.enter_context(contextlib.closing(found))

    def status(self) -> dict[str, Any]:
        """The operator's own answer if it gives one, and else what is stored."""
        name = self._kube.name
        unseen = {"name": name, "phase": "Pending", "epoch": 0, "jobs": {}, "failures": []}
        why = {"reason": Reason.OPERATOR_UNAVAILABLE, "message": "no operator has taken it up"}
        stored: dict[str, Any] = self._kube.cluster().get("status") or unseen | why
        if stored["epoch"] and stored["phase"] in ("Pending", "Ready", "Degraded"):
            try:
                return dict(ask(self.endpoint, Request(status={}), LIVE_STATUS_SECONDS))
            except Error as error:
                stored = _unconfirmed(stored, error)
        try:
            stored |= details(Observed(self._record()))
        except Error:
            return stored | {"tasks": []}
        # With nothing observed, nothing is known of the members that should run.
        for each in (*stored["tasks"], *stored["spares"]):
            if each["state"] in (TaskState.UNREACHABLE, TaskState.STARTING):
                each["state"] = TaskState.UNKNOWN
        return stored

    def membership(self) -> Membership:
        """The membership in the stored record."""
        self._kube.cluster()
        return membership_of(self._record())

    def scale(self, job: str, replicas: int) -> None:
        """Edits the resource."""
        kube = self._kube
        check_scale(check_spec(kube.cluster()["spec"]), job, replicas)
        change = {"spec": {"jobs": {job: {"replicas": replicas}}}}
        kube.call(kube.custom.patch_namespaced_custom_object, GROUP, VERSION, kube.namespace, PLURAL, kube.name, change)

    def close(self) -> None:
        """Closes the port-forward, if one was opened."""
        self._closing.close()

    def _record(self) -> Record:
        kube = self._kube
        stored = kube.call(kube.core.read_namespaced_config_map, record_name(kube.name), kube.namespace)
        try:
            return unpack(base64.b64decode((stored.binary_data or {}).get(RECORD_KEY, "")))
        except UnreadableRecordError as error:
            raise Error(str(error)) from None


def _unconfirmed(stored: dict[str, Any], error: Error) -> dict[str, Any]:
    """A stored status that no operator stands behind. It may be days old, so it must not pass for Ready."""
    is_operator_down = OPERATOR_SILENT in str(error)
    if stored["phase"] != "Ready" and not is_operator_down:
        return stored | {"message": f"{stored['message']} (as last stored; {error})"}
    reason = Reason.OPERATOR_UNAVAILABLE if is_operator_down else Reason.UNCONFIRMED
    why = {"reason": reason, "message": f"it was {stored['phase']} when its status was last stored, but {error}"}
    conditions = [
        each | why | {"status": "Unknown"} if each["type"] == "Ready" else each for each in stored.get("conditions", ())
    ]
    return stored | why | {"phase": "Unknown", "conditions": conditions}
